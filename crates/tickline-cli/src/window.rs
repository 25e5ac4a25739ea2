//! `--last`, `--from` and `--to`.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, tz::Offset};
use tickline_timeline::{Interval, Timeline};

const DAY_NS: u64 = 86_400_000_000_000;
/// A time of day so soon after the recording's end does not mean the day before.
const PAST_THE_END_NS: u64 = 3_600_000_000_000;

#[derive(clap::Args, Clone, Copy, Default)]
pub(crate) struct Window {
    /// Read only so much of the end of the recording: seconds, or such as 5m
    #[arg(long, value_name = "TIME", value_parser = length, conflicts_with_all = ["from", "to"])]
    pub(crate) last: Option<Duration>,
    /// Read only from this time on: a time of day in UTC such as 14:25:00, an RFC 3339 time, or a time since the start of the
    /// capture such as 90 or 1500ms
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Moment>,
    /// Read only up to this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<Moment>,
}

/// Each is in nanoseconds.
#[derive(Clone, Copy)]
enum Moment {
    SinceStart(u64),
    OfDay(u64),
    Unix(u64),
}

fn length(text: &str) -> Result<Duration, &'static str> {
    tickline::__private::command::duration(text)
        .filter(|it| !it.is_zero())
        .ok_or("expected seconds, or a time such as 5m")
}

fn moment(text: &str) -> Result<Moment, &'static str> {
    let unix = |time: Timestamp| u64::try_from(time.as_nanosecond()).ok().map(Moment::Unix);
    let found = if text.contains(':') {
        // Findings print their times with `UTC`, and people leave out a leading zero.
        let bare = text.trim().trim_end_matches(['U', 'T', 'C', 'Z', ' ']);
        let of_day = format!("{}{bare}", if bare.find(':') == Some(1) { "0" } else { "" }).parse::<Time>().ok();
        let with_date = || Offset::UTC.to_timestamp(bare.parse::<DateTime>().ok()?).ok();
        match text.trim().parse::<Timestamp>().ok().or_else(with_date) {
            Some(time) => unix(time),
            // An offset needs a date.
            None if bare.contains(['+', '-']) => None,
            None => of_day.map(|time| Moment::OfDay(time.duration_since(Time::MIN).as_nanos() as u64)),
        }
    } else {
        tickline::__private::command::duration(text)
            .and_then(|time| time.as_nanos().try_into().ok())
            .map(Moment::SinceStart)
    };
    found.ok_or("expected a time such as 14:25:00, 2027-01-06T14:25:00+01:00, 90 or 1500ms")
}

impl Window {
    pub(crate) fn of_last(last: Duration) -> Self {
        Self { last: Some(last), ..Self::default() }
    }

    /// Whether it is given by the clock, and so may cover several runs.
    pub(crate) fn is_by_clock(&self) -> bool {
        self.last.is_some() || [self.from, self.to].iter().flatten().any(|it| !matches!(it, Moment::SinceStart(_)))
    }

    /// The part that is given by the clock, in Unix nanoseconds, for recordings that end at `end_ns`. A time of day is the
    /// last such time up to `PAST_THE_END_NS` after that, and `--to` the first after `--from`.
    pub(crate) fn wall_ns(&self, end_ns: u64) -> Range<u64> {
        let last_before = |at: u64, of_day: u64| at.saturating_sub((at + DAY_NS - of_day) % DAY_NS);
        let start = match (self.last, self.from) {
            (Some(last), _) => end_ns.saturating_sub(last.as_nanos().try_into().unwrap_or(u64::MAX)),
            (_, Some(Moment::OfDay(ns))) => last_before(end_ns + PAST_THE_END_NS, ns),
            (_, Some(Moment::Unix(ns))) => ns,
            _ => 0,
        };
        let end = match self.to {
            Some(Moment::OfDay(ns)) if start > 0 => last_before(start + DAY_NS, ns),
            Some(Moment::OfDay(ns)) => last_before(end_ns + PAST_THE_END_NS, ns),
            Some(Moment::Unix(ns)) => ns,
            _ => u64::MAX,
        };
        start..end
    }

    /// `wall_ns` is what the method of that name gave.
    pub(crate) fn narrow(&self, timeline: &mut Timeline, wall_ns: Range<u64>) -> Result<()> {
        if self.last.is_none() && self.from.or(self.to).is_none() {
            return Ok(());
        }
        let at = |moment, wall_ns: u64| match moment {
            Some(Moment::SinceStart(ns)) => ns,
            _ if wall_ns == u64::MAX => wall_ns,
            _ => wall_ns.saturating_sub(timeline.base_ns),
        };
        let (start, end) = (at(self.from, wall_ns.start), at(self.to, wall_ns.end));
        ensure!(start <= timeline.end(), "--from is past the end, which is at {:.3} s", timeline.end() as f64 / 1e9);
        ensure!(start <= end, "--from and --to leave nothing");
        timeline.narrow(Interval { start, end });
        Ok(())
    }
}

/// A Unix time, to the second.
pub(crate) fn spell(wall_ns: u64) -> String {
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + Duration::from_nanos(wall_ns)).to_string()
}

pub(crate) fn now_ns() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}
