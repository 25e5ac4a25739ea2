//! The shipped ring under loom, with blocks of a few words so that every interleaving is within reach.

#[allow(dead_code)]
#[path = "../src/record/ring.rs"]
mod ring;

mod sync {
    use std::ops::Range;

    use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64};

    pub(crate) const BLOCK_WORDS: u64 = 3;
    pub(crate) const TAIL_WORDS: u64 = 1;

    pub(crate) struct Mapping(Box<[std::sync::atomic::AtomicU8]>);

    impl Mapping {
        pub(crate) fn new(bytes: usize) -> std::io::Result<Self> {
            Ok(Self((0..bytes).map(|_| 0.into()).collect()))
        }

        pub(crate) fn start(&self) -> *mut u8 {
            self.0.as_ptr().cast_mut().cast()
        }

        pub(crate) unsafe fn release(&self, bytes: Range<usize>) {
            self.0[bytes].iter().for_each(|byte| byte.store(0, std::sync::atomic::Ordering::Relaxed));
        }
    }

    pub(crate) struct RaceCheck([UnsafeCell<()>; BLOCK_WORDS as usize]);

    // SAFETY: the cells hold nothing, and loom reports any access to them that is not ordered.
    unsafe impl Sync for RaceCheck {}

    impl RaceCheck {
        pub(crate) fn new() -> Self {
            Self(std::array::from_fn(|_| UnsafeCell::new(())))
        }

        pub(crate) fn writing(&self, words: Range<u64>) {
            words.for_each(|word| self.0[(word % BLOCK_WORDS) as usize].with_mut(drop));
        }

        pub(crate) fn reading(&self, words: Range<u64>) {
            words.for_each(|word| self.0[(word % BLOCK_WORDS) as usize].with(drop));
        }
    }
}

use loom::thread;
use ring::{Need, Pool, Reader, WORD_BYTES, Writer};

fn model(preemptions: usize, blocks: u32, check: fn(&'static Pool)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || {
        let pool = Box::into_raw(Box::new(Pool::new(blocks, 0).unwrap()));
        // SAFETY: each check joins its threads and drops its readers before it returns.
        unsafe {
            check(&*pool);
            drop(Box::from_raw(pool));
        }
    });
}

/// Returns the position and the value, if there was room.
fn put(writer: &Writer, pool: &'static Pool, need: Need, value: u64) -> Option<(u64, u64)> {
    if !writer.has_room(need, WORD_BYTES) {
        writer.grow(pool, need)?;
    }
    let fill = |out: &mut [u8]| {
        out.copy_from_slice(&value.to_ne_bytes());
        WORD_BYTES
    };
    // SAFETY: there is room, and `fill` keeps to it.
    writer.has_room(need, WORD_BYTES).then(|| (unsafe { writer.write(WORD_BYTES, fill) }, value))
}

fn write_and_close(pool: &'static Pool, values: std::ops::Range<u64>) -> Vec<(u64, u64)> {
    let writer = Writer::new();
    let written = values.filter_map(|value| put(&writer, pool, Need::Open, value)).collect();
    writer.close();
    written
}

fn drain(pool: &'static Pool, readers: &mut Vec<Reader>, read: &mut Vec<(u64, u64)>) {
    readers.extend(pool.arrivals());
    for reader in readers {
        while let Some((position, bytes)) = reader.unread() {
            read.extend((position..).zip(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word))));
            let length = bytes.len();
            reader.consume(length);
        }
    }
}

#[test]
fn what_was_written_is_read_in_order_while_blocks_are_reused() {
    model(3, 2, |pool| {
        let writer = thread::spawn(move || write_and_close(pool, 1..6));
        let (mut readers, mut read) = Default::default();
        drain(pool, &mut readers, &mut read);
        let written = writer.join().unwrap();
        drain(pool, &mut readers, &mut read);
        assert!(written.len() >= 4);
        assert_eq!(read, written);
        assert!(readers.iter().all(Reader::is_finished));
    });
}

#[test]
fn two_writers_never_share_a_block_or_a_position() {
    model(2, 2, |pool| {
        let writers = [10..13, 20..21].map(|values| thread::spawn(move || write_and_close(pool, values)));
        let (mut readers, mut read) = Default::default();
        drain(pool, &mut readers, &mut read);
        let mut written: Vec<_> = writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect();
        drain(pool, &mut readers, &mut read);
        written.sort_unstable();
        read.sort_unstable();
        assert_eq!(read, written);
        assert!(written.is_sorted_by(|a, b| a.0 < b.0));
    });
}

#[test]
fn closing_records_find_room_after_opening_ones_are_refused() {
    model(0, 16, |pool| {
        let writer = Writer::new();
        assert_eq!((0..100).filter_map(|value| put(&writer, pool, Need::Open, value)).count(), 15 * 2);
        assert_eq!((0..2).filter_map(|value| put(&writer, pool, Need::Close, value)).count(), 2);
        assert_eq!(put(&writer, pool, Need::Open, 0), None, "a reserved block takes no opening record");
        assert_eq!((0..100).filter_map(|value| put(&writer, pool, Need::Close, value)).count(), 2);
    });
}
