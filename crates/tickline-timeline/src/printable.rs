//! The program's text, made safe to print.

use std::borrow::Cow;

/// Text with its control characters spelled out, so that it cannot steer a terminal or break a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |letter: char| letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let spell = |letter: char| if steers(letter) { letter.escape_default().to_string() } else { letter.to_string() };
    text.chars().map(spell).collect::<String>().into()
}
