//! Where our own slices begin and end on the threads that another trace shares. Theirs must not cross these.

use foldhash::HashMap;
use tickline_timeline::{Error, Interval, Sink, Slice};

use crate::job::Job;

/// Each takes 48 bytes at the peak.
const MAX_SLICES: usize = 2_000_000;

/// One of our threads.
#[derive(Default)]
pub(super) struct Edges {
    pub(super) name: Option<String>,
    /// Too many of its slices lie in the time of the other trace, and not all are known.
    pub(super) is_crowded: bool,
    slices: Vec<Interval>,
    /// The time of each edge, and the start of the innermost slice that is open after it, or 0.
    edges: Vec<(u64, u64)>,
}

impl Edges {
    pub(super) fn has_edge_at(&self, at: u64) -> bool {
        self.edges.binary_search_by_key(&at, |edge| edge.0).is_ok()
    }

    /// Whether each of our slices lies inside it, around it or apart from it.
    pub(super) fn nests(&self, time: Interval) -> bool {
        let around = |at| self.edges[..self.edges.partition_point(|edge| edge.0 <= at)].last().map_or(0, |edge| edge.1);
        !self.is_crowded && around(time.start) == around(time.end)
    }

    fn index(&mut self) {
        let mut slices = std::mem::take(&mut self.slices);
        slices.sort_unstable_by_key(|slice| slice.start);
        self.edges.reserve_exact(2 * slices.len());
        let mut open = Vec::<Interval>::new();
        for next in slices.into_iter().map(Some).chain([None]) {
            while let Some(ended) = open.pop_if(|last| next.is_none_or(|next| last.end < next.start)) {
                self.edges.push((ended.end, open.last().map_or(0, |outer| outer.start)));
            }
            if let Some(next) = next {
                self.edges.push((next.start, next.start));
                open.push(next);
            }
        }
    }
}

struct Search {
    /// By pid and tid, with the time in which the other trace has events.
    threads: HashMap<(u32, u32), (Interval, Edges)>,
    room: usize,
}

impl Sink for Search {
    fn slice(&mut self, slice: &Slice<'_>) {
        let Some((window, thread)) = self.threads.get_mut(&(slice.process.pid, slice.track.tid)) else { return };
        thread.name.get_or_insert_with(|| slice.track.name.clone());
        if slice.drawn.end >= window.start && slice.drawn.start <= window.end {
            match self.room.checked_sub(1) {
                Some(room) => {
                    self.room = room;
                    thread.slices.push(slice.drawn);
                }
                None => thread.is_crowded = true,
            }
        }
    }
}

/// Reads the processes of these threads once more.
pub(super) fn find(job: &Job<'_>, threads: HashMap<(u32, u32), Interval>) -> Result<HashMap<(u32, u32), Edges>, Error> {
    let share = job.timeline.share(|process| threads.keys().any(|&(pid, _)| pid == process.pid));
    let threads = threads.into_iter().map(|(key, window)| (key, (window, Edges::default()))).collect();
    let mut search = Search { threads, room: MAX_SLICES };
    match job.cut.clone() {
        Some(cut) => share.walk(&mut cut.apply(&mut search), drop)?,
        None => share.walk(&mut search, drop)?,
    };
    for (_, thread) in search.threads.values_mut() {
        thread.index();
    }
    Ok(search.threads.into_iter().map(|(key, (_, thread))| (key, thread)).collect())
}
