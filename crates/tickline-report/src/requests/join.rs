//! Decides whether what two processes saw under one id is one request, and joins it if so.
//!
//! What one process saw is called a view. `docs/report.md` has the rules in words.

use tickline_format::Ending;
use tickline_timeline::Interval;

use super::row::RequestRow;

/// How long after a request has ended in one process it may go on in another.
pub(super) const HANDOVER_NS: u64 = 2_000_000_000;

/// A request that more views may join. They come in the order that they began.
pub(super) struct Joined {
    pub(super) row: RequestRow,
    /// The first is the process that the request came to first.
    processes: Vec<usize>,
    /// The first process records output itself.
    has_own_output: bool,
    /// A view with a single token has joined, so the output may begin before that of the engine that decodes.
    has_prefill: bool,
}

/// What a view is to a request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It shows a part of the same work, and adds no output.
    Inside,
    /// Its output is the request's next.
    Continues,
}

fn is_finished(view: &RequestRow) -> bool {
    view.ending == Some(Ending::Finished)
}

fn is_whole(view: &RequestRow) -> bool {
    view.arrival.is_some() && view.ending.is_some()
}

impl Joined {
    pub(super) fn new(row: RequestRow) -> Self {
        Self {
            processes: vec![row.process],
            has_own_output: row.output.time.is_some(),
            has_prefill: row.output.tokens == 1,
            row,
        }
    }

    pub(super) fn first_process(&self) -> usize {
        self.processes[0]
    }

    /// `None` if the view is another request. Times that differ by up to `slack` count as equal.
    pub(super) fn role_of(&self, view: &RequestRow, slack: u64) -> Option<Role> {
        let row = &self.row;
        let is_by = |one: u64, other: u64| one <= other.saturating_add(slack);
        let overlaps = is_by(view.time.start, row.time.end);
        let is_inside = is_by(view.time.end, row.time.end);
        // Only under a router can a process serve the same request twice.
        let comes_again = self.processes.contains(&view.process);
        if view.run != row.run || view.process == self.first_process() || (comes_again && !is_inside) {
            return None;
        }
        if row.is_duplicate || view.is_duplicate {
            return self.role_among_duplicates(view).filter(|_| overlaps && !comes_again);
        }
        let is_handed_over = row.output.tokens <= 1
            && (view.output.tokens > 1 || !is_finished(view))
            && is_finished(row)
            && view.time.start <= row.time.end.saturating_add(HANDOVER_NS);
        match (row.output.time, view.output.time) {
            (None, None) => {
                (overlaps && (is_inside || !is_finished(row) || !is_finished(view))).then_some(Role::Inside)
            }
            (Some(ours), None) if is_handed_over && ours.end <= view.time.start => Some(Role::Continues),
            (Some(_), None) => overlaps.then_some(Role::Inside),
            (None, Some(_)) => (overlaps || is_handed_over).then_some(Role::Continues),
            (Some(ours), Some(theirs)) => {
                let is_under_router = !self.has_own_output && is_by(theirs.end, row.time.end);
                let follows = ours.end <= theirs.start || (row.output.tokens == 1 && is_by(ours.end, theirs.start));
                if follows && is_handed_over {
                    Some(Role::Continues)
                } else if overlaps && self.has_same_output(view, ours, theirs, slack) {
                    Some(Role::Inside)
                } else if follows && is_under_router {
                    Some(Role::Continues)
                } else if is_under_router && row.output.tokens == view.output.tokens {
                    Some(Role::Inside)
                } else {
                    // What was seen only in part cannot show that it is another request.
                    (overlaps && !(is_whole(row) && is_whole(view))).then_some(Role::Inside)
                }
            }
        }
    }

    /// Their tokens say nothing, so each request takes one view of each process, and the output of one.
    fn role_among_duplicates(&self, view: &RequestRow) -> Option<Role> {
        if self.has_own_output || view.output.time.is_none() {
            Some(Role::Inside)
        } else {
            self.row.output.time.is_none().then_some(Role::Continues)
        }
    }

    /// Whether the two put out the same tokens: in step, as ranks do, or with the request's process passing them on.
    fn has_same_output(&self, view: &RequestRow, ours: Interval, theirs: Interval, slack: u64) -> bool {
        let row = &self.row;
        let is_by = |one: u64, other: u64| one <= other.saturating_add(slack);
        let begins_first = is_by(theirs.start, ours.start);
        if view.output.tokens == 1 && row.output.tokens > 1 {
            return begins_first;
        }
        // If one of them gives up, the other may go on for a while.
        let ends_first = is_by(theirs.end, ours.end) || (is_finished(row) != is_finished(view));
        let prompts = [row, view].map(|it| it.arrival.map_or(0, |arrival| arrival.prompt_tokens));
        let has_same_prompt = prompts[0] == prompts[1] || prompts.contains(&0);
        // A router may count chunks, or cut the output short. It has no more tokens than it was given.
        let given = view.output.tokens.saturating_add(self.has_prefill.into());
        let has_same_tokens =
            (view.output.tokens..=given).contains(&row.output.tokens) || (row.output.tokens < given && has_same_prompt);
        (begins_first || self.has_prefill) && ends_first && has_same_tokens
    }

    pub(super) fn add(&mut self, mut view: RequestRow, role: Role) {
        let row = &mut self.row;
        if !self.processes.contains(&view.process) {
            self.processes.push(view.process);
        }
        self.has_prefill |= view.output.tokens == 1;
        row.is_duplicate |= view.is_duplicate;
        row.scheduled = row.scheduled.into_iter().chain(view.scheduled).min();
        row.preempted_ns = row.preempted_ns.max(view.preempted_ns);
        row.preempted_since = row.preempted_since.max(view.preempted_since);
        row.states.merge(std::mem::take(&mut view.states));
        if role == Role::Inside {
            return;
        }
        if !is_whole(&view) {
            // Some of the output may be missing.
            row.arrival = None;
        } else if row.output.time.is_none() {
            row.arrival = row.arrival.or(view.arrival);
        }
        // A router says how the request ended for its client, and a process that hands it over does not.
        let output_end = view.output.time.unwrap_or(view.time).end;
        if row.ending.is_none() || (is_finished(row) && row.time.end < output_end) {
            row.ending = view.ending;
            row.time.end = view.time.end.max(row.time.start);
        }
        if view.output.tokens > row.output.tokens {
            row.process = view.process;
        }
        row.output.append(view.output);
    }
}
