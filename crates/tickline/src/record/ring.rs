//! Per-thread rings: chains of blocks from one pool, each with one writer and one reader, and no lock.
//!
//! ```text
//! pool.free -> [block] -> [block]           reader                      writer
//!                 ^                           v                           v
//!                 +---- when read ---- [ read | unread ] -> [ unread | free | tail ] <- from the pool when full
//! ```
//!
//! A ring is one block while its reader keeps up, and grows while it does not. The pool is the budget. Every word that
//! is ever written has a position that no other word of the process has, which is how an end names its begin.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, ptr, slice};

use super::sync::{AtomicU32, AtomicU64, BLOCK_WORDS, Mapping, RaceCheck, TAIL_WORDS};

pub(crate) const WORD_BYTES: usize = 8;
pub(crate) const BLOCK_BYTES: usize = BLOCK_WORDS as usize * WORD_BYTES;

/// In place of a block's index.
const NONE: u32 = u32::MAX;
/// In place of a next block: the writer is gone.
const CLOSED: u32 = u32::MAX - 1;

pub(crate) const PREFETCH_BYTES: usize = 768;

/// A block's lines were last used by another core, and fetching one from there can take longer than several spans.
#[inline]
pub(crate) fn prefetch(address: *const u8, to_write: bool) {
    // SAFETY: a prefetch changes nothing, and does not fault on any address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        match to_write {
            true => std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)),
            false => std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags)),
        }
    }
    let _ = (address, to_write);
}

/// Opening records are refused first, so that what was opened has room to close.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Open,
    Close,
}

/// On a cache line of its own, as its writer stores to it for every record.
#[repr(align(64))]
struct Block {
    /// The position of the block's first word.
    first: AtomicU64,
    /// The position after its last whole record.
    published: AtomicU64,
    /// The next block of its ring.
    next: AtomicU32,
    /// The block under it in `Pool::free` or `Pool::arrivals`.
    under: AtomicU32,
    races: RaceCheck,
}

pub(crate) struct Pool {
    memory: Mapping,
    blocks: Box<[Block]>,
    /// A stack. The high half counts pops, so that a stale pop fails even if the same block is on top again.
    free: AtomicU64,
    /// A stack of the first blocks of rings that have no reader yet.
    arrivals: AtomicU64,
    /// Both count blocks, from the same start. They are statistics and positions, and order no memory.
    taken: AtomicU64,
    returned: AtomicU64,
}

impl Pool {
    /// The memory is only reserved: the system backs a block when it is first written. Positions start after `after`.
    pub(crate) fn new(count: u32, after: u64) -> io::Result<Self> {
        let block = |index| Block {
            first: AtomicU64::new(0),
            published: AtomicU64::new(0),
            next: AtomicU32::new(NONE),
            under: AtomicU32::new(if index + 1 < count { index + 1 } else { NONE }),
            races: RaceCheck::new(),
        };
        let start = after / BLOCK_WORDS + 1;
        Ok(Self {
            memory: Mapping::new(count as usize * BLOCK_BYTES)?,
            blocks: (0..count).map(block).collect(),
            free: AtomicU64::new(0),
            arrivals: AtomicU64::new(NONE.into()),
            taken: AtomicU64::new(start),
            returned: AtomicU64::new(start),
        })
    }

    /// No word has this position or a later one yet.
    pub(crate) fn unused_position(&self) -> u64 {
        self.taken.load(Relaxed) * BLOCK_WORDS
    }

    /// Readers for the rings that were begun since the last call, newest first.
    pub(crate) fn arrivals(&'static self) -> impl Iterator<Item = Reader> {
        // Acquire pairs with the Release in `push`: the blocks are set up.
        let mut index = self.arrivals.swap(NONE.into(), Acquire) as u32;
        std::iter::from_fn(move || {
            let block = self.blocks.get(index as usize)?;
            let reader = Reader { pool: self, block: index, at: block.first.load(Relaxed) };
            index = block.under.load(Relaxed);
            Some(reader)
        })
    }

    /// Takes half of the free blocks out of use and gives their memory back, so that something else can use that much.
    pub(crate) fn lend(&self) -> Loan<'_> {
        let in_use = self.taken.load(Relaxed).saturating_sub(self.returned.load(Relaxed));
        let wanted = (self.blocks.len() as u64).saturating_sub(in_use) / 2;
        let blocks: Vec<u32> = (0..wanted).map_while(|_| self.pop()).collect();
        self.taken.fetch_add(blocks.len() as u64, Relaxed);
        // A block that no ring has had has no memory yet.
        for &index in blocks.iter().filter(|&&index| self.blocks[index as usize].first.load(Relaxed) != 0) {
            let start = index as usize * BLOCK_BYTES;
            // SAFETY: the block lies in the mapping, and belongs to no ring.
            unsafe { self.memory.release(start..start + BLOCK_BYTES) };
        }
        Loan { pool: self, blocks }
    }

    /// Whether only the sixteenth of the pool that is kept for closing records is left.
    fn is_low(&self) -> bool {
        let count = self.blocks.len() as u64;
        self.taken.load(Relaxed).saturating_sub(self.returned.load(Relaxed)) >= count - count / 16
    }

    fn pop(&self) -> Option<u32> {
        // Acquire pairs with the Release in `push`: `under` is set, and the block's last reader is done with it.
        let top = self.free.try_update(Acquire, Acquire, |top| {
            let under = self.blocks.get(top as u32 as usize)?.under.load(Relaxed);
            Some((top >> 32).wrapping_add(1) << 32 | u64::from(under))
        });
        top.ok().map(|top| top as u32)
    }

    fn push(&self, stack: &AtomicU64, index: u32) {
        // Release pairs with the Acquire in `pop` or in `arrivals`.
        let _ = stack.try_update(Release, Relaxed, |top| {
            self.blocks[index as usize].under.store(top as u32, Relaxed);
            Some(top >> 32 << 32 | u64::from(index))
        });
    }

    /// The address that position 0 would have if the block reached back so far.
    fn base(&self, index: u32, first: u64) -> *mut u8 {
        let start = self.memory.start().wrapping_add(index as usize * BLOCK_BYTES);
        start.wrapping_sub((first as usize).wrapping_mul(WORD_BYTES))
    }
}

/// Blocks that go back to their pool when this is dropped.
pub(crate) struct Loan<'a> {
    pool: &'a Pool,
    blocks: Vec<u32>,
}

impl Loan<'_> {
    pub(crate) fn bytes(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        for &index in self.blocks.iter().rev() {
            self.pool.push(&self.pool.free, index);
        }
        self.pool.returned.fetch_add(self.blocks.len() as u64, Relaxed);
    }
}

/// What happened when a ring took a block.
pub(crate) struct Growth {
    /// The ring did not exist before.
    pub(crate) is_new: bool,
    /// Enough blocks were taken that the reader should not sleep on.
    pub(crate) wake_reader: bool,
}

/// The writing end. It starts with no block, and needs no destructor, so it can live in a constant thread-local.
pub(crate) struct Writer {
    at: Cell<u64>,
    /// By `Need`, the position that a record may reach. Both are 0 without a block.
    limits: [Cell<u64>; 2],
    base: Cell<*mut u8>,
    block: Cell<Option<&'static Block>>,
}

impl Writer {
    pub(crate) const fn new() -> Self {
        let limits = [Cell::new(0), Cell::new(0)];
        Self { at: Cell::new(0), limits, base: Cell::new(ptr::null_mut()), block: Cell::new(None) }
    }

    #[inline]
    pub(crate) fn has_room(&self, need: Need, bytes: usize) -> bool {
        self.at.get() + bytes.div_ceil(WORD_BYTES).max(1) as u64 <= self.limits[need as usize].get()
    }

    /// Lets `fill` write up to `room` bytes, publishes as many as it returns, and gives their position, which is never 0.
    ///
    /// # Safety
    ///
    /// `has_room` has just said yes to `room`. `fill` does not use this writer, and returns at most `room`.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, room: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> u64 {
        let at = self.at.get();
        // SAFETY: there is room only while there is a block.
        let block = unsafe { self.block.get().unwrap_unchecked() };
        let start = self.base.get().wrapping_add((at as usize).wrapping_mul(WORD_BYTES));
        // SAFETY: the bytes are inside the block and initialised. They are past `published`, where the reader does not
        // look, and nothing else writes while `fill` runs.
        let length = fill(unsafe { slice::from_raw_parts_mut(start, room) });
        prefetch(start.wrapping_add(PREFETCH_BYTES), true);
        let end = at + length.div_ceil(WORD_BYTES) as u64;
        block.races.writing(at..end);
        self.at.set(end);
        // Release pairs with the Acquire in `Reader::unread`: it sees the whole record.
        block.published.store(end, Release);
        at
    }

    /// Moves on to a fresh block, unless the pool has none for this need.
    pub(crate) fn grow(&self, pool: &'static Pool, need: Need) -> Option<Growth> {
        let is_low = pool.is_low();
        if is_low && need == Need::Open {
            return None;
        }
        let index = pool.pop()?;
        let serial = pool.taken.fetch_add(1, Relaxed);
        let first = serial * BLOCK_WORDS;
        let block = &pool.blocks[index as usize];
        // The Release that links the block, below, publishes these.
        block.first.store(first, Relaxed);
        block.published.store(first, Relaxed);
        block.next.store(NONE, Relaxed);

        let start = pool.memory.start().wrapping_add(index as usize * BLOCK_BYTES);
        for offset in (0..PREFETCH_BYTES).step_by(64) {
            prefetch(start.wrapping_add(offset), true);
        }
        self.at.set(first);
        self.base.set(pool.base(index, first));
        self.limits[Need::Open as usize].set(if is_low { 0 } else { first + BLOCK_WORDS - TAIL_WORDS });
        self.limits[Need::Close as usize].set(first + BLOCK_WORDS);
        let previous = self.block.replace(Some(block));
        match previous {
            // Release pairs with the Acquire of `next` in `Reader::unread`.
            Some(previous) => previous.next.store(index, Release),
            None => pool.push(&pool.arrivals, index),
        }
        let wake_every = (pool.blocks.len() as u64 / 8).clamp(1, 64);
        Some(Growth { is_new: previous.is_none(), wake_reader: serial.is_multiple_of(wake_every) })
    }

    /// Ends the ring. A later `grow` begins another.
    pub(crate) fn close(&self) {
        if let Some(block) = self.block.get() {
            // Release pairs with the Acquire of `next` in `Reader::unread`.
            block.next.store(CLOSED, Release);
        }
        self.abandon();
    }

    /// Forgets the ring without touching it.
    pub(crate) fn abandon(&self) {
        self.block.set(None);
        for limit in &self.limits {
            limit.set(0);
        }
    }
}

/// The reading end.
pub(crate) struct Reader {
    pool: &'static Pool,
    block: u32,
    at: u64,
}

impl Reader {
    /// The position and bytes of some whole records, or `None` if there are none for now. Blocks that are read to their
    /// end go back to the pool.
    pub(crate) fn unread(&mut self) -> Option<(u64, &[u8])> {
        loop {
            let block = self.pool.blocks.get(self.block as usize)?;
            // `next` comes first: once it is set, `published` is final. Each Acquire pairs with the writer's Release.
            let next = block.next.load(Acquire);
            let published = block.published.load(Acquire);
            if self.at < published {
                block.races.reading(self.at..published);
                let base = self.pool.base(self.block, block.first.load(Relaxed));
                let start = base.wrapping_add((self.at as usize).wrapping_mul(WORD_BYTES));
                // SAFETY: the writer has published these bytes of the block and never comes back to them. The block
                // goes to another writer only in a later call, when this borrow has ended.
                let bytes = unsafe { slice::from_raw_parts(start, (published - self.at) as usize * WORD_BYTES) };
                return Some((self.at, bytes));
            }
            if next == NONE {
                return None;
            }
            self.pool.push(&self.pool.free, self.block);
            self.pool.returned.fetch_add(1, Relaxed);
            self.block = next;
            self.at = self.pool.blocks.get(next as usize)?.first.load(Relaxed);
        }
    }

    /// Marks the first `bytes` of what `unread` gave as read.
    pub(crate) fn consume(&mut self, bytes: usize) {
        self.at += bytes.div_ceil(WORD_BYTES) as u64;
    }

    /// Whether the writer is gone and all that it wrote was read.
    pub(crate) fn is_finished(&self) -> bool {
        self.block == CLOSED
    }
}
