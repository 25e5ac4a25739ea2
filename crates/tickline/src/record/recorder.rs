//! What the serving threads of a process share with each other and with its drain.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::thread::Thread;
use std::{io, ptr};

use once_cell::sync::OnceCell;
use tickline_format::{Loss, LossCause};

use super::ring::{BLOCK_BYTES, Pool};
use super::step_rules::StepRules;
use crate::sys::thread::ExitHook;
use crate::sys::{clock, memory};

/// Those that a serving thread can meet.
const CAUSES: [LossCause; 4] =
    [LossCause::RingsFull, LossCause::DeviceBehind, LossCause::DeviceCapturing, LossCause::DeviceFailed];

static CURRENT: AtomicPtr<Recorder> = AtomicPtr::new(ptr::null_mut());

pub(crate) struct Recorder {
    pub(crate) steps: StepRules,
    /// That of a transfer. It starts at random.
    pub(crate) last_token: AtomicU64,
    /// Set when recording first starts. The span path only ever calls `get`, which does not wait.
    rings: OnceCell<Rings>,
    drain: OnceCell<Thread>,
    /// An inherited guard must not share its id with a span of this process.
    first_position: u64,
    /// Where a forked child counts the events that it has no file for. It is only a count, and orders nothing.
    pub(crate) parents_losses: Option<&'static AtomicU64>,
}

/// The memory budget, and what it has cost.
pub(crate) struct Rings {
    pub(crate) pool: Pool,
    pub(crate) thread_exit: ExitHook,
    /// The part of the budget that open spans may take.
    pub(crate) open_span_bytes: usize,
    /// The part that is left for buffers and for writing a trace.
    pub(crate) spare_bytes: usize,
    /// The other end of `Recorder::parents_losses`.
    pub(crate) childrens_losses: Option<&'static AtomicU64>,
    losses: [Losses; CAUSES.len()],
}

impl Recorder {
    pub(crate) fn new(parent: Option<&Self>, first_token: u64) -> Self {
        let parents_rings = parent.and_then(Self::rings);
        let inherited_position = parent.map_or(0, |parent| parent.first_position);
        Self {
            steps: StepRules::default(),
            last_token: AtomicU64::new(first_token),
            rings: OnceCell::new(),
            drain: OnceCell::new(),
            first_position: parents_rings.map_or(inherited_position, |rings| rings.pool.unused_position()),
            parents_losses: parents_rings.and_then(|rings| rings.childrens_losses),
        }
    }

    #[inline]
    pub(crate) fn current() -> Option<&'static Self> {
        // SAFETY: `set_current` stores only null or what is static. Acquire pairs with its Release.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    pub(crate) fn set_current(recorder: Option<&'static Self>) {
        CURRENT.store(recorder.map_or(ptr::null_mut(), |recorder| ptr::from_ref(recorder).cast_mut()), Release);
    }

    #[inline]
    pub(crate) fn rings(&self) -> Option<&Rings> {
        self.rings.get()
    }

    /// The rings get five eighths of the budget, and open spans three sixteenths. An eighth is for stacks.
    pub(crate) fn reserve(&self, budget: usize, on_thread_exit: extern "C" fn(*mut c_void)) -> io::Result<()> {
        let _ = self.rings.set(Rings {
            pool: Pool::new((budget / 8 * 5 / BLOCK_BYTES) as u32, self.first_position)?,
            thread_exit: ExitHook::new(on_thread_exit)?,
            open_span_bytes: budget / 16 * 3,
            spare_bytes: budget / 16,
            childrens_losses: memory::shared_counter(),
            losses: Default::default(),
        });
        Ok(())
    }

    pub(crate) fn set_drain(&self, drain: Thread) {
        let _ = self.drain.set(drain);
    }

    pub(crate) fn wake_drain(&self) {
        if let Some(drain) = self.drain.get() {
            drain.unpark();
        }
    }
}

impl Rings {
    /// Counts a whole event, or else a detail of a span.
    pub(crate) fn lose(&self, cause: LossCause, is_event: bool) {
        let Some((_, losses)) = CAUSES.iter().zip(&self.losses).find(|&(&known, _)| known == cause) else { return };
        if losses.since.load(Relaxed) == 0 {
            losses.since.store(clock::ticks(), Relaxed);
        }
        if is_event { &losses.events } else { &losses.details }.fetch_add(1, Relaxed);
    }

    /// What was lost since the last call. A drain that is behind leaves losses from after `now` to a later round, which may
    /// belong to another capture.
    pub(crate) fn take_losses(&self, now: u64) -> Vec<Loss> {
        let take = |(cause, losses): (LossCause, &Losses)| {
            if losses.since.load(Relaxed) > now {
                return None;
            }
            let (events, details) = (losses.events.swap(0, Relaxed), losses.details.swap(0, Relaxed));
            let since = Some(losses.since.swap(0, Relaxed)).filter(|&since| since != 0).unwrap_or(now);
            (events + details > 0).then_some(Loss { cause, events, details, since })
        };
        CAUSES.into_iter().zip(&self.losses).filter_map(take).collect()
    }
}

/// The counts stand alone, so they are all Relaxed.
#[derive(Default)]
struct Losses {
    events: AtomicU64,
    details: AtomicU64,
    since: AtomicU64,
}
