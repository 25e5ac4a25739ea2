//! Symbols to the names that their source has.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// A C++ name can grow exponentially as it is written out.
const MAX_BYTES: usize = 1024;

/// The name of a Rust, C++ or C function, without its hash or parameters, and for Rust without its generic arguments.
pub fn demangle(symbol: &str) -> String {
    let mut name = Bounded(String::new());
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        name.0 = without_generics(&format!("{rust:#}"));
        name.0.truncate(name.0.floor_char_boundary(MAX_BYTES));
    } else if symbol.starts_with("_Z")
        && let Ok(cpp) = Symbol::new(symbol.as_bytes())
    {
        let _ = cpp.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type());
    }
    if name.0.is_empty() { symbol.to_owned() } else { name.0 }
}

/// Turns `<Engine<Model>>::step::<u8>` into `Engine::step`. Each use of a generic function would otherwise have a name of its own.
fn without_generics(name: &str) -> String {
    let (mut plain, mut depth, mut previous) = (String::new(), 0, ' ');
    for character in name.chars() {
        match character {
            '<' if depth > 0 || previous.is_alphanumeric() || matches!(previous, '_' | ':') => {
                plain.truncate(plain.trim_end_matches(':').len());
                depth += 1;
            }
            '>' if depth > 0 && previous != '-' => depth -= 1,
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
        previous = character;
    }
    match plain.strip_prefix('<').and_then(|rest| rest.split_once(">::")) {
        Some((owner, method)) if !owner.contains(" as ") => format!("{owner}::{method}"),
        _ => plain,
    }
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

#[test]
fn rust_names_are_as_in_the_source() {
    for (name, plain) in [
        ("<server::Engine<server::Model<f32>>>::step::<u8>", "server::Engine::step"),
        ("server::obey::<fn(u8) -> u8>::{closure#0}", "server::obey::{closure#0}"),
        ("<alloc::vec::Vec<u8> as core::convert::From<&str>>::from", "<alloc::vec::Vec as core::convert::From>::from"),
        ("server::main", "server::main"),
    ] {
        assert_eq!(without_generics(name), plain);
    }
}
