//! How much a walk of one capture may hold. Every cap has a ceiling, and shrinks with the number of bytes that it is given.
//!
//! Caches have fixed shares. Open spans and requests share the rest, and `process/memory.rs` counts them as they come.

/// The decoder's buffers. A chunk ends with the record that takes it past 128 KiB.
pub(crate) const CHUNK_BYTES: usize = 168 << 10;
/// What a walk with the Chrome writer holds however little it reads.
const BASE_BYTES: usize = 12 << 10;

/// The most requests that are followed at once in a process.
pub(crate) const MAX_REQUESTS: usize = 2_000_000;

// What one item of each cap takes at most, with the slack of its table.
const REQUEST_BYTES: usize = 800;
const REMEMBERED_REQUEST_BYTES: usize = 900;
const TRANSFER_BYTES: usize = 600;
const LAUNCH_RESULT_BYTES: usize = 320;
const RETIRED_THREAD_BYTES: usize = 512;
const EDGE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// `None` if only the ceilings hold.
    pub(crate) bytes: Option<usize>,
    /// Past this many at once, those that have been silent longest are cut off.
    pub(crate) requests: usize,
    /// How many ids, and requests that have ended, are remembered at least.
    pub(crate) remembered_requests: usize,
    /// How many arrows may wait for their requests to end.
    pub(crate) arrows: usize,
    /// The most that one span keeps of its list of members.
    pub(crate) member_bytes: usize,
    /// For the members of the latest batches, which the next ones are compared with.
    pub(crate) last_batch_bytes: usize,
    /// For the names of the counters that sinks keep a value of.
    pub(crate) counter_bytes: usize,
    /// How many ends of messages wait for their other end at least.
    pub(crate) transfers: usize,
    /// How many results of launches are read ahead. 0 if there is no room for a second reader.
    pub(crate) launch_results: usize,
    /// How many begins and ends of other copies of the library are read ahead.
    pub(crate) edges: usize,
    /// How many threads keep their tracks after they have ended.
    pub(crate) retired_threads: usize,
    /// For drawing the samples of stacks.
    pub(crate) stack_bytes: usize,
    /// The most that the Chrome writer gathers before it writes.
    pub(crate) buffer_bytes: usize,
}

/// Small enough to stay in the cache until the kernel has copied it.
pub(crate) const MAX_BUFFER_BYTES: usize = 256 << 10;

impl Limits {
    pub(crate) fn new(bytes: Option<usize>) -> Self {
        let spare = bytes.unwrap_or(usize::MAX).saturating_sub(CHUNK_BYTES + BASE_BYTES);
        let has_room_for_lookahead = spare / 4 > CHUNK_BYTES;
        Self {
            bytes,
            requests: (spare / 4 / REQUEST_BYTES).clamp(4, MAX_REQUESTS),
            remembered_requests: (spare / 32 / REMEMBERED_REQUEST_BYTES).clamp(3, 16_384),
            arrows: (spare / 1024).min(MAX_REQUESTS),
            member_bytes: (spare / 128).min(1 << 20),
            last_batch_bytes: (spare / 32).min(16 << 20),
            counter_bytes: spare / 16,
            transfers: (spare / 32 / TRANSFER_BYTES).clamp(1, 200_000),
            launch_results: if has_room_for_lookahead { (spare / 8 / LAUNCH_RESULT_BYTES).min(400_000) } else { 0 },
            edges: (spare / 8 / EDGE_BYTES).min(200_000),
            retired_threads: (spare / 32 / RETIRED_THREAD_BYTES).min(4096),
            stack_bytes: (spare / 4).min(256 << 20),
            buffer_bytes: (spare / 64).clamp(512, MAX_BUFFER_BYTES),
        }
    }

    /// What is set aside from the start, for a capture with so many other copies of the library in its process.
    pub(crate) fn reserved_bytes(&self, has_transfers: bool, other_copies: usize) -> usize {
        let transfers = if has_transfers { self.transfers * TRANSFER_BYTES } else { 0 };
        let copies = if other_copies > 0 { other_copies * CHUNK_BYTES + 2 * self.edges * EDGE_BYTES } else { 0 };
        let remembered = self.remembered_requests * REMEMBERED_REQUEST_BYTES;
        // The last event may make the writer's buffer double.
        CHUNK_BYTES + BASE_BYTES + 2 * self.buffer_bytes + remembered + transfers + copies
    }

    /// What is set aside from the first launch on.
    pub(crate) fn launch_bytes(&self) -> usize {
        if self.launch_results == 0 { 0 } else { CHUNK_BYTES + self.launch_results * LAUNCH_RESULT_BYTES }
    }
}

/// What the allocator takes for a block of this size.
pub(crate) const fn block_bytes(size: usize) -> usize {
    match size {
        0 => 0,
        1..=24 => 32,
        _ => (size + 8).next_multiple_of(16),
    }
}

/// The most that an entry of a hash map takes, which is while the map moves to a larger table.
pub(crate) const fn map_entry_bytes<K, V>() -> usize {
    7 * (size_of::<(K, V)>() + 1)
}
