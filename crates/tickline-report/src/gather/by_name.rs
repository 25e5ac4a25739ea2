//! A table with an item for each name of span.

use foldhash::HashMap;
use serde::Serialize;
use tickline_format::SiteKind;
use tickline_timeline::{Slice, entry};

use crate::spans::Row;
use crate::text;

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

    /// For a terminal, with what tells it from those of `all` that have its name.
    pub(crate) fn title<'a>(&self, mut all: impl Iterator<Item = &'a Self>) -> String {
        let is_ambiguous = all.any(|other| other.name == self.name && other.domain != self.domain);
        match text::name(&self.name) {
            name if self.is_step => format!("{name} (step)"),
            name if is_ambiguous && !self.domain.is_empty() => format!("{name} ({})", text::name(&self.domain)),
            name => name,
        }
    }
}

#[derive(Default)]
enum Known {
    #[default]
    Unseen,
    Fixed(Option<usize>),
    /// The site's spans bring their names.
    Named(HashMap<String, usize>),
}

/// Holds only the names that it was made with, which bounds its memory.
pub(crate) struct ByName<T> {
    pub(crate) items: Vec<(SpanName, T)>,
    /// By process and site.
    sites: Vec<Vec<Known>>,
}

impl<T> ByName<T> {
    pub(crate) fn new<'a>(rows: impl Iterator<Item = &'a Row>, item: impl Fn() -> T) -> Self {
        let rows = rows.filter(|row| !row.in_slow_steps && row.count > 0);
        Self { items: rows.map(|row| (SpanName::of(row), item())).collect(), sites: Vec::new() }
    }

    /// Its place in `items`.
    pub(crate) fn index(&mut self, slice: &Slice<'_>) -> Option<usize> {
        let known = entry(entry(&mut self.sites, slice.process.index), slice.site_index);
        if matches!(known, Known::Unseen) {
            let is_step = slice.site.kind == SiteKind::Step;
            let names = self.items.iter().map(|(name, _)| name).zip(0..);
            let mut alike = names.filter(|(name, _)| name.domain == slice.site.domain && name.is_step == is_step);
            *known = match &slice.site.name {
                Some(fixed) => Known::Fixed(alike.find(|(name, _)| name.name == *fixed).map(|(_, index)| index)),
                None => Known::Named(alike.map(|(name, index)| (name.name.clone(), index)).collect()),
            };
        }
        match known {
            Known::Named(indexes) => indexes.get(slice.name()).copied(),
            Known::Fixed(index) => *index,
            Known::Unseen => None,
        }
    }
}
