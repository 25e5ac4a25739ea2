//! A table with an item for each name of span.

use std::rc::Rc;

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

/// Places in `items`, by name.
type Indexes = HashMap<String, usize>;

#[derive(Default)]
enum Known {
    #[default]
    Unseen,
    Fixed(Option<usize>),
    /// The site's spans bring their names.
    Named(Rc<Indexes>),
}

/// Holds only the names that it was made with, which bounds its memory.
pub(crate) struct ByName<T> {
    pub(crate) items: Vec<(SpanName, T)>,
    /// By domain, and whether they are steps.
    alike: HashMap<(String, bool), Rc<Indexes>>,
    /// By process and site.
    sites: Vec<Vec<Known>>,
}

impl<T> ByName<T> {
    pub(crate) fn new<'a>(rows: impl Iterator<Item = &'a Row>, item: impl Fn() -> T) -> Self {
        let rows = rows.filter(|row| !row.in_slow_steps && row.count > 0);
        let items: Vec<_> = rows.map(|row| (SpanName::of(row), item())).collect();
        let mut alike = HashMap::<_, Rc<Indexes>>::default();
        for (index, (SpanName { name, domain, is_step }, _)) in items.iter().enumerate() {
            Rc::make_mut(alike.entry((domain.clone(), *is_step)).or_default()).insert(name.clone(), index);
        }
        Self { items, alike, sites: Vec::new() }
    }

    /// Its place in `items`.
    pub(crate) fn index(&mut self, slice: &Slice<'_>) -> Option<usize> {
        let known = entry(entry(&mut self.sites, slice.process.index), slice.site_index);
        if matches!(known, Known::Unseen) {
            let alike = self.alike.get(&(slice.site.domain.clone(), slice.site.kind == SiteKind::Step));
            *known = match &slice.site.name {
                Some(fixed) => Known::Fixed(alike.and_then(|indexes| indexes.get(fixed)).copied()),
                None => Known::Named(alike.cloned().unwrap_or_default()),
            };
        }
        match known {
            Known::Named(indexes) => indexes.get(slice.name()).copied(),
            Known::Fixed(index) => *index,
            Known::Unseen => None,
        }
    }
}
