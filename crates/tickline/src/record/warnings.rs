//! What this process was meant to record and cannot. Every capture repeats it, however much later that begins.

use once_cell::race::OnceBox;
use tickline_format::Record;
use tickline_format::fields::MAX_TEXT_BYTES;

struct Warning {
    text: String,
    spoils_requests: bool,
}

/// Filled from the start, without a lock that a `fork` could catch held. The last place is kept for one that spoils requests.
static WARNINGS: [OnceBox<Warning>; 16] = [const { OnceBox::new() }; 16];

/// Has `tickline report` show the text and, if it `spoils_requests`, withhold the serving figures.
pub fn warn(text: &str, spoils_requests: bool) {
    let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    for place in &WARNINGS[..WARNINGS.len() - usize::from(!spoils_requests)] {
        if place.get_or_init(|| Box::new(Warning { text: text.to_owned(), spoils_requests })).text == text {
            return;
        }
    }
}

/// Counted from 0, in the order that they were given.
pub(crate) fn nth(index: usize) -> Option<Record<'static>> {
    let Warning { text, spoils_requests } = WARNINGS.get(index)?.get()?;
    Some(Record::Warning { text, spoils_requests: *spoils_requests })
}
