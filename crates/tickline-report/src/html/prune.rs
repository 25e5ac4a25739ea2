//! JSON that is safe inside a page, and small enough for one.

use serde_json::Value;

const MAX_ITEMS: usize = 1000;
const MAX_CHARS: usize = 2000;
const LEAST_CHARS: usize = 250;

/// Without a `<`, no text can end the element or open a comment.
pub(super) fn embedded(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

pub(super) fn shortened(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// Cuts the ends off lists and texts until it fits, and says whether a list was cut. Lists have their worst first.
pub(super) fn to_fit(mut value: Value, bytes: usize) -> (Value, bool) {
    let (mut items, mut chars, mut is_cut) = (MAX_ITEMS, MAX_CHARS, false);
    loop {
        is_cut |= cut(&mut value, items, chars);
        if items == 0 || embedded(&value).len() <= bytes {
            return (value, is_cut);
        }
        items /= 2;
        chars = LEAST_CHARS.max(chars / 2);
    }
}

fn cut(value: &mut Value, items: usize, chars: usize) -> bool {
    let cut_next = |is_cut, value| is_cut | cut(value, items, chars);
    match value {
        Value::String(text) => {
            *text = shortened(text, chars);
            false
        }
        Value::Array(list) => {
            let is_long = list.len() > items;
            list.truncate(items);
            list.iter_mut().fold(is_long, cut_next)
        }
        Value::Object(map) => map.values_mut().fold(false, cut_next),
        _ => false,
    }
}
