//! The arguments of the function-like macros.

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Result, Token};

use crate::site::{Kind, Options};

/// `$crate macro_name arguments..`
pub(crate) struct Call {
    krate: TokenStream,
    kind: Kind,
    name: Expr,
    options: Options,
}

impl Call {
    pub(crate) fn expand(&self) -> TokenStream {
        self.options.expand(&self.krate, &self.kind, &self.name)
    }
}

impl Parse for Call {
    fn parse(input: ParseStream) -> Result<Self> {
        let krate = input.parse::<TokenTree>()?.into();
        let called = input.parse::<Ident>()?.to_string();
        let previous = (called == "then").then(|| argument(input, "the span to end")).transpose()?;

        let mut options = Options::default();
        while input.peek(Ident) && input.peek2(Token![:]) && !input.peek2(Token![::]) {
            let option: Ident = input.parse()?;
            input.parse::<Token![:]>()?;
            if called == "step" && option == "level" {
                return Err(Error::new(option.span(), "a step has no level: it is recorded whenever anything is"));
            }
            if !options.parse_gate(&option, input)? {
                return Err(Error::new(option.span(), "expected `domain:`, `level:` or the name"));
            }
            end_of_argument(input)?;
        }

        let name = argument(input, "a name, such as \"decode\"")?;
        let kind = match (previous, called.as_str()) {
            (Some(previous), _) => Kind::Then(previous),
            (_, "step") => Kind::Step(argument(input, "the step's number after its name")?),
            (_, "counter") => Kind::Counter(argument(input, "the counter's value after its name")?),
            (_, "event") => Kind::Event,
            _ => Kind::Span,
        };
        if matches!(kind, Kind::Counter(_)) && !input.is_empty() {
            return Err(input.error("a counter has one value and no fields"));
        }
        options.parse_fields(input)?;
        Ok(Self { krate, kind, name, options })
    }
}

fn argument(input: ParseStream, wanted: &str) -> Result<Expr> {
    let is_field = input.peek(Ident) && input.peek2(Token![=]) && !input.peek2(Token![==]);
    if input.is_empty() || is_field {
        return Err(Error::new(input.span(), format!("expected {wanted}")));
    }
    let argument = input.parse()?;
    end_of_argument(input)?;
    Ok(argument)
}

fn end_of_argument(input: ParseStream) -> Result<()> {
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    Ok(())
}
