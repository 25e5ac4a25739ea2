//! The one table of the names of spans, and what each name says about the time spent under it.
//!
//! The report's walk fills it, and the later walks of the same timeline look their slices up in it.

use foldhash::HashMap;
use tickline_format::SiteKind;
use tickline_timeline::{Slice, entry};

/// Further names that come at run time are counted together.
const MAX_NAMES: usize = 20_000;
const OTHER_NAMES: &str = "(other names)";

/// Spans with these in their names wait for other processes, whatever their domain.
const COLLECTIVES: [&str; 9] =
    ["allreduce", "allgather", "alltoall", "reducescatter", "barrier", "broadcast", "nccl", "hccl", "recv"];

/// What servers call a forward pass. Where several are recorded they nest, and the first here is the innermost.
pub(crate) const FORWARD_NAMES: [&str; 3] = ["forward", "modelRunnerExec", "modelExec"];

/// Sites with the same name, domain and kind share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NameId(u32);

impl NameId {
    /// A small number, for tables.
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nature {
    Work,
    GarbageCollection,
    Communication,
}

pub(crate) struct Name {
    pub(crate) text: String,
    pub(crate) domain: String,
    /// `FILE:LINE` of its first site. Empty if that has none.
    pub(crate) location: String,
    pub(crate) kind: SiteKind,
    pub(crate) is_on_device: bool,
    pub(crate) nature: Nature,
    /// It calls itself a prefill.
    pub(crate) is_prefill: bool,
    /// Its place in `FORWARD_NAMES`.
    pub(crate) forward: Option<usize>,
}

pub(crate) fn is_collective(name: &str) -> bool {
    let letters = name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
    COLLECTIVES.iter().any(|it| letters.contains(it))
}

pub(crate) fn location(file: &str, line: u32) -> String {
    if file.is_empty() { String::new() } else { format!("{file}:{line}") }
}

impl Name {
    fn new(text: &str, slice: &Slice<'_>) -> Self {
        let (domain, kind) = (slice.site.domain.as_str(), slice.site.kind);
        let communicates = domain.eq_ignore_ascii_case("Communication") || is_collective(text);
        let nature = match kind {
            SiteKind::Span if (domain, text) == ("Python", "gc") => Nature::GarbageCollection,
            SiteKind::Span if communicates => Nature::Communication,
            _ => Nature::Work,
        };
        Self {
            text: text.to_owned(),
            domain: domain.to_owned(),
            location: location(&slice.site.file, slice.site.line),
            kind,
            is_on_device: slice.on_device.is_some(),
            nature,
            is_prefill: tickline_judge::is_prefill_name(text),
            forward: FORWARD_NAMES.iter().position(|&forward| forward == text),
        }
    }
}

#[derive(Default)]
enum SiteNames {
    #[default]
    Unseen,
    Fixed(NameId),
    /// The site's spans bring their names.
    Given {
        known: HashMap<String, NameId>,
        others: Option<NameId>,
    },
}

#[derive(Default)]
pub(crate) struct Names {
    all: Vec<Name>,
    /// By name, domain, kind, and whether it is on a device.
    ids: HashMap<(String, String, u8, bool), NameId>,
    /// By process and site.
    sites: Vec<Vec<SiteNames>>,
    has_overflowed: bool,
}

impl Names {
    #[inline(always)]
    pub(crate) fn find(&self, slice: &Slice<'_>) -> Option<NameId> {
        match self.sites.get(slice.process.index)?.get(slice.site_index)? {
            SiteNames::Fixed(id) => Some(*id),
            SiteNames::Given { known, others } => known.get(slice.name()).copied().or(*others),
            SiteNames::Unseen => None,
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, slice: &Slice<'_>) -> NameId {
        self.find(slice).unwrap_or_else(|| self.add_new(slice))
    }

    #[cold]
    fn add_new(&mut self, slice: &Slice<'_>) -> NameId {
        let is_other = slice.site.name.is_none() && self.all.len() >= MAX_NAMES;
        self.has_overflowed |= is_other;
        let text = if is_other { OTHER_NAMES } else { slice.name() };
        let key = (text.to_owned(), slice.site.domain.clone(), slice.site.kind as u8, slice.on_device.is_some());
        let id = *self.ids.entry(key).or_insert_with(|| {
            self.all.push(Name::new(text, slice));
            NameId(self.all.len() as u32 - 1)
        });
        let site = entry(entry(&mut self.sites, slice.process.index), slice.site_index);
        if slice.site.name.is_some() {
            *site = SiteNames::Fixed(id);
        } else if matches!(site, SiteNames::Unseen) {
            *site = SiteNames::Given { known: HashMap::default(), others: None };
        }
        if let SiteNames::Given { known, others } = site {
            if is_other {
                *others = Some(id);
            } else {
                known.insert(text.to_owned(), id);
            }
        }
        id
    }

    pub(crate) fn forget_process(&mut self, process: usize) {
        *entry(&mut self.sites, process) = Vec::new();
    }

    pub(crate) fn note(&self) -> Option<String> {
        self.has_overflowed.then(|| format!("Names beyond the first {MAX_NAMES} are counted as {OTHER_NAMES}."))
    }
}

impl std::ops::Index<NameId> for Names {
    type Output = Name;

    #[inline]
    fn index(&self, id: NameId) -> &Name {
        &self.all[id.index()]
    }
}
