//! Requests that failed, and events that were lost.

use tickline_format::Ending;
use tickline_timeline::{Interval, Lost, LostTo};

use super::Known;
use super::finding::{Cause, Finding, command, count_of, millis, quoted};
use crate::requests::RequestRow;

#[derive(Default)]
pub(super) struct Failures {
    ended: u64,
    failed: u64,
    total_ns: f64,
    /// The one that failed first: its id, process, run and time.
    first: Option<(String, usize, usize, Interval)>,
    last_at: u64,
}

impl Failures {
    pub(super) fn add(&mut self, row: &RequestRow) {
        self.ended += u64::from(row.ending.is_some());
        if row.ending == Some(Ending::Failed) {
            self.failed += 1;
            self.total_ns += row.time.duration() as f64;
            self.last_at = self.last_at.max(row.time.end);
            if self.first.as_ref().is_none_or(|(.., time)| row.time.end < time.end) {
                self.first = Some((row.id.clone(), row.process, row.run, row.time));
            }
        }
    }

    pub(super) fn finding(&self, Known { labels, .. }: &Known<'_>) -> Option<Finding> {
        let (id, process, run, time) = self.first.as_ref()?;
        let [first, last] = [time.end, self.last_at].map(|at| labels.clock(at));
        let when = if first == last { format!("at {first}") } else { format!("from {first} to {last}") };
        let (failed, ended, length) = (self.failed, count_of(self.ended, "request"), time.duration() as f64);
        let text = format!("{failed} of {ended} failed, {when}. The first was {id}, after {}.", millis(length));
        let command = command(labels.timeline, |it| it.run == *run, &format!("--request={}", quoted(id)));
        let finding = Finding::new(Cause::Failures, length, text, command).at(*process, *time, labels);
        let (request, total_ms) = (Some(id.clone()), self.total_ns / 1e6);
        Some(Finding { request, count: failed, total_ms, covers: Vec::new(), ..finding })
    }
}

/// Old segments are meant to go, and a graph's capture has no time to lose.
pub(super) fn lost_events(lost: &[Lost], Known { labels, .. }: &Known<'_>) -> Option<Finding> {
    let lost: Vec<_> =
        lost.iter().filter(|it| it.events > 0 && !matches!(it.to, LostTo::Deleted | LostTo::DeviceCapturing)).collect();
    let (worst, count) = (lost.iter().max_by_key(|it| it.events)?, lost.iter().map(|it| it.events).sum());
    let text =
        format!("The recording lacks {}, so this report may miss something: {}.", count_of(count, "event"), worst.to);
    let command = command(labels.timeline, |_| true, "").trim_end().to_owned();
    Some(Finding {
        count,
        ..Finding::new(Cause::Failures, 0.0, text, command).during(Interval::moment(worst.since), labels)
    })
}
