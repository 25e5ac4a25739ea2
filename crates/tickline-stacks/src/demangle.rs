//! Symbols to the names that their source has.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// A C++ name can grow exponentially as it is written out.
const MAX_BYTES: usize = 1024;

/// The name of a Rust, C++ or C function, without its hash or parameters.
pub fn demangle(symbol: &str) -> String {
    let mut name = Bounded(String::new());
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        let _ = write!(name, "{rust:#}");
    } else if symbol.starts_with("_Z")
        && let Ok(cpp) = Symbol::new(symbol.as_bytes())
    {
        let _ = cpp.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type());
    }
    if name.0.is_empty() { symbol.to_owned() } else { name.0 }
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() > MAX_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
