//! Turns an `async fn` into a function that returns its body as a future with a span around it.
//!
//! It does what the compiler does with one, so that every value is dropped when it would have been. The arguments move into
//! the future in order, and are bound to their patterns at its first poll.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::parse::Parser;
use syn::{Block, Expr, FnArg, Ident, Pat, PatIdent, PatType, ReturnType, Signature, Type};

use crate::exits::{self, mentions};

/// Changes the signature, and returns the new body. `begin` begins the span, and `as_written` puts the old body in its braces.
pub(crate) fn rewrite(
    signature: &mut Signature,
    krate: &TokenStream,
    begin: &TokenStream,
    mut body: TokenStream,
    as_written: impl Fn(TokenStream) -> TokenStream,
) -> TokenStream {
    let bind = |(index, argument): (usize, &mut FnArg)| match argument {
        // It cannot be bound again. As the only capture that is not, it is dropped last, which is right for the first argument.
        FnArg::Receiver(receiver) => {
            let this = receiver.self_token;
            quote!(let _ = &#this;)
        }
        FnArg::Typed(argument) => bind_inside(argument, index),
    };
    let bindings: TokenStream = signature.inputs.iter_mut().enumerate().map(bind).collect();

    let (output, private) = (Ident::new("output", Span::mixed_site()), quote!(#krate::__private::macros));
    let returned = match &signature.output {
        ReturnType::Default => quote!(()),
        // This type cannot be written as a future's output, so the function stays `async`.
        ReturnType::Type(_, returned) if matches!(**returned, Type::Never(_)) => {
            let body = as_written(body);
            return quote!(#private::Output::NEW.of(async move { #bindings #begin; #body }).await);
        }
        ReturnType::Type(_, returned) => quote!(#returned),
    };
    // A closure takes its signature from an `impl Fn` only where that very type is expected of it.
    if mentions(returned.clone(), |word| word == "impl")
        && let Ok(mut statements) = Block::parse_within.parse2(body.clone())
    {
        exits::edit_each(&mut statements, &|value| *value = Expr::Verbatim(quote!(#output.expect(#value))));
        body = quote!(#(#statements)*);
    }
    let body = as_written(body);
    // These tokens have this crate's edition, in which the type captures every lifetime in scope, as an `async fn` does.
    signature.output = syn::parse_quote!(-> impl ::core::future::Future<Output = #returned>);
    signature.asyncness = None;
    quote! {
        let #output = #private::Output::NEW;
        if false {
            return #output.future();
        }
        #output.of(async move {
            #bindings
            if false {
                return #output.value();
            }
            #begin;
            #body
        })
    }
}

/// Gives an argument a plain name, and returns the statements that bind it to its pattern.
fn bind_inside(argument: &mut PatType, index: usize) -> TokenStream {
    let attributes = argument.attrs.clone();
    argument.attrs.retain(|attribute| attribute.path().is_ident("cfg"));
    let conditions = &argument.attrs;
    let pattern = (*argument.pat).clone();
    // The name stays for the sake of the documentation, but only this macro can see it.
    let (name, statements) = match &pattern {
        Pat::Ident(PatIdent { ident, by_ref: None, subpat: None, .. }) => {
            let mut name = ident.clone();
            name.set_span(Span::mixed_site());
            // Without the call, a lint would find that `let _guard` has no effect.
            let statement = quote!(#(#attributes)* let #pattern = ::core::convert::identity(#name););
            (name, statement)
        }
        _ => {
            // What the pattern does not take lives as long as what it does.
            let name = format_ident!("argument{index}", span = Span::mixed_site());
            let statements = quote!(#(#conditions)* let mut #name = #name; #(#attributes)* let #pattern = #name;);
            (name, statements)
        }
    };
    *argument.pat = Pat::Verbatim(quote!(#name));
    statements
}
