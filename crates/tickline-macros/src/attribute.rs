//! `#[profile_span]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, Expr, Ident, LitStr, Path, Result, Signature, Token, Visibility, token};

use crate::site::{Kind, Options, set_once};
use crate::{async_fn, returned_future};

/// An option that the attribute gives itself once it has moved below the function's other attributes.
const MOVED: &str = "__moved";

#[derive(Default)]
struct Arguments {
    name: Option<Expr>,
    options: Options,
    krate: Option<Path>,
    has_moved: bool,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        const KNOWN: &str =
            "expected `name = \"..\"`, `domain = \"..\"`, `level = ..`, `fields(key = value, ..)` or `crate = path`";
        let mut arguments = Self::default();
        while !input.is_empty() {
            let option = Ident::parse_any(input).map_err(|error| Error::new(error.span(), KNOWN))?;
            if option == MOVED {
                arguments.has_moved = true;
            } else if option == "fields" && input.peek(token::Paren) {
                let fields;
                syn::parenthesized!(fields in input);
                arguments.options.parse_fields(&fields)?;
            } else {
                input.parse::<Token![=]>().map_err(|_| Error::new(option.span(), KNOWN))?;
                if option == "name" {
                    set_once(&mut arguments.name, &option, input.parse()?)?;
                } else if option == "crate" {
                    set_once(&mut arguments.krate, &option, input.call(Path::parse_mod_style)?)?;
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
    let Arguments { name, options, krate, has_moved } = syn::parse2(arguments.clone())?;
    let Function { attributes, visibility, mut signature, braces, inner_attributes, body } = syn::parse2(item)?;
    let krate = krate.map_or(quote!(::tickline), ToTokens::into_token_stream);
    let in_braces = |inside: TokenStream| {
        let mut block = TokenStream::new();
        braces.surround(&mut block, |block| block.extend(inside));
        block
    };

    // An `async fn` is about to lose that keyword, which other macros such as `#[tokio::main]` look for. So they go first.
    if signature.asyncness.is_some() && !has_moved && attributes.iter().any(|it| !it.path().is_ident("doc")) {
        let (moved, body) = (Ident::new(MOVED, Span::call_site()), in_braces(quote!(#(#inner_attributes)* #body)));
        return Ok(quote!(#(#attributes)* #[#krate::profile_span(#moved, #arguments)] #visibility #signature #body));
    }

    let name = name.unwrap_or_else(|| {
        let name = LitStr::new(&signature.ident.unraw().to_string(), signature.ident.span());
        syn::parse_quote!(#name)
    });
    // The user's block keeps its own braces, and with them its edition. An arm of a `match` drops its temporaries where a
    // function's body does, and no lint finds those braces needless there.
    let as_written = |body: TokenStream| {
        let block = in_braces(body);
        quote!(match () { () => #block })
    };
    let marked = if signature.asyncness.is_some() {
        let begin = options.expand(&krate, &Kind::AsyncBody, &name);
        async_fn::rewrite(&mut signature, &krate, &begin, body, as_written)
    } else {
        let (span, begin) = (Ident::new("_span", Span::mixed_site()), options.expand(&krate, &Kind::Span, &name));
        let body = as_written(returned_future::wrap(&body, &signature.output, &krate, &span).unwrap_or(body));
        quote!(let #span = #begin; #body)
    };
    let block = in_braces(quote!(#(#inner_attributes)* #marked));
    Ok(quote!(#(#attributes)* #visibility #signature #block))
}
