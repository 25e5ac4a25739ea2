//! Spans that leave their thread or never had one, and the lanes that they are drawn on.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use tickline_format::SpanRef;

use super::open::{Open, SpanId};
use super::slice_builder::SliceBuilder;
use super::spans::Surroundings;
use super::state::State;
use crate::Sink;
use crate::tracks::{Family, Place};

impl State {
    pub(super) fn detach<S: Sink>(&mut self, depth: u32, task: u32, waits: bool) -> Option<()> {
        let span = self.make_task::<S>(depth, task)?;
        self.open[span].is_future = waits;
        self.open[span].task = None;
        self.leave_parents(span, self.open[span].start);
        if !waits {
            self.open[span].place = Some(self.place_on_lane::<S>(span, None, 0));
        }
        Some(())
    }

    pub(super) fn suspend<S: Sink>(&mut self, depth: u32, task: u32) -> Option<()> {
        let span = self.make_task::<S>(depth, task)?;
        let stack = &self.current.as_ref()?.1.stack;
        let outside = stack.len().checked_sub(depth as usize + 1).map(|place| stack[place]);
        let Open { parents: [around, _], task: polled, .. } = self.open[span];
        let parent = around.filter(|around| Some(around.index()) != outside).or(polled);
        self.open[span].place = Some(self.place_on_lane::<S>(span, parent, 0));
        Some(())
    }

    /// Takes a span off the current thread and its track.
    fn make_task<S: Sink>(&mut self, depth: u32, task: u32) -> Option<usize> {
        self.tasks.insert(task, self.find(SpanRef::Depth(depth))?)?;
        let span = self.take_from_thread(depth)?;
        let place = self.open[span].place.take()?;
        if S::DRAWS {
            self.builder.tracks.withdraw(span, place);
        }
        Some(span)
    }

    /// Puts a span that belongs to no thread into the table.
    pub(super) fn add_task(&mut self, task: u32, site: u32, fields: &[u8], at: u64) -> Option<usize> {
        let (site, step) = (SliceBuilder::site_index(site), self.current.as_ref()?.1.step);
        self.builder.site(site)?;
        self.tasks.insert(task, self.open.next_index())?;
        Some(self.add(
            site,
            fields,
            at,
            Surroundings { track: 0, parents: [None; 2], task: None, step, is_away_from_step: false },
        ))
    }

    pub(super) fn begin_polled<S: Sink>(&mut self, task: u32, site: u32, fields: &[u8], at: u64) -> Option<()> {
        let span = self.add_task(task, site, fields, at)?;
        self.open[span].is_future = true;
        self.start::<S>(task, self.current.as_ref()?.1.task, at)
    }

    /// `polling` is the future that the current thread is polling.
    pub(super) fn start<S: Sink>(&mut self, task: u32, polling: Option<SpanId>, at: u64) -> Option<()> {
        let span = self.tasks.get(task).filter(|&span| self.open[span].place.is_none())?;
        let parent = self.polling_parent(polling).filter(|parent| parent.index() != span);
        self.set_start(span, at);
        self.enter_parents(span, [None, parent], at);
        if self.open[span].tracing().is_some() {
            self.resume::<S>(span);
        } else {
            self.open[span].place = Some(self.place_on_lane::<S>(span, parent, 0));
        }
        Some(())
    }

    /// Under its parent if nothing else is, and otherwise on a lane of its own.
    pub(super) fn place_on_lane<S: Sink>(&mut self, span: usize, parent: Option<SpanId>, recursion: usize) -> Place {
        let Open { site, start, .. } = self.open[span];
        if !S::DRAWS {
            return Place { track: 0, start };
        }
        let parent = parent.filter(|&parent| self.open.is_open(parent));
        let parent =
            parent.and_then(|parent| Some((parent.index(), self.lane_of::<S>(parent.index(), recursion + 1)?)));
        let under = parent.filter(|&(parent, place)| self.builder.tracks.fits_under(parent, place, start));
        self.open[span].is_away_from_step = self.open[span].step.is_some() && under.is_none();
        if let Some((_, place)) = under {
            return self.builder.tracks.open(place.track, span, start);
        }
        // Names that come at run time may be countless, so they share their lanes.
        let name = self.builder.site(site).and_then(|site| site.name.as_deref()).unwrap_or("async");
        let family = Family::Named(FixedState::default().hash_one(name));
        let lane = match self.builder.tracks.idle_lane(family, start) {
            Some(lane) => lane,
            None => {
                let name = self.builder.site(site).and_then(|site| site.name.clone());
                self.builder.tracks.new_lane(family, name.as_deref().unwrap_or("async"))
            }
        };
        self.builder.tracks.open(lane, span, start)
    }
}
