//! JSON that is safe inside a page, and small enough for one.

use serde_json::Value;

const MAX_ITEMS: usize = 1000;
const MAX_CHARS: usize = 2000;
const LEAST_CHARS: usize = 250;

/// Without a `<`, no text can end the element or open a comment.
pub(super) fn embedded(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

/// It keeps both ends, since names that are alike mostly differ in one of them.
pub(super) fn shortened(text: &str, chars: usize) -> String {
    let count = text.chars().count();
    if count <= chars {
        return text.to_owned();
    }
    text.chars().take(chars / 2).chain(['…']).chain(text.chars().skip(count - chars / 2)).collect()
}

/// Shortens lists and texts until it fits. Lists have their worst first. Beside a list `KEY` that was cut, `KEY_length` says
/// how long it was.
pub(super) fn to_fit(mut value: Value, bytes: usize) -> Value {
    let (mut items, mut chars) = (MAX_ITEMS, MAX_CHARS);
    loop {
        cut(&mut value, items, chars);
        if items == 0 || embedded(&value).len() <= bytes {
            return value;
        }
        items /= 2;
        chars = LEAST_CHARS.max(chars / 2);
    }
}

fn cut(value: &mut Value, items: usize, chars: usize) {
    match value {
        Value::String(text) => *text = shortened(text, chars),
        Value::Array(list) => {
            list.truncate(items);
            list.iter_mut().for_each(|value| cut(value, items, chars));
        }
        Value::Object(map) => {
            let lengths = map.iter().filter_map(|(key, value)| Some((key, value.as_array()?.len())));
            let long: Vec<_> = lengths
                .filter(|&(_, length)| length > items)
                .map(|(key, length)| (format!("{key}_length"), length))
                .collect();
            for (key, length) in long {
                map.entry(key).or_insert(length.into());
            }
            map.values_mut().for_each(|value| cut(value, items, chars));
        }
        _ => {}
    }
}
