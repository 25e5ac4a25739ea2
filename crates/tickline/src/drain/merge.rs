//! Reads all the rings as one stream.
//!
//! What a thread says about itself is taken as it comes, which costs nothing. Records that speak of other threads are
//! taken in order of time, so the recording never ends a task before it begins.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tickline_format::{LossCause, Reading};

use super::capture::Capture;
use super::ledger::{Ledger, Replay, Thread};
use crate::entry::{self, Entry, kind, take_words};
use crate::process::Recorder;
use crate::ring::{PREFETCH_BYTES, Reader, WORD_BYTES, prefetch};

/// Two cores' counters can tie, or be read a moment out of order. A record whose task is unknown waits this many ticks
/// for it, once.
const SLACK_TICKS: u64 = 10_000;

pub(super) struct Stream {
    ring: Reader,
    pub(super) thread: Thread,
    is_waiting: bool,
}

/// Why a stream was not read further.
enum Pause {
    /// It has nothing more for this round.
    Done,
    /// Its next record must wait until the other streams have reached these ticks.
    Until(u64),
    /// The chunk is full, or held entries must be written first.
    Busy,
}

#[derive(Default)]
pub(super) struct Streams {
    pub(super) all: Vec<Stream>,
    last_number: u32,
    queue: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Streams {
    /// Without a capture, the records are thrown away.
    pub(super) fn drain(&mut self, recorder: &'static Recorder, mut capture: Option<&mut Capture>, until: Reading) {
        // Oldest first: a thread that records while it ends has a second ring.
        for ring in recorder.pool.arrivals().collect::<Vec<_>>().into_iter().rev() {
            self.last_number = self.last_number.wrapping_add(1);
            self.all.push(Stream { ring, thread: Thread::new(self.last_number), is_waiting: false });
        }
        let losses = LossCause::ALL.map(|cause| recorder.losses[cause as usize].take(cause, until.ticks));
        if let Some(capture) = &mut capture {
            capture.begin_round(until, &losses);
        }

        self.queue.extend((0..self.all.len()).map(|index| Reverse((0, index))));
        while let Some(Reverse((_, index))) = self.queue.pop() {
            let others = self.queue.peek().map_or(u64::MAX, |next| next.0.0);
            let stream = &mut self.all[index];
            let pause = match &mut capture {
                Some(capture) => stream.advance(&mut capture.ledger, others, until.ticks),
                None => stream.discard(until.ticks),
            };
            match pause {
                Pause::Done => {}
                Pause::Until(ticks) => self.queue.push(Reverse((ticks, index))),
                Pause::Busy => self.queue.push(Reverse((0, index))),
            }
            if let Some(capture) = &mut capture {
                self.make_way(capture);
            }
        }

        if let Some(capture) = capture {
            self.settle_strays(capture);
            capture.ledger.check_open(self.all.iter_mut().map(|stream| &mut stream.thread), until.ticks);
            self.make_way(capture);
            self.settle_closes(capture, false);
            self.end_threads(capture, until.ticks);
            capture.end_round(self);
        }
        self.all.retain(|stream| !stream.is_over());
    }

    /// Writes a full chunk, and the inside of each step that has turned out slow.
    fn make_way(&mut self, capture: &mut Capture) {
        let mut replay = None;
        let mut index = 0;
        loop {
            if capture.ledger.is_full() {
                capture.write_chunk(self);
            }
            let Some((replay, number)) =
                replay.as_mut().and_then(|replay: &mut Replay| replay.next_thread().map(|number| (replay, number)))
            else {
                replay = capture.ledger.next_replay();
                if replay.is_none() {
                    return;
                }
                continue;
            };
            if self.all.get(index).is_none_or(|stream| stream.thread.number != number) {
                index = self
                    .all
                    .iter()
                    .position(|stream| stream.thread.number == number)
                    .expect("a thread stays while entries of it are held");
            }
            capture.ledger.replay(replay, &mut self.all[index].thread);
        }
    }

    fn settle_strays(&mut self, capture: &mut Capture) {
        for index in 0..self.all.len() {
            while capture.ledger.settle_stray(&mut self.all[index].thread).is_some() {
                self.make_way(capture);
            }
        }
        capture.ledger.forget_strays();
    }

    fn end_threads(&mut self, capture: &mut Capture, by: u64) {
        for index in 0..self.all.len() {
            if self.all[index].is_over() {
                capture.ledger.thread_ended(&mut self.all[index].thread, by);
                self.make_way(capture);
            }
        }
    }

    pub(super) fn settle_closes(&mut self, capture: &mut Capture, all: bool) {
        for index in 0..self.all.len() {
            while !capture.ledger.settle_closes(&mut self.all[index].thread, all) {
                capture.write_chunk(self);
            }
        }
    }
}

impl Stream {
    fn is_over(&self) -> bool {
        self.ring.is_finished() && !self.thread.has_closes_pending() && !self.thread.is_held()
    }

    /// Reads records up to the ticks `until`, and shared ones only up to `others`.
    fn advance(&mut self, ledger: &mut Ledger, others: u64, until: u64) -> Pause {
        while let Some((position, bytes)) = self.ring.unread() {
            let position_of = |rest: &[u8]| position + ((bytes.len() - rest.len()) / WORD_BYTES) as u64;
            let mut rest = bytes;
            let pause = loop {
                prefetch(rest.as_ptr().wrapping_add(PREFETCH_BYTES), false);
                let Some((ref entry, after)) = Entry::parse(rest) else {
                    rest = &[];
                    break None;
                };
                if entry.ticks > until {
                    break Some(Pause::Done);
                }
                if ledger.is_full() {
                    break Some(Pause::Busy);
                }
                if self.thread.has_closes_pending() && entry.tells_time() {
                    if entry.ticks > others {
                        break Some(Pause::Until(entry.ticks));
                    }
                    ledger.settle_closes(&mut self.thread, true);
                    continue;
                }
                let position = position_of(rest);
                if entry.kind() == kind::BEGIN
                    && let Some(([head, end], after)) = take_words(after)
                    && head == entry::end_head(position)
                    && end <= until
                    && ledger.takes_leaves(&self.thread)
                {
                    ledger.leaf(&mut self.thread, entry, end);
                    rest = if entry.payload.is_empty() {
                        ledger.bare_leaves(position_of(after), after, until)
                    } else {
                        after
                    };
                    continue;
                }
                if entry.kind() >= kind::FIRST_SHARED {
                    let turn = until.min(entry.ticks + if self.is_waiting { SLACK_TICKS } else { 0 });
                    if turn > others {
                        break Some(Pause::Until(turn));
                    }
                    self.is_waiting = !self.is_waiting && others != u64::MAX && !ledger.knows_task_of(entry);
                    if self.is_waiting {
                        break Some(Pause::Until(until.min(entry.ticks + SLACK_TICKS)));
                    }
                }
                if !ledger.take(&mut self.thread, entry, position) {
                    break Some(Pause::Busy);
                }
                rest = after;
            };
            let read = bytes.len() - rest.len();
            self.ring.consume(read);
            if let Some(pause) = pause {
                return pause;
            }
        }
        Pause::Done
    }

    fn discard(&mut self, until: u64) -> Pause {
        while let Some((_, bytes)) = self.ring.unread() {
            let mut rest = bytes;
            let mut is_early = true;
            while let Some((entry, after)) = Entry::parse(rest) {
                is_early = entry.ticks <= until;
                if !is_early {
                    break;
                }
                self.thread.note(&entry);
                rest = after;
            }
            let read = bytes.len() - if is_early { 0 } else { rest.len() };
            self.ring.consume(read);
            if !is_early {
                break;
            }
        }
        Pause::Done
    }
}
