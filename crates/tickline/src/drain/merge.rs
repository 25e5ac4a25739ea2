//! Reads all the rings as one stream.
//!
//! What a thread says about itself is taken as it comes, which costs nothing. Entries that speak of other threads are taken in
//! order of time, so the recording never ends a task before it begins.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::fast_path::Unread;
use super::tail_sampling::TailSampler;
use super::thread::Thread;
use crate::record::entry::{Entry, Kind, Order};
use crate::record::ring::{PREFETCH_BYTES, Pool, Reader, WORD_BYTES, prefetch};

/// Two cores' counters can tie, or be read a moment out of order. An entry whose task is unknown waits this many ticks for
/// it, once.
const SLACK_TICKS: u64 = 10_000;

/// Where the entries go.
pub(super) trait Output {
    fn sampler(&mut self) -> &mut TailSampler;

    /// Takes the chunk, which is full. A new segment has to repeat what `threads` have open.
    fn write_chunk(&mut self, threads: &mut [Thread]);
}

struct Ring {
    reader: Reader,
    /// Its next entry has waited for its task already.
    has_waited: bool,
}

/// Why a ring was not read further.
enum Pause {
    /// It has nothing more for this round.
    Done,
    /// Its next entry must wait until the other rings have reached these ticks.
    Until(u64),
    /// The chunk is full, or held entries must be written first.
    Busy,
}

#[derive(Default)]
pub(super) struct Merger {
    /// Each ring with its thread, at the same index.
    rings: Vec<Ring>,
    pub(super) threads: Vec<Thread>,
    last_number: u32,
    queue: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Merger {
    fn take_new_rings(&mut self, pool: &'static Pool) {
        // Oldest first: a thread that records while it ends has a second ring.
        for reader in pool.arrivals().collect::<Vec<_>>().into_iter().rev() {
            self.last_number = self.last_number.wrapping_add(1);
            self.rings.push(Ring { reader, has_waited: false });
            self.threads.push(Thread::new(self.last_number));
        }
    }

    /// Hands `output` every entry up to the ticks `until`.
    pub(super) fn drain(&mut self, pool: &'static Pool, output: &mut impl Output, until: u64) {
        self.take_new_rings(pool);
        self.queue.extend((0..self.rings.len()).map(|index| Reverse((0, index))));
        while let Some(Reverse((_, index))) = self.queue.pop() {
            let others = self.queue.peek().map_or(u64::MAX, |next| next.0.0);
            match self.rings[index].advance(&mut self.threads[index], output.sampler(), others, until) {
                Pause::Done => {}
                Pause::Until(ticks) => self.queue.push(Reverse((ticks, index))),
                Pause::Busy => self.queue.push(Reverse((0, index))),
            }
            self.make_way(output);
        }

        for index in 0..self.threads.len() {
            while output.sampler().translator.end_stray(&mut self.threads[index]) {
                self.make_way(output);
            }
        }
        output.sampler().translator.forget_stray_ends();
        output.sampler().check_open_spans(&mut self.threads, until);
        self.make_way(output);
        self.write_closes(output, false);
        while let Some(index) = (0..self.rings.len()).rfind(|&index| self.is_over(index)) {
            output.sampler().translator.end_thread(&mut self.threads[index], until);
            self.remove(index);
            self.make_way(output);
        }
    }

    /// While there is no capture, only what outlasts one is kept of the entries.
    pub(super) fn discard(&mut self, pool: &'static Pool, until: u64) {
        self.take_new_rings(pool);
        for index in (0..self.rings.len()).rev() {
            self.rings[index].discard(&mut self.threads[index], until);
            if self.is_over(index) {
                self.remove(index);
            }
        }
    }

    fn is_over(&self, index: usize) -> bool {
        let thread = &self.threads[index];
        self.rings[index].reader.is_finished() && !thread.has_closes_pending() && !thread.is_held()
    }

    fn remove(&mut self, index: usize) {
        self.rings.remove(index);
        self.threads.remove(index);
    }

    /// Writes a full chunk, and the inside of each step that has turned out slow.
    fn make_way(&mut self, output: &mut impl Output) {
        output.sampler().hear_step_news();
        self.write_if_full(output);
        while let Some(mut replay) = output.sampler().next_replay() {
            while let Some(number) = replay.next_thread() {
                // They are in the order of their numbers, until those wrap round.
                let place = self.threads.binary_search_by_key(&number, |thread| thread.number).ok();
                let place = place.or_else(|| self.threads.iter().position(|thread| thread.number == number));
                let thread = &mut self.threads[place.expect("a thread stays while entries of it are held")];
                output.sampler().replay(&mut replay, thread);
                self.write_if_full(output);
            }
        }
    }

    fn write_if_full(&mut self, output: &mut impl Output) {
        if output.sampler().translator.chunk.is_full() {
            output.write_chunk(&mut self.threads);
        }
    }

    /// Writes the closes of `tracing` spans that an earlier round read or, with `all`, every one.
    pub(super) fn write_closes(&mut self, output: &mut impl Output, all: bool) {
        for index in 0..self.threads.len() {
            while !output.sampler().translator.write_closes(&mut self.threads[index], all) {
                output.write_chunk(&mut self.threads);
            }
        }
    }
}

impl Ring {
    /// Reads entries up to the ticks `until`, and those that are ordered by time only up to `others`.
    fn advance(&mut self, thread: &mut Thread, sampler: &mut TailSampler, others: u64, until: u64) -> Pause {
        while let Some((position, bytes)) = self.reader.unread() {
            let mut unread = Unread { bytes, position, until };
            let pause = loop {
                if unread.bytes.is_empty() {
                    break None;
                }
                match take_next(unread, thread, sampler, others, &mut self.has_waited) {
                    Ok(taken) => {
                        unread.bytes = &unread.bytes[taken..];
                        unread.position += (taken / WORD_BYTES) as u64;
                    }
                    Err(pause) => break Some(pause),
                }
            };
            let read = bytes.len() - unread.bytes.len();
            self.reader.consume(read);
            if let Some(pause) = pause {
                return pause;
            }
        }
        Pause::Done
    }

    fn discard(&mut self, thread: &mut Thread, until: u64) {
        while let Some((position, bytes)) = self.reader.unread() {
            let mut rest = bytes;
            while let Some((entry, after)) = Entry::parse(rest, position).filter(|(entry, _)| entry.ticks <= until) {
                if entry.kind == Kind::Thread {
                    thread.set_name(&entry);
                } else if entry.kind == Kind::Context {
                    thread.set_context(&entry);
                }
                rest = after;
            }
            let (read, is_all) = (bytes.len() - rest.len(), rest.is_empty());
            self.reader.consume(read);
            if !is_all {
                return;
            }
        }
    }
}

/// Takes the run or the entry that `unread` starts with, and returns its bytes.
#[inline]
fn take_next(
    unread: Unread<'_>,
    thread: &mut Thread,
    sampler: &mut TailSampler,
    others: u64,
    has_waited: &mut bool,
) -> Result<usize, Pause> {
    prefetch(unread.bytes.as_ptr().wrapping_add(PREFETCH_BYTES), false);
    let (entry, _) = Entry::parse(unread.bytes, unread.position).expect("a ring holds whole entries");
    if entry.ticks > unread.until {
        return Err(Pause::Done);
    }
    if sampler.translator.chunk.is_full() {
        return Err(Pause::Busy);
    }
    if thread.has_closes_pending() && entry.tells_time() {
        if entry.ticks > others {
            return Err(Pause::Until(entry.ticks));
        }
        sampler.translator.write_closes(thread, true);
        return Ok(0);
    }
    if matches!(entry.kind, Kind::Begin | Kind::Moment)
        && let taken @ 1.. = sampler.take_run(thread, unread, entry.small())
    {
        return Ok(taken);
    }
    if entry.kind.order() != Order::Thread {
        let turn = unread.until.min(entry.ticks + if *has_waited { SLACK_TICKS } else { 0 });
        if turn > others {
            return Err(Pause::Until(turn));
        }
        *has_waited = !*has_waited && others != u64::MAX && !sampler.knows_task_of(&entry);
        if *has_waited {
            return Err(Pause::Until(unread.until.min(entry.ticks + SLACK_TICKS)));
        }
    }
    if sampler.take(thread, &entry) { Ok(entry.bytes()) } else { Err(Pause::Busy) }
}
