//! `#[profile_span]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Error, Expr, Ident, LitStr, Result, ReturnType, Signature, Stmt, Token, Type, Visibility, token,
};

use crate::site::{Kind, Options, set_once};

#[derive(Default)]
struct Arguments {
    name: Option<Expr>,
    options: Options,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        const KNOWN: &str = "expected `name = \"..\"`, `domain = \"..\"`, `level = ..` or `fields(key = value, ..)`";
        let mut arguments = Self::default();
        while !input.is_empty() {
            let option: Ident = input.parse().map_err(|error| Error::new(error.span(), KNOWN))?;
            if option == "fields" && input.peek(token::Paren) {
                let fields;
                syn::parenthesized!(fields in input);
                arguments.options.parse_fields(&fields)?;
            } else {
                input.parse::<Token![=]>().map_err(|_| Error::new(option.span(), KNOWN))?;
                if option == "name" {
                    set_once(&mut arguments.name, &option, input.parse()?)?;
                } else if !arguments.options.parse_gate(&option, input)? {
                    return Err(Error::new(option.span(), KNOWN));
                }
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(arguments)
    }
}

/// The body stays as tokens, so that the compiler and editors see a half-typed one as it is.
struct Function {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    signature: Signature,
    braces: token::Brace,
    inner_attributes: Vec<Attribute>,
    body: TokenStream,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let start = input.span();
        let signature: Signature =
            input.parse().map_err(|_| Error::new(start, "#[profile_span] goes on a function or a method"))?;
        if let Some(constness) = signature.constness {
            return Err(Error::new(constness.span, "a `const fn` cannot read the clock, so it cannot be profiled"));
        }
        if !input.peek(token::Brace) {
            let message = "this function has no body to profile; put #[profile_span] on its implementations";
            return Err(Error::new(signature.ident.span(), message));
        }
        let body;
        let braces = syn::braced!(body in input);
        let inner_attributes = body.call(Attribute::parse_inner)?;
        Ok(Self { attributes, visibility, signature, braces, inner_attributes, body: body.parse()? })
    }
}

pub(crate) fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let Arguments { name, options } = syn::parse2(arguments)?;
    let Function { attributes, visibility, signature, braces, inner_attributes, body } = syn::parse2(item)?;
    let name = name.unwrap_or_else(|| {
        let name = LitStr::new(&signature.ident.unraw().to_string(), signature.ident.span());
        syn::parse_quote!(#name)
    });
    let kind = if signature.asyncness.is_some() { Kind::Polled } else { Kind::Span };
    let begin = options.expand(&quote!(::tickline), &kind, &name);
    let span = Ident::new("_span", Span::mixed_site());
    let in_span = |future: TokenStream| quote!(::tickline::Profiled::in_span(#future, #span));

    let body = if signature.asyncness.is_some() {
        let hint = return_type_hint(&signature.output);
        let future = in_span(quote_spanned!(braces.span.join()=> async move { #hint #body }));
        quote!(let #span = #begin; #future.await)
    } else if let Some(statements) = wrap_returned_future(&body, &signature.output, in_span) {
        quote!(let #span = ::tickline::__private::macros::FutureSpan::from(#begin); #(#statements)*)
    } else {
        quote!(let #span = #begin; #body)
    };
    let mut tokens = quote!(#(#attributes)* #visibility #signature);
    braces.surround(&mut tokens, |tokens| tokens.extend(quote!(#(#inner_attributes)* #body)));
    Ok(tokens)
}

/// An `async` block takes its type from its first `return`. This gives it the function's, so that `?` and coercions
/// work as they did.
fn return_type_hint(output: &ReturnType) -> TokenStream {
    struct EraseImpl;
    impl VisitMut for EraseImpl {
        fn visit_type_mut(&mut self, inner: &mut Type) {
            match inner {
                Type::ImplTrait(_) => *inner = syn::parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, inner),
            }
        }
    }
    let mut returned = match output {
        ReturnType::Default => syn::parse_quote!(()),
        ReturnType::Type(_, returned) if matches!(**returned, Type::Never(_)) => return quote!(),
        ReturnType::Type(_, returned) => (**returned).clone(),
    };
    EraseImpl.visit_type_mut(&mut returned);
    let never = Ident::new("never", Span::mixed_site().located_at(returned.span()));
    quote! {
        #[allow(unreachable_code, clippy::let_unit_value)]
        if let ::core::option::Option::Some(#never) = ::core::option::Option::None::<#returned> {
            return #never;
        }
    }
}

/// The body with its future wrapped, if it ends in `async { .. }` or, as with `async_trait`, in `Box::pin` of a future.
fn wrap_returned_future(
    body: &TokenStream,
    output: &ReturnType,
    wrap: impl Fn(TokenStream) -> TokenStream,
) -> Option<Vec<Stmt>> {
    let mut statements = Block::parse_within.parse2(body.clone()).ok()?;
    let Stmt::Expr(last, None) = statements.last_mut()? else { return None };
    let returned = output.to_token_stream().to_string();
    let is_boxed_future =
        returned.contains("BoxFuture") || (returned.contains("dyn ") && returned.contains("Future <"));
    let future = match last {
        Expr::Async(_) => last,
        Expr::Call(call) if is_box_pin(&call.func) => {
            call.args.first_mut().filter(|inner| is_boxed_future || matches!(inner, Expr::Async(_)))?
        }
        _ => return None,
    };
    *future = Expr::Verbatim(wrap(future.to_token_stream()));
    Some(statements)
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else { return false };
    let mut names = function.path.segments.iter().rev().map(|segment| &segment.ident);
    names.next().is_some_and(|name| name == "pin") && names.next().is_some_and(|name| name == "Box")
}
