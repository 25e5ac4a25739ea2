//! The thread that samples stacks. It is not the drain, which a slow disk can hold up.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use tickline_format::ThreadStack;

use crate::control::settings::{Settings, Stacks};
use crate::sys::log::log;
use crate::sys::stacks::{CAN_SAMPLE, Sampler, StackCopy, Watched};
use crate::sys::{clock, descriptors, fork, host, thread};

/// The sampler's caches may take this part of the memory budget.
const MEMORY_SHARE: u64 = 12;
/// Further rounds are dropped while the drain is behind.
const WAITING_ROUNDS: usize = 512;
const WAITING_REQUESTS: usize = 16;
/// How long the drain waits for the stacks of all threads.
const DUMP_PATIENCE: Duration = Duration::from_millis(500);

/// What the sampler is to do.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Plan {
    stacks: Stacks,
    period: Duration,
    watched: Vec<Watched>,
}

impl Plan {
    pub(super) fn new(settings: &Settings, watched: Vec<Watched>) -> Self {
        if !settings.recording || settings.stacks == Stacks::Off {
            return Self::default();
        }
        Self { stacks: settings.stacks, period: settings.stacks_period, watched }
    }
}

/// One sample of each thread.
pub(super) struct Round {
    pub(super) number: u64,
    pub(super) ticks: u64,
    pub(super) active: Vec<Arc<ThreadStack>>,
    pub(super) idle: Vec<Arc<ThreadStack>>,
    /// What it takes without `idle`. A stack that the round before had too is not counted again.
    pub(super) bytes: usize,
}

enum Request {
    Follow(Plan),
    Dump(Option<Box<StackCopy>>, Sender<Vec<Arc<ThreadStack>>>),
}

struct Running {
    requests: Sender<Request>,
    rounds: Receiver<Round>,
    /// Set once it has started. Waiting on a channel spins first, which would cost more than sampling does.
    thread: Arc<once_cell::sync::OnceCell<std::thread::Thread>>,
}

/// It starts when it is first needed, and outlasts captures.
#[derive(Default)]
pub(in crate::drain) struct SamplerThread(OnceCell<Option<Running>>);

impl SamplerThread {
    /// Returns `false` if it has to be told again.
    pub(super) fn follow(&self, settings: &Settings, plan: &Plan) -> bool {
        self.start(settings).is_none_or(|running| running.send(Request::Follow(plan.clone())))
    }

    /// For when a capture ends.
    pub(super) fn rest(&self) {
        if let Some(Some(running)) = self.0.get() {
            running.send(Request::Follow(Plan::default()));
            running.rounds.try_iter().for_each(drop);
        }
    }

    pub(super) fn next_round(&self) -> Option<Round> {
        self.0.get()?.as_ref()?.rounds.try_recv().ok()
    }

    /// The stacks of all the program's threads, or why there are none.
    pub(in crate::drain) fn dump(
        &self,
        settings: &Settings,
        copy: Option<Box<StackCopy>>,
    ) -> Result<Vec<Arc<ThreadStack>>, &'static str> {
        if settings.stacks == Stacks::Off {
            return Err("it has TICKLINE_STACKS=off");
        }
        let (tell, stacks) = crossbeam_channel::bounded(1);
        self.start(settings).ok_or("it cannot read stacks")?.send(Request::Dump(copy, tell));
        stacks.recv_timeout(DUMP_PATIENCE).map_err(|_| "it could not read its stacks")
    }

    fn start(&self, settings: &Settings) -> Option<&Running> {
        let start = || {
            let (requests, inbox) = crossbeam_channel::bounded(WAITING_REQUESTS);
            let (outbox, rounds) = crossbeam_channel::bounded(WAITING_ROUNDS);
            let running = Running { requests, rounds, thread: Arc::default() };
            let (handle, bytes) = (Arc::clone(&running.thread), (settings.max_memory / MEMORY_SHARE) as usize);
            let work = move || {
                let _ = handle.set(std::thread::current());
                // Pairs with the fence in `send`: either that sees the handle, or this thread sees the request.
                std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
                match while_forks_are_safe(|| Sampler::new(bytes, descriptors::has_own_table(), |line| log(line))) {
                    Ok(sampler) => run(sampler, &inbox, &outbox),
                    Err(error) => {
                        log(format_args!("stacks are unavailable: cannot read the process's memory ({error})"))
                    }
                }
            };
            let started = thread::spawn(c"tickline-stacks", work);
            started
                .inspect_err(|error| log(format_args!("cannot start a thread for stacks: {error}")))
                .ok()
                .map(|_| running)
        };
        self.0.get_or_init(|| CAN_SAMPLE.then(start).flatten()).as_ref()
    }
}

impl Running {
    fn send(&self, request: Request) -> bool {
        let is_full = self.requests.try_send(request).is_err_and(|error| error.is_full());
        // Pairs with the fence at the thread's start, in `SamplerThread::start`.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
        !is_full
    }
}

/// Where the descriptors are shared with the host, a child must not inherit the one that reads its parent's memory.
fn while_forks_are_safe<T>(work: impl FnOnce() -> T) -> T {
    if descriptors::has_own_table() { work() } else { fork::hold_off(work) }
}

fn run(mut sampler: Sampler, inbox: &Receiver<Request>, outbox: &Sender<Round>) {
    let (mut plan, mut due, mut number, mut random) = (Plan::default(), Instant::now(), 0, host::random());
    loop {
        for request in inbox.try_iter() {
            match request {
                Request::Follow(next) => {
                    if (next.stacks, next.period) != (plan.stacks, plan.period) {
                        // At twice the rate, so that a running thread's last copy is fresh.
                        let period = (next.stacks >= Stacks::All).then_some(next.period / 2);
                        while_forks_are_safe(|| sampler.use_timers(period, next.stacks == Stacks::Force));
                        due = Instant::now();
                    }
                    sampler.watch(next.watched.clone());
                    plan = next;
                }
                Request::Dump(copy, tell) => {
                    let is_own = |name: &str| thread::OWN_NAMES.contains(&name);
                    let _ = tell.send(while_forks_are_safe(|| sampler.dump(copy.as_deref(), is_own)));
                }
            }
        }
        if plan.stacks == Stacks::Off {
            std::thread::park();
            continue;
        }
        let now = Instant::now();
        if now >= due {
            number += 1;
            let _ = outbox.try_send(while_forks_are_safe(|| sample(&mut sampler, number)));
            // A fixed period could fall in with that of the steps, and always find them at one place.
            random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            let pause = plan.period.mul_f64(0.9 + 0.2 * (random >> 40) as f64 / f64::from(1 << 24));
            due = (due + pause).max(now + pause / 2);
        }
        std::thread::park_timeout(due.saturating_duration_since(Instant::now()));
    }
}

fn sample(sampler: &mut Sampler, number: u64) -> Round {
    let mut round =
        Round { number, ticks: clock::ticks(), active: Vec::new(), idle: Vec::new(), bytes: size_of::<Round>() };
    sampler.sample(|stack, is_idle| {
        if is_idle {
            round.idle.push(Arc::clone(stack));
            return;
        }
        let is_new = Arc::strong_count(stack) == 1;
        round.bytes += 2 * size_of_val(stack)
            + if is_new { size_of::<ThreadStack>() + 2 * size_of_val(&stack.frames[..]) } else { 0 };
        round.active.push(Arc::clone(stack));
    });
    round
}
