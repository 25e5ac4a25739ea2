//! Something for each of some rows of the report, for the walks that follow the report's.

use serde::Serialize;
use tickline_timeline::{Slice, entry};

use crate::formatting;
use crate::names::Names;
use crate::spans::Row;

/// What the spans of one row of the report share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct SpanName {
    pub(crate) name: String,
    pub(crate) domain: String,
    pub(crate) is_step: bool,
}

impl SpanName {
    pub(crate) fn of(row: &Row) -> Self {
        Self { name: row.name.clone(), domain: row.domain.clone(), is_step: row.is_step }
    }

    /// For a serving metric that stands among spans.
    pub(crate) fn plain(name: &str) -> Self {
        Self { name: name.to_owned(), domain: String::new(), is_step: false }
    }

    /// For a terminal, with what tells it from those of `all` that have its name.
    pub(crate) fn title<'a>(&self, mut all: impl Iterator<Item = &'a Self>) -> String {
        let is_ambiguous = all.any(|other| other.name == self.name && other.domain != self.domain);
        match formatting::name(&self.name) {
            name if self.is_step => format!("{name} (step)"),
            name if is_ambiguous && !self.domain.is_empty() => format!("{name} ({})", formatting::name(&self.domain)),
            name => name,
        }
    }
}

/// Holds only the rows that it was made with, which bounds its memory.
pub(crate) struct ByName<'a, T> {
    pub(crate) items: Vec<(SpanName, T)>,
    names: &'a Names,
    /// By the id of a name, its place in `items`.
    places: Vec<Option<usize>>,
}

impl<'a, T: Default> ByName<'a, T> {
    pub(crate) fn new(names: &'a Names, rows: impl Iterator<Item = &'a Row>) -> Self {
        let mut table = Self { items: Vec::new(), names, places: Vec::new() };
        for row in rows.filter(|row| !row.in_slow_steps && row.count > 0) {
            *entry(&mut table.places, row.id.index()) = Some(table.items.len());
            table.items.push((SpanName::of(row), T::default()));
        }
        table
    }

    /// Its place in `items`.
    pub(crate) fn index(&self, slice: &Slice<'_>) -> Option<usize> {
        *self.places.get(self.names.find(slice)?.index())?
    }
}
