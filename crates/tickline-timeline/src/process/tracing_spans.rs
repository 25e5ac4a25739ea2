//! The spans of `tracing`, which threads enter and leave.
//!
//! Nothing says beforehand whether one belongs to a future. It is drawn on its thread until it is entered a second time,
//! and then moves to a lane. `tracing` enters a future's span to drop it as well, so even one poll enters it twice.

use super::open::SpanId;
use super::spans::{End, Surroundings};
use super::state::{Entered, State};
use crate::tracks::Place;
use crate::{Outcome, Sink};

/// How many ancestors are given a lane at once.
const MAX_RECURSION: usize = 64;

impl State {
    pub(super) fn create(&mut self, task: u32, site: u32, fields: &[u8], at: u64) -> Option<()> {
        let span = self.add_task(task, site, fields, at)?;
        self.open.make_tracing_span(span);
        Some(())
    }

    /// The span that a future is awaited in: that of the future being polled, or a `tracing` span entered since.
    pub(super) fn polling_parent(&self, task: Option<SpanId>) -> Option<SpanId> {
        let entered = self.current.as_ref().and_then(|(_, thread)| thread.entered.last());
        entered.filter(|entered| entered.task == task).map(|entered| entered.span).or(task)
    }

    #[inline(never)]
    pub(super) fn surround_with(&self, entered: &Entered, around: &mut Surroundings) {
        if !self.open.is_open(entered.span) {
            return;
        }
        let task = around.task.filter(|_| entered.task != around.task);
        // It counts for the span around it only when it is first entered, so later its children do.
        around.parents = [Some(entered.span), task.or(around.parents[0].filter(|_| !entered.is_first))];
        if let Some(place) = self.open[entered.span.index()].place.filter(|_| entered.is_first) {
            around.track = place.track;
            around.is_away_from_step = false;
        }
    }

    pub(super) fn enter<S: Sink>(&mut self, task: u32, at: u64) -> Option<()> {
        let id = self.task_id(task)?;
        let span = id.index();
        let around = self.surroundings::<S>()?;
        let parent = self.polling_parent(around.task).filter(|&parent| parent != id);
        let open = &mut self.open[span];
        let is_first = open.place.is_none();
        let tracing = open.tracing_mut()?;
        tracing.inside_now += 1;
        if is_first {
            tracing.parent = parent;
            open.task = around.task;
            open.is_away_from_step = around.is_away_from_step;
            self.set_start(span, at);
            self.enter_parents(span, around.parents, at);
            self.place_on_thread::<S>(span, around.track);
        } else if tracing.on_thread.is_some() && !tracing.has_lane_for_good {
            tracing.has_lane_for_good = true;
            let (parent, since) = (tracing.parent, tracing.last_exit);
            self.enter_parents(span, [None, parent], since);
            self.lane_of::<S>(span, 0);
        }
        let thread = &mut self.current.as_mut()?.1;
        thread.entered.push(Entered {
            span: id,
            since: at,
            spans_outside: thread.stack.len(),
            task: around.task,
            is_first,
        });
        Some(())
    }

    /// For one that was entered before the first segment that is read, so that its thread is unknown.
    pub(super) fn resume<S: Sink>(&mut self, span: usize) {
        let start = self.open[span].start;
        if let Some(tracing) = self.open[span].tracing_mut() {
            tracing.has_lane_for_good = true;
            tracing.last_exit = start;
        }
        self.open[span].place = self.lane_of::<S>(span, 0);
    }

    pub(super) fn exit<S: Sink>(&mut self, task: u32, at: u64) -> Option<()> {
        let id = self.task_id(task)?;
        let stack = &mut self.current.as_mut()?.1.entered;
        match stack.iter().rposition(|entered| entered.span == id).map(|position| stack.remove(position)) {
            Some(entered) => self.leave::<S>(entered, at),
            // Its enter was lost, or is in an earlier segment.
            None => self.open[id.index()].tracing_mut()?.last_exit = at,
        }
        Some(())
    }

    pub(super) fn leave<S: Sink>(&mut self, entered: Entered, at: u64) {
        if !self.open.is_open(entered.span) {
            return;
        }
        let span = entered.span.index();
        let mut on_thread = None;
        if let Some(place) = self.open[span].place.filter(|_| entered.is_first) {
            self.leave_parents(span, at);
            on_thread = Some(self.draw::<S>(span, place, self.time_until(span, at)));
        }
        if let Some(tracing) = self.open[span].tracing_mut() {
            tracing.inside_now -= 1;
            tracing.on_thread = on_thread.or(tracing.on_thread);
            tracing.last_exit = tracing.last_exit.max(at);
            if tracing.inside_now == 0 {
                tracing.busy = tracing.busy.saturating_add(at.saturating_sub(entered.since));
            }
        }
    }

    /// Where a task is drawn. A span of `tracing` gets a lane now if it has none.
    pub(super) fn lane_of<S: Sink>(&mut self, span: usize, recursion: usize) -> Option<Place> {
        let Some(tracing) = self.open[span].tracing() else { return self.open[span].place };
        if tracing.lane.is_none() && recursion < MAX_RECURSION {
            let lane = self.place_on_lane::<S>(span, tracing.parent, recursion);
            self.open[span].tracing_mut()?.lane.get_or_insert(lane);
        }
        self.open[span].tracing()?.lane
    }

    /// Ends a span of `tracing`. With `cut_off_at`, the recording ends before the span does.
    pub(super) fn close<S: Sink>(&mut self, span: usize, cut_off_at: Option<u64>, sink: &mut S) {
        let Some(tracing) = self.open.take_tracing_span(span) else { return };
        let is_future = tracing.has_lane_for_good;
        let is_idle_future = is_future || tracing.on_thread.is_none();
        let time = self.time_until(span, cut_off_at.filter(|_| is_idle_future).unwrap_or(tracing.last_exit));
        let drawn = match tracing.lane {
            Some(lane) if is_future => Some(self.draw::<S>(span, lane, time)),
            lane => {
                if S::DRAWS
                    && let Some(lane) = lane
                {
                    self.builder.tracks.withdraw(span, lane);
                }
                // Its exit was lost if it is still on its thread.
                tracing.on_thread.or_else(|| self.open[span].place.map(|place| self.draw::<S>(span, place, time)))
            }
        };
        self.leave_parents(span, time.end);
        // One that was never entered leaves no slice.
        if let Some(drawn) = drawn {
            let is_whole = cut_off_at.is_none() && tracing.inside_now == 0;
            let outcome = if is_whole { Outcome::Ended } else { Outcome::Unfinished };
            self.give(span, End { time, drawn, outcome, busy_ns: is_future.then_some(tracing.busy) }, sink);
        }
        self.open.remove(span);
    }
}
