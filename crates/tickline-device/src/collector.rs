//! The thread that reads a device's events once they are done, and ties its clock to the host's.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::Thread;
use std::time::{Duration, Instant};

use tickline::__private::device as record;

use crate::table::Table;
use crate::timed::POOL;
use crate::{ClockPair, Launch, Refusal, TimedDevice};

const PERIOD: Duration = Duration::from_millis(25);
/// While it is taking in so much that a period would use up the pool.
const BUSY_PERIOD: Duration = Duration::from_millis(1);
/// Finished spans wait for a new reading of the clock once the last is so old.
const MAX_READING_AGE: Duration = Duration::from_secs(4);
/// The longest that a flush or an exit waits for the collectors.
const PATIENCE: Duration = Duration::from_millis(200);

/// By address.
static DEVICES: Table<usize, &'static TimedDevice, 256> = Table::new();

#[derive(Default)]
pub(crate) struct Signals {
    thread: OnceLock<Thread>,
    /// How many rounds have been asked for, and how many of those are over.
    asked: AtomicU64,
    answered: AtomicU64,
    /// The driver is about to be taken down. `asked` orders it.
    is_exiting: AtomicBool,
}

pub(crate) fn start(device: &'static TimedDevice) {
    /// It is given after the driver was set up, so it runs before the driver's own.
    extern "C" fn before_exit() {
        DEVICES.values().for_each(|device| device.signals.is_exiting.store(true, Relaxed));
        collect();
    }

    DEVICES.get_or_add(std::ptr::from_ref(device).addr(), || device);
    record::before_each_flush(&(collect as fn()));
    record::at_exit(before_exit);
    if let Err(error) = record::spawn(c"tickline-device", move || run(device)) {
        device.signals.answered.store(u64::MAX, Relaxed);
        record::log(format_args!("cannot start a thread, so no device time is recorded: {error}"));
    }
}

/// Waits until each collector has begun and ended a round.
fn collect() {
    let deadline = Instant::now() + PATIENCE;
    for signals in DEVICES.values().filter(|it| it.process.load(Relaxed) == record::process()).map(|it| &it.signals) {
        // Release pairs with the Acquire in `run`: the round sees the spans that have ended.
        let round = signals.asked.fetch_add(1, Release) + 1;
        // Acquire pairs with the Release in `run`: the round's records are in its ring.
        while signals.answered.load(Acquire) < round && Instant::now() < deadline {
            if let Some(thread) = signals.thread.get() {
                thread.unpark();
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

fn run(device: &'static TimedDevice) {
    let signals = &device.signals;
    signals.thread.get_or_init(std::thread::current);
    // The first reading is slow, as the driver sets things up for it.
    let best =
        [device.timer.read_clock(), device.timer.read_clock()].into_iter().flatten().min_by_key(ClockPair::width);
    if let Some(pair) = best {
        device.device.clock(pair);
    }
    let (mut waiting, mut read_at) = (Vec::new(), best.map(|_| Instant::now()));
    loop {
        // This Acquire and the Release below pair with their opposites in `collect`.
        let (asked, is_last) = (signals.asked.load(Acquire), signals.is_exiting.load(Relaxed));
        let count = round(device, &mut waiting, &mut read_at);
        signals.answered.store(if is_last { u64::MAX } else { asked }, Release);
        if is_last {
            return;
        }
        std::thread::park_timeout(if count > POOL / 64 { BUSY_PERIOD } else { PERIOD });
    }
}

/// Returns how many spans it resolved. `read_at` is when the clock was last read.
fn round(device: &TimedDevice, waiting: &mut Vec<(Launch, [usize; 2])>, read_at: &mut Option<Instant>) -> usize {
    if device.spare.len() == device.made.load(Relaxed) {
        return 0;
    }
    waiting.extend(std::iter::from_fn(|| device.ended.pop()));
    let mut done = Vec::new();
    waiting.retain(|&(launch, events)| match device.timer.is_done(events[1]) {
        Ok(false) => true,
        Ok(true) => {
            done.push((launch, events));
            false
        }
        Err(refusal) => {
            device.give_up(launch, events, refusal);
            false
        }
    });
    // Also while nothing is done, so that a long span has readings near both its ends.
    if let Some(pair) = device.timer.read_clock() {
        device.device.clock(pair);
        *read_at = Some(Instant::now());
    } else if read_at.is_none_or(|at| at.elapsed() > MAX_READING_AGE) {
        waiting.append(&mut done);
    }
    let count = done.len();
    for (launch, mut events) in done {
        match device.timer.interval(&mut events) {
            Some(time) => {
                record::ran(launch.0, Some((time.start, time.end)));
                let _ = device.spare.push(events);
            }
            None => device.give_up(launch, events, Refusal::Failed),
        }
    }
    count
}
