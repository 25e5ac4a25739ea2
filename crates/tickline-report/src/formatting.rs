//! Units, numbers, names and tables, as they are shown.

use comfy_table::{CellAlignment, Table};
use tickline_timeline::printable;

/// Of a table of the report.
pub(crate) const MAX_ROWS: usize = 100;
const MAX_NAME_CHARS: usize = 60;

pub(crate) fn ms(ns: f64) -> f64 {
    ns / 1e6
}

/// Columns with a heading hold numbers, apart from the first.
pub(crate) fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(headings).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index > 0 && !headings[index].is_empty() {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub(crate) fn name(text: &str) -> String {
    let text = printable(text);
    text.char_indices().nth(MAX_NAME_CHARS).map_or_else(|| text.to_string(), |(end, _)| format!("{}…", &text[..end]))
}

/// Three or four digits that count, down to a nanosecond in milliseconds.
pub(crate) fn number(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    format!("{value:.*}", if value >= 1000.0 { 0 } else { (decimals as usize).max(usize::from(value != 0.0)) })
}
