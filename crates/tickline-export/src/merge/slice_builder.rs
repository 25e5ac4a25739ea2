//! Draws the events of other traces into one process.

use foldhash::HashMap;
use tickline_format::{Site, SiteKind};
use tickline_timeline::{Anchor, Interval, Outcome, Process, Sample, Sink, Slice, Track};

use super::edges::Edges;
use super::flows::Flows;
use super::lanes::Lane;
use super::spool::{Item, Kind};

/// Above the tids of the timeline's own lanes.
const FIRST_LANE_TID: u32 = 2_000_000_000;

/// For the slices of one row that overlap without nesting.
const MAX_LANES: usize = 256;

/// A thread, or what has only a name, such as a stream of a device.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Thread(u32),
    Named(String),
}

pub(super) struct SliceBuilder {
    pub(super) process: Process,
    /// For each row, its track and then its spare lanes.
    rows: Vec<Vec<Lane>>,
    row_places: HashMap<Place, usize>,
    tracks: u32,
    sites: Vec<Site>,
    slices: u64,
    flows: Flows,
    pub(super) left_out: u64,
}

impl SliceBuilder {
    pub(super) fn new(process: Process) -> Self {
        Self {
            process,
            rows: Vec::new(),
            row_places: HashMap::default(),
            tracks: 0,
            sites: Vec::new(),
            slices: 0,
            flows: Flows::new(),
            left_out: 0,
        }
    }

    /// Traces of one process share their rows. `describe` gives the name of a new one, and what we have drawn there.
    pub(super) fn row(&mut self, place: Place, describe: impl FnOnce() -> (String, Edges)) -> usize {
        if let Some(&row) = self.row_places.get(&place) {
            return row;
        }
        let (name, edges) = describe();
        let track = self.track(if let Place::Thread(tid) = place { Some(tid) } else { None }, name);
        self.rows.push(vec![Lane::new(track, edges)]);
        *self.row_places.entry(place).or_insert(self.rows.len() - 1)
    }

    pub(super) fn site(&mut self, category: &str) -> usize {
        self.sites.iter().position(|site| site.domain == category).unwrap_or_else(|| {
            self.sites.push(Site {
                kind: SiteKind::Span,
                domain: category.to_owned(),
                name: None,
                file: String::new(),
                line: 0,
                keys: Vec::new(),
            });
            self.sites.len() - 1
        })
    }

    fn track(&mut self, tid: Option<u32>, name: String) -> Track {
        self.tracks += 1;
        Track::new(tid.unwrap_or(FIRST_LANE_TID + self.tracks), name, self.tracks as usize - 1, self.tracks.into())
    }

    /// The item's row and category must be this builder's. `shown` is what a cut leaves of its `time`.
    pub(super) fn draw(&mut self, trace: usize, item: &Item, time: Interval, shown: Interval, sink: &mut impl Sink) {
        match item.kind {
            Kind::Span | Kind::Moment => {
                let is_moment = item.kind == Kind::Moment;
                let Some((lane, anchor)) = self.place(item.row, shown, is_moment) else {
                    self.left_out += 1;
                    return;
                };
                let track = &self.rows[item.row][lane].track;
                let mut slice = Slice::new(&self.process, track, &self.sites[item.category], &item.fields);
                slice.site_index = item.category;
                slice.serial = anchor.serial;
                slice.depth = anchor.depth as usize;
                slice.time = time;
                slice.drawn = anchor.drawn;
                slice.is_clipped = shown != time;
                slice.outcome = if is_moment { Outcome::Moment } else { Outcome::Ended };
                sink.slice(&slice);
            }
            Kind::Sample(value) => {
                let name = self.sites[item.category].split_name(&item.fields).0;
                sink.sample(&Sample { process: &self.process, name, at: shown.start, value });
            }
            Kind::Flow(point) => {
                let around = self.rows[item.row].iter().filter_map(|lane| lane.around(shown.start));
                let Some((_, anchor)) = around.max_by_key(|&(start, anchor)| (start, anchor.serial)) else { return };
                let anchor = Anchor { process: self.process.index as u32, pid: self.process.pid, ..anchor };
                self.flows.add(trace, point, anchor, sink);
            }
        }
    }

    fn place(&mut self, row: usize, time: Interval, is_moment: bool) -> Option<(usize, Anchor)> {
        self.slices += 1;
        for lane in 0..MAX_LANES {
            if lane == self.rows[row].len() {
                let track = self.track(None, format!("{} overlapping #{lane}", self.rows[row][0].track.name));
                self.rows[row].push(Lane::new(track, Edges::default()));
            }
            if let Some(anchor) = self.rows[row][lane].place(time, is_moment, self.slices) {
                return Some((lane, anchor));
            }
        }
        None
    }
}
