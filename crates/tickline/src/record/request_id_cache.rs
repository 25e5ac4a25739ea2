//! Entries carry a request's key, and its id only once in a while. This remembers for which keys that was done.
//!
//! Forgetting one costs only a second copy of the id, and the drain puts the entries in order, so Relaxed is enough.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tickline_format::RequestKey;

const SLOT_BITS: u32 = 14;

static NAMED: [AtomicU64; 1 << SLOT_BITS] = [const { AtomicU64::new(0) }; 1 << SLOT_BITS];

#[inline]
fn slot(key: RequestKey) -> &'static AtomicU64 {
    &NAMED[(key.0 >> (64 - SLOT_BITS)) as usize]
}

#[inline]
pub(crate) fn is_known(key: RequestKey) -> bool {
    slot(key).load(Relaxed) == key.0
}

pub(crate) fn remember(key: RequestKey) {
    slot(key).store(key.0, Relaxed);
}

/// For each new capture and segment, which must read alone.
pub(crate) fn forget_all() {
    for slot in NAMED.iter().filter(|slot| slot.load(Relaxed) != 0) {
        slot.store(0, Relaxed);
    }
}
