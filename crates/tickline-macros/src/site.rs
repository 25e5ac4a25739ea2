//! What every macro says about its call site, and the code that records there.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token};

const LEVELS: [&str; 4] = ["Core", "Normal", "Detail", "Verbose"];
const MAX_FIELDS: usize = 32;

/// `key = value`, `"any.key" = value`, or a variable that gives both.
pub(crate) struct Field {
    key: LitStr,
    value: Expr,
}

impl Parse for Field {
    fn parse(input: ParseStream) -> Result<Self> {
        const FORM: &str = "a field is written `key = value`";
        let key = if input.peek(LitStr) {
            input.parse()?
        } else {
            let name = Ident::parse_any(input).map_err(|error| Error::new(error.span(), FORM))?;
            let key = LitStr::new(&name.unraw().to_string(), name.span());
            if input.is_empty() || input.peek(Token![,]) {
                return Ok(Self { key, value: Expr::Verbatim(name.into_token_stream()) });
            }
            key
        };
        input.parse::<Token![=]>().map_err(|_| Error::new(key.span(), FORM))?;
        Ok(Self { key, value: input.parse()? })
    }
}

pub(crate) enum Kind {
    Span,
    /// The span of an `async fn`, which begins inside its first poll.
    AsyncBody,
    /// A span that also ends the given one.
    Then(Expr),
    /// With its number.
    Step(Expr),
    Event,
    /// With its value.
    Counter(Expr),
}

#[derive(Default)]
pub(crate) struct Options {
    domain: Option<Expr>,
    level: Option<Ident>,
    fields: Vec<Field>,
}

impl Options {
    /// Parses the value of `domain` or `level`. Returns `false` for any other option.
    pub(crate) fn parse_gate(&mut self, option: &Ident, input: ParseStream) -> Result<bool> {
        if option == "domain" {
            set_once(&mut self.domain, option, input.parse()?)?;
        } else if option == "level" {
            set_once(&mut self.level, option, parse_level(input)?)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub(crate) fn parse_fields(&mut self, input: ParseStream) -> Result<()> {
        for field in input.parse_terminated(Field::parse, Token![,])? {
            if self.fields.iter().any(|other| other.key.value() == field.key.value()) {
                return Err(Error::new(field.key.span(), format!("the field `{}` is given twice", field.key.value())));
            }
            if self.fields.len() == MAX_FIELDS {
                return Err(Error::new(field.key.span(), format!("at most {MAX_FIELDS} fields fit here")));
            }
            self.fields.push(field);
        }
        Ok(())
    }

    /// An expression that evaluates the fields and records only if the site's gate is open.
    pub(crate) fn expand(&self, krate: &TokenStream, kind: &Kind, name: &Expr) -> TokenStream {
        let private = quote!(#krate::__private::macros);
        let [enabled, text, number, previous, span] =
            ["enabled", "text", "number", "previous", "span"].map(|name| Ident::new(name, Span::mixed_site()));
        let value = |of: &Expr| {
            let private = respan(&private, of.span());
            let of = grouped(of);
            quote_spanned!(of.span()=> #private::field(&#of))
        };

        let mut keys: Vec<TokenStream> = Vec::new();
        let mut values: Vec<TokenStream> = Vec::new();
        let fixed_name = literal(name);
        if fixed_name.is_none() {
            values.push(quote!(#private::field(#text)));
        }
        match kind {
            Kind::Step(_) => {
                keys.extend([quote!("step"), quote!("sampled")]);
                values
                    .extend([quote!(#private::field(&#number.number())), quote!(#private::field(&#number.sampled()))]);
            }
            Kind::Counter(amount) => {
                keys.push(quote!("value"));
                let private = respan(&private, amount.span());
                let amount = grouped(amount);
                values.push(quote_spanned!(amount.span()=> #private::amount(&#amount)));
            }
            _ => {}
        }
        keys.extend(self.fields.iter().map(|field| field.key.to_token_stream()));
        values.extend(self.fields.iter().map(|field| value(&field.value)));
        let values = quote!([#(#values),*]);

        let (site_kind, on, off) = match kind {
            Kind::Span => (quote!(Span), quote!(#enabled.span(#values)), quote!(#private::no_span())),
            Kind::AsyncBody => (quote!(Span), quote!(#enabled.async_body(#values)), quote!()),
            Kind::Then(_) => {
                (quote!(Span), quote!(#enabled.then(#previous, #values)), quote!(#private::end(#previous)))
            }
            Kind::Step(given) => (
                quote!(Step),
                quote!({ let #number = #private::StepNumber::new(#given); #enabled.step(#number, #values) }),
                quote!(#private::no_step()),
            ),
            Kind::Event => (quote!(Event), quote!(#enabled.moment(#values)), quote!()),
            Kind::Counter(_) => (quote!(Counter), quote!(#enabled.moment(#values)), quote!()),
        };
        let admit = quote!(__TICKLINE_SITE.admit(#private::SiteKind::#site_kind));
        let (site_name, record) = match fixed_name {
            Some(name) => {
                let record = quote!(if let ::core::option::Option::Some(#enabled) = #admit { #on } else { #off });
                (quote!(::core::option::Option::Some(#name)), record)
            }
            None => {
                let name = grouped(name);
                let name = quote_spanned!(name.span()=> ::core::convert::AsRef::<str>::as_ref(&#name));
                let record = quote! {
                    if let ::core::option::Option::Some(#enabled) = #admit {
                        match #name {
                            #text if #enabled.admits_name(#text) => #on,
                            _ => { #off }
                        }
                    } else {
                        #off
                    }
                };
                (quote!(::core::option::Option::None), record)
            }
        };

        let domain = self.domain.as_ref().map_or(quote!(""), ToTokens::to_token_stream);
        let level = self.level.as_ref().map_or(quote!(Normal), ToTokens::to_token_stream);
        let take_previous = match kind {
            Kind::Then(given) => quote!(let #previous: #krate::Span = #given;),
            _ => quote!(),
        };
        let location = quote_spanned!(name.span()=> ::core::file!(), ::core::line!());
        quote!({
            static __TICKLINE_SITE: #private::Site = #private::Site::new(
                #private::SiteKind::#site_kind, #site_name, #domain, #krate::Level::#level, (#location), &[#(#keys),*],
            );
            #take_previous
            // The `let` ends the fields' temporaries here, before any `.await` in the caller's statement.
            let #span = #record;
            #span
        })
    }
}

pub(crate) fn set_once<T>(slot: &mut Option<T>, option: &Ident, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::new(option.span(), format!("`{option}` is given twice"))),
    }
}

/// Takes `Detail`, `Level::Detail` and `"detail"` alike.
fn parse_level(input: ParseStream) -> Result<Ident> {
    let given: Expr = input.parse()?;
    let name = match (&given, literal(&given)) {
        (_, Some(text)) => text.value(),
        (Expr::Path(path), _) => path.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default(),
        _ => String::new(),
    };
    let level = LEVELS.iter().find(|level| level.eq_ignore_ascii_case(&name));
    let level = level.ok_or_else(|| Error::new_spanned(&given, "the levels are Core, Normal, Detail and Verbose"))?;
    Ok(Ident::new(level, given.span()))
}

fn literal(expr: &Expr) -> Option<&LitStr> {
    match expr {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text),
        // A literal that came through a `macro_rules!` of the user's.
        Expr::Group(group) => literal(&group.expr),
        _ => None,
    }
}

/// Puts an expression in parentheses that no lint takes for the user's. A crate may forbid a lint, and it cannot then be allowed.
fn grouped(expr: &Expr) -> TokenStream {
    quote_spanned!(Span::mixed_site().located_at(expr.span())=> (#expr))
}

/// Moves tokens to the user's code, so that type errors point there.
fn respan(tokens: &TokenStream, at: Span) -> TokenStream {
    let moved = tokens.clone().into_iter().map(|mut token| {
        token.set_span(token.span().located_at(at));
        token
    });
    moved.collect()
}
