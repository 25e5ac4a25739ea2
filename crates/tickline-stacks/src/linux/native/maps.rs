//! Which program or library lies where. Asking the loader would take a lock that `dlopen` and `fork` need.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::image::Image;
use crate::linux::memory::Memory;
use crate::linux::task;

/// The list is read again only after this many times as long as that takes.
const PAUSE_FACTOR: u32 = 100;
/// Generated code belongs to no file, and is never found. After a search for that, the pause is this many times as long.
const FRUITLESS_FACTOR: u32 = 20;

struct Mapping {
    code: Range<u64>,
    /// Where the file's first byte is.
    header: u64,
    path: String,
    image: Option<Rc<Image>>,
}

pub(super) struct Maps {
    /// In order.
    mappings: Vec<Mapping>,
    next_read: Instant,
    pause: Duration,
    /// What all the tables of symbols may still take.
    symbol_bytes: Rc<Cell<usize>>,
}

impl Maps {
    pub(super) fn new(symbol_bytes: usize) -> Self {
        Self {
            mappings: Vec::new(),
            next_read: Instant::now(),
            pause: Duration::ZERO,
            symbol_bytes: Rc::new(Cell::new(symbol_bytes)),
        }
    }

    fn find(&self, address: u64) -> Option<usize> {
        let index = self.mappings.partition_point(|mapping| mapping.code.end <= address);
        self.mappings.get(index)?.code.contains(&address).then_some(index)
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn has_code_at(&self, address: u64) -> bool {
        self.find(address).is_some()
    }

    pub(super) fn image_at(&mut self, memory: &Memory, address: u64) -> Option<Rc<Image>> {
        // An entry that has not been used yet may be that of a library which has gone since.
        let is_unused = self.find(address).is_none_or(|index| self.mappings[index].image.is_none());
        if is_unused && self.read_if_due() && self.find(address).is_none() {
            self.next_read += self.pause * (FRUITLESS_FACTOR - 1);
        }
        let index = self.find(address)?;
        let Mapping { code, header, path, image } = &mut self.mappings[index];
        if image.is_none() {
            *image = Image::load(memory, *header, code.clone(), path, &self.symbol_bytes).map(Rc::new);
        }
        image.clone()
    }

    /// For one that has been unloaded.
    pub(super) fn forget(&mut self, image: &Image) {
        self.mappings.retain(|mapping| mapping.code != image.code);
    }

    /// Returns whether it has.
    fn read_if_due(&mut self) -> bool {
        if Instant::now() < self.next_read {
            return false;
        }
        let cpu_ns = || task::cpu_ns(task::own_id()).unwrap_or(0);
        let before = cpu_ns();
        let Ok(file) = File::open("/proc/thread-self/maps").and_then(tickline_files::Descriptor::new) else {
            return false;
        };
        let mut earlier = std::mem::take(&mut self.mappings);
        let mut first_page = (0, String::new());
        for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            let Some((range, is_code, offset, path)) = parse(&line) else { continue };
            if offset == 0 {
                first_page = (range.start, path.to_owned());
            }
            if is_code && path == first_page.1 {
                let same = earlier.iter_mut().find(|mapping| mapping.code == range && mapping.path == path);
                let image = same.and_then(|mapping| mapping.image.take());
                self.mappings.push(Mapping { code: range, header: first_page.0, path: path.to_owned(), image });
            }
        }
        self.pause = Duration::from_nanos(cpu_ns().saturating_sub(before)) * PAUSE_FACTOR;
        self.next_read = Instant::now() + self.pause;
        true
    }
}

/// A line is `START-END PERMISSIONS OFFSET DEVICE INODE PATH`. Returns `None` if it has no path.
fn parse(line: &str) -> Option<(Range<u64>, bool, u64, &str)> {
    let number = |text| u64::from_str_radix(text, 16).ok();
    let mut words = line.splitn(6, ' ');
    let (start, end) = words.next()?.split_once('-')?;
    let (is_code, offset) = (words.next()?.contains('x'), number(words.next()?)?);
    let path = Some(words.nth(2)?.trim_start()).filter(|path| !path.is_empty())?;
    Some((number(start)?..number(end)?, is_code, offset, path))
}
