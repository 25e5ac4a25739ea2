//! A number for each name of span, and what the name says about the time spent under it.

use foldhash::HashMap;
use tickline_format::{Site, SiteKind};

/// Spans with these in their names wait for other processes, whatever their domain.
const COLLECTIVES: [&str; 9] =
    ["allreduce", "allgather", "alltoall", "reducescatter", "barrier", "broadcast", "nccl", "hccl", "recv"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nature {
    Work,
    Collecting,
    Communicating,
}

pub(crate) struct Name {
    pub(crate) text: String,
    pub(crate) nature: Nature,
    /// It calls itself a prefill.
    pub(crate) is_prefill: bool,
}

#[derive(Default)]
pub(crate) struct Names {
    all: Vec<Name>,
    numbers: HashMap<(String, String), u32>,
}

impl Names {
    pub(crate) fn number(&mut self, name: &str, site: &Site) -> u32 {
        *self.numbers.entry((name.to_owned(), site.domain.clone())).or_insert_with(|| {
            let letters = name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
            let communicates =
                site.domain.eq_ignore_ascii_case("Communication") || COLLECTIVES.iter().any(|it| letters.contains(it));
            let nature = match site.kind {
                SiteKind::Span if (site.domain.as_str(), name) == ("Python", "gc") => Nature::Collecting,
                SiteKind::Span if communicates => Nature::Communicating,
                _ => Nature::Work,
            };
            self.all.push(Name { text: name.to_owned(), nature, is_prefill: letters.contains("prefill") });
            self.all.len() as u32 - 1
        })
    }
}

impl std::ops::Index<u32> for Names {
    type Output = Name;

    #[inline(always)]
    fn index(&self, number: u32) -> &Name {
        &self.all[number as usize]
    }
}
