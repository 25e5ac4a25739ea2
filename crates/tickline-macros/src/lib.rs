//! The macros of Tickline. Use them through the `tickline` crate, which documents them.

#![forbid(unsafe_code)]

mod async_fn;
mod attribute;
mod call;
mod exits;
mod returned_future;
mod site;

use proc_macro::TokenStream;

/// Records each call of a function as a span.
#[proc_macro_attribute]
pub fn profile_span(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute::expand(options.into(), item.clone().into())
        .unwrap_or_else(|error| {
            // The function stays, so that one mistake does not also break each of its callers.
            let mut tokens = error.into_compile_error();
            tokens.extend(proc_macro2::TokenStream::from(item));
            tokens
        })
        .into()
}

/// What `span!`, `then!`, `step!`, `event!` and `counter!` expand to.
#[doc(hidden)]
#[proc_macro]
pub fn call(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as call::Call).expand().into()
}
