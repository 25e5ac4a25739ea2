//! The spans of `tracing`, which threads enter and leave.
//!
//! Nothing says beforehand whether one belongs to a future. It is drawn on its thread until it is entered a second time,
//! and then moves to a lane. `tracing` enters a future's span to drop it as well, so even one poll makes two visits.

use super::State;
use super::spans::{Link, Surroundings};
use crate::tracks::{Drawn, Place};
use crate::{Outcome, Sink};

/// How many ancestors are given a lane at once.
const MAX_RECURSION: usize = 64;

/// A thread's stay in a span.
pub(super) struct Visit {
    span: Link,
    since: u64,
    /// How many of the thread's own spans were open when it began.
    pub(super) spans_outside: usize,
    /// The future that was being polled then.
    task: Option<Link>,
    is_first: bool,
}

#[derive(Default)]
pub(super) struct Visited {
    inside_now: u32,
    has_lane_for_good: bool,
    busy: u64,
    last_exit: u64,
    /// Where its first visit was drawn, once that is over.
    on_thread: Option<Drawn>,
    /// It has one before it is known to need it if a future inside it does.
    lane: Option<Place>,
    /// The future or span that it was first entered in.
    parent: Option<Link>,
}

impl State {
    pub(super) fn create(&mut self, task: u32, site: u32, fields: &[u8], at: u64) -> Option<()> {
        let span = self.add_task(task, site, fields, at)?;
        self.open[span].visited = Some(Box::default());
        Some(())
    }

    /// The span that a future is awaited in: that of the future being polled, or a `tracing` span entered since.
    pub(super) fn polling_parent(&self, task: Option<Link>) -> Option<Link> {
        let visit = self.current.as_ref().and_then(|(_, thread)| thread.visits.last());
        visit.filter(|visit| visit.task == task).map(|visit| visit.span).or(task)
    }

    #[inline(never)]
    pub(super) fn see_visit(&self, visit: &Visit, around: &mut Surroundings) {
        if !self.is_open(visit.span) {
            return;
        }
        let task = around.task.filter(|_| visit.task != around.task);
        let open = &self.open[visit.span.index];
        // Only a first visit counts for the span around it, so in later ones the children do.
        around.parents = [Some(visit.span), task.or(around.parents[0].filter(|_| !visit.is_first))];
        if let Some(place) = open.place.filter(|_| visit.is_first) {
            (around.track, around.is_away_from_step) = (place.track, false);
        }
    }

    pub(super) fn enter<S: Sink>(&mut self, task: u32, at: u64) -> Option<()> {
        let (span, around) = (self.task_link(task)?, self.surroundings::<S>()?);
        let parent = self.polling_parent(around.task).filter(|&parent| parent != span);
        let open = &mut self.open[span.index];
        let visited = open.visited.as_mut()?;
        visited.inside_now += 1;
        let is_first = open.place.is_none();
        if is_first {
            (visited.parent, open.task, open.is_away_from_step) = (parent, around.task, around.is_away_from_step);
            self.set_start(span.index, at);
            self.enter_parents(span.index, around.parents, at);
            self.place_on_thread::<S>(span.index, around.track);
        } else if visited.on_thread.is_some() && !visited.has_lane_for_good {
            visited.has_lane_for_good = true;
            let (parent, since) = (visited.parent, visited.last_exit);
            self.enter_parents(span.index, [None, parent], since);
            self.lane_of::<S>(span.index, 0);
        }
        let thread = &mut self.current.as_mut()?.1;
        thread.visits.push(Visit { span, since: at, spans_outside: thread.stack.len(), task: around.task, is_first });
        Some(())
    }

    /// For one that was entered before the first segment that is read, so that its thread is unknown.
    pub(super) fn resume<S: Sink>(&mut self, span: usize) {
        let start = self.open[span].start;
        if let Some(visited) = &mut self.open[span].visited {
            (visited.has_lane_for_good, visited.last_exit) = (true, start);
        }
        self.open[span].place = self.lane_of::<S>(span, 0);
    }

    pub(super) fn exit<S: Sink>(&mut self, task: u32, at: u64) -> Option<()> {
        let span = self.task_link(task)?;
        let visits = &mut self.current.as_mut()?.1.visits;
        match visits.iter().rposition(|visit| visit.span == span).map(|position| visits.remove(position)) {
            Some(visit) => self.end_visit::<S>(visit, at),
            // Its enter was lost, or is in an earlier segment.
            None => self.open[span.index].visited.as_mut()?.last_exit = at,
        }
        Some(())
    }

    pub(super) fn end_visit<S: Sink>(&mut self, visit: Visit, at: u64) {
        if !self.is_open(visit.span) {
            return;
        }
        let span = visit.span.index;
        let place = self.open[span].place.filter(|_| visit.is_first);
        let on_thread = place.map(|place| {
            self.leave_parents(span, at);
            self.draw::<S>(span, place, self.time_until(span, at))
        });
        if let Some(visited) = &mut self.open[span].visited {
            visited.inside_now -= 1;
            visited.on_thread = on_thread.or(visited.on_thread);
            visited.last_exit = visited.last_exit.max(at);
            if visited.inside_now == 0 {
                visited.busy = visited.busy.saturating_add(at.saturating_sub(visit.since));
            }
        }
    }

    /// Where a task is drawn. A span of `tracing` gets a lane now if it has none.
    pub(super) fn lane_of<S: Sink>(&mut self, span: usize, recursion: usize) -> Option<Place> {
        let Some(visited) = &self.open[span].visited else { return self.open[span].place };
        if visited.lane.is_none() && recursion < MAX_RECURSION {
            let lane = self.place_on_lane::<S>(span, visited.parent, recursion);
            self.open[span].visited.as_mut()?.lane.get_or_insert(lane);
        }
        self.open[span].visited.as_ref()?.lane
    }

    /// With `cut_off_at`, the recording ends before the span does. Returns `None` if it is not one of `tracing`.
    pub(super) fn close<S: Sink>(&mut self, span: usize, cut_off_at: Option<u64>, sink: &mut S) -> Option<()> {
        let visited = self.open[span].visited.take()?;
        let is_idle_future = visited.has_lane_for_good || visited.on_thread.is_none();
        let time = self.time_until(span, cut_off_at.filter(|_| is_idle_future).unwrap_or(visited.last_exit));
        let (lane, is_future) = (visited.lane, visited.has_lane_for_good);
        let drawn = match lane {
            Some(lane) if is_future => Some(self.draw::<S>(span, lane, time)),
            _ => {
                lane.filter(|_| S::DRAWS).inspect(|&lane| self.canvas.tracks.withdraw(span, lane));
                // Its exit was lost if it is still on its thread.
                visited.on_thread.or_else(|| self.open[span].place.map(|place| self.draw::<S>(span, place, time)))
            }
        };
        let outcome = if cut_off_at.is_some() || visited.inside_now > 0 { Outcome::Unfinished } else { Outcome::Ended };
        self.emit(span, time, drawn, outcome, is_future.then_some(visited.busy), sink);
        Some(())
    }
}
