//! Walks a timeline on several threads, each with its own processes and its own sink.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use tickline_format::RequestKey;
use tickline_timeline::{Arrow, Error, Process, Sample, Served, Sink, Slice, Summary, Timeline, Tokens};

use crate::job::Job;

/// A thread waits once it is this far ahead of the slowest, in the timeline's time, for this many slices and chunks. So a
/// part of a trace holds one stretch of all the processes, and few requests wait for another process's word.
const MAX_LEAD_NS: u64 = 200_000_000;
const MAX_LEAD_EVENTS: u64 = 20_000;

const PAUSE: Duration = Duration::from_micros(200);

pub(crate) fn walk<S: Sink + Send>(
    job: &Job<'_>,
    sinks: &mut [S],
    progress: impl FnMut(u64) + Send,
) -> Result<Summary, Error> {
    let shares = job.timeline.split(sinks.len());
    let reached: Vec<_> = shares.iter().map(|_| AtomicU64::new(0)).collect();
    let (progress, bytes_read) = (Mutex::new(progress), AtomicU64::new(0));
    let read = |share: &Timeline, sink: &mut S, own: &AtomicU64| {
        let mut counted = 0;
        let count = |bytes| {
            let more = bytes - std::mem::replace(&mut counted, bytes);
            bytes_read.fetch_add(more, Relaxed);
            if let Ok(mut progress) = progress.try_lock() {
                progress(bytes_read.load(Relaxed));
            }
        };
        let pace = Pace { own, all: &reached, lead_events: 0 };
        match job.cut.clone() {
            Some(cut) => share.walk(&mut Paced { sink: &mut cut.apply(sink), pace, job }, count),
            None => share.walk(&mut Paced { sink, pace, job }, count),
        }
    };
    std::thread::scope(|scope| {
        let work = shares.iter().zip(sinks).zip(&reached);
        let threads: Vec<_> = work.map(|((share, sink), own)| scope.spawn(|| read(share, sink, own))).collect();
        threads.into_iter().try_fold(Summary::default(), |mut summary, thread| {
            summary.merge(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            Ok(summary)
        })
    })
}

/// The time up to which each thread has read.
struct Pace<'a> {
    own: &'a AtomicU64,
    all: &'a [AtomicU64],
    /// Since this thread was last level with the others.
    lead_events: u64,
}

impl Pace<'_> {
    fn slowest(&self) -> u64 {
        self.all.iter().map(|reached| reached.load(Acquire)).min().unwrap_or(u64::MAX)
    }
}

/// However a thread ends, none must wait for it.
impl Drop for Pace<'_> {
    fn drop(&mut self) {
        self.own.store(u64::MAX, Release);
    }
}

struct Paced<'a, S> {
    sink: &'a mut S,
    pace: Pace<'a>,
    job: &'a Job<'a>,
}

impl<S: Sink> Sink for Paced<'_, S> {
    #[inline(always)]
    fn slice(&mut self, slice: &Slice<'_>) {
        self.pace.lead_events += 1;
        self.sink.slice(slice);
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.sink.sample(sample);
    }

    fn arrow(&mut self, arrow: &Arrow) {
        self.sink.arrow(arrow);
    }

    fn wants_every_arrow(&self, request: RequestKey) -> bool {
        self.sink.wants_every_arrow(request)
    }

    fn request_began(&mut self, process: &Process, request: RequestKey) {
        self.sink.request_began(process, request);
    }

    fn tokens(&mut self, tokens: &Tokens<'_>) {
        self.pace.lead_events += 1;
        self.sink.tokens(tokens);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.sink.request(request);
    }

    fn process_ended(&mut self, process: &Process, end: u64) {
        self.sink.process_ended(process, end);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        if self.job.is_stopped.as_ref().is_some_and(|is_stopped| is_stopped()) {
            return Err(Error::Stopped);
        }
        // The sink hands on what it has gathered before the others hear that this thread has come so far.
        self.sink.checkpoint(self.pace.slowest())?;
        self.pace.own.store(now, Release);
        let is_ahead = |pace: &Pace<'_>| now < u64::MAX && now.saturating_sub(pace.slowest()) > MAX_LEAD_NS;
        if !is_ahead(&self.pace) {
            self.pace.lead_events = 0;
        } else if self.pace.lead_events > MAX_LEAD_EVENTS {
            while is_ahead(&self.pace) {
                std::thread::sleep(PAUSE);
            }
            self.pace.lead_events = 0;
            self.sink.checkpoint(self.pace.slowest())?;
        }
        Ok(())
    }
}
