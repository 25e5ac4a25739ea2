//! The names that `threading` has for threads. The table has no lock, which a `fork` could catch held.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use foldhash::HashMap;

use crate::linux::task;

const ENTRIES: usize = 1024;
const NAME_BYTES: usize = 64;

struct Entry {
    /// 0 if it has never been used, as all after it have not.
    ident: AtomicU64,
    tid: AtomicU32,
    name: [AtomicU8; NAME_BYTES],
}

impl Entry {
    fn name<'a>(&self, buffer: &'a mut [u8; NAME_BYTES]) -> &'a [u8] {
        *buffer = self.name.each_ref().map(|byte| byte.load(Relaxed));
        CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes)
    }
}

static TABLE: [Entry; ENTRIES] = [const {
    Entry { ident: AtomicU64::new(0), tid: AtomicU32::new(0), name: [const { AtomicU8::new(0) }; NAME_BYTES] }
}; ENTRIES];

/// Rises after each change, so whoever has read half of one reads again. Its Release pairs with the Acquire in `version`.
static VERSION: AtomicU64 = AtomicU64::new(0);

/// Names the thread with this `pthread_t` and system id. The caller must have the GIL.
pub fn name_python_thread(ident: u64, tid: u32, name: &str) {
    let is_free = |entry: &&Entry| [0, ident].contains(&entry.ident.load(Relaxed)) || entry.tid.load(Relaxed) == tid;
    let has_ended = |entry: &&Entry| task::cpu_ns(entry.tid.load(Relaxed)).is_none();
    let Some(entry) = TABLE.iter().find(is_free).or_else(|| TABLE.iter().find(has_ended)) else { return };
    let name = name[..name.floor_char_boundary(NAME_BYTES)].bytes().chain(std::iter::repeat(0));
    for (place, byte) in entry.name.iter().zip(name) {
        place.store(byte, Relaxed);
    }
    entry.tid.store(tid, Relaxed);
    entry.ident.store(ident, Relaxed);
    VERSION.fetch_add(1, Release);
}

pub(super) fn version() -> u64 {
    VERSION.load(Acquire)
}

/// The name of the calling thread, whose system id is `tid`, if Python has one for it. It does not allocate.
pub fn python_thread_name(tid: u32, buffer: &mut [u8; NAME_BYTES]) -> Option<&[u8]> {
    // SAFETY: the call has no condition.
    let ident = unsafe { libc::pthread_self() } as u64;
    let entry = used().iter().find(|entry| entry.ident.load(Relaxed) == ident && entry.tid.load(Relaxed) == tid)?;
    Some(entry.name(buffer))
}

/// By `pthread_t`, each thread's system id and name.
pub(super) fn all() -> HashMap<u64, (u32, Arc<str>)> {
    let read = |entry: &Entry| {
        let name = String::from_utf8_lossy(entry.name(&mut [0; NAME_BYTES])).into();
        (entry.ident.load(Relaxed), (entry.tid.load(Relaxed), name))
    };
    // The first entry for a thread is the one that is kept up to date.
    used().iter().rev().map(read).collect()
}

fn used() -> &'static [Entry] {
    &TABLE[..TABLE.iter().take_while(|entry| entry.ident.load(Relaxed) != 0).count()]
}
