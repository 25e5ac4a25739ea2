//! Moves a function's span to the future that it returns, at each place where it returns one.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::{Block, Expr, Ident, ReturnType, Stmt};

use crate::exits::{self, mentions};

/// Returns the new body, or `None` if the function does not seem to return a future.
pub(crate) fn wrap(body: &TokenStream, output: &ReturnType, krate: &TokenStream, span: &Ident) -> Option<TokenStream> {
    let ReturnType::Type(_, returned) = output else { return None };
    let mut statements = Block::parse_within.parse2(body.clone()).ok()?;
    let ends_in_future = match statements.last_mut() {
        Some(Stmt::Expr(last, None)) => async_block(last).is_some(),
        _ => false,
    };
    // A type with `impl` cannot be named, and must be the same wherever the function returns.
    let is_opaque = mentions(returned.to_token_stream(), |word| word == "impl");
    let names_future = mentions(returned.to_token_stream(), |word| word.ends_with("Future"));
    if !ends_in_future && (is_opaque || !names_future) {
        return None;
    }
    let private = quote!(#krate::__private::macros);
    exits::edit_each(&mut statements, &|value| {
        if let Some(block) = async_block(value) {
            *block = Expr::Verbatim(quote!(#krate::Profiled::in_span(#block, #span)));
        } else if !is_opaque {
            *value = Expr::Verbatim(quote!({
                use #private::NotBoxedFuture as _;
                #private::Returned::<#returned>::NEW.in_span(#value, #span)
            }));
        }
    });
    Some(quote!(#(#statements)*))
}

/// The block in `async { .. }` or, as `async_trait` writes it, in `Box::pin(async { .. })`.
fn async_block(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::Async(_) => Some(expr),
        Expr::Call(call) if is_box_pin(&call.func) => call.args.first_mut().filter(|it| matches!(it, Expr::Async(_))),
        _ => None,
    }
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else { return false };
    let mut names = function.path.segments.iter().rev().map(|segment| &segment.ident);
    names.next().is_some_and(|name| name == "pin") && names.next().is_some_and(|name| name == "Box")
}
