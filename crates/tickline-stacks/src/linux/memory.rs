//! Copies this process's memory through the kernel, so that a bad address is an error and not a crash.
//!
//! `process_vm_readv` would do, but some filters of system calls end the whole process for it.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use tickline_files::{Descriptor, ThreadRestrictions};

const PAGE_BYTES: usize = 4096;
/// How many pages `Pages` keeps.
const PAGES: usize = 16;

pub(super) enum Memory {
    File(Descriptor),
    /// A process that has changed its user may not open that file. It can still write its memory to a pipe.
    Pipe(PipeReader, PipeWriter),
}

impl Memory {
    /// A pipe is used only by a thread that has descriptors of its own.
    pub(super) fn open(may_use_pipe: bool) -> io::Result<Self> {
        match File::open("/proc/thread-self/mem").and_then(Descriptor::new) {
            Err(_)
                if may_use_pipe && ThreadRestrictions::own().is_some_and(|restrictions| !restrictions.has_filter) =>
            {
                io::pipe().map(|(reader, writer)| Self::Pipe(reader, writer))
            }
            file => file.map(Self::File),
        }
    }

    pub(super) fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        match self {
            Self::File(file) => file.get().ok()?.read_exact_at(into, address).ok(),
            Self::Pipe(reader, writer) => {
                // An empty pipe always has room for a page.
                for (part, from) in into.chunks_mut(PAGE_BYTES).zip((address..u64::MAX).step_by(PAGE_BYTES)) {
                    // SAFETY: only the kernel follows the pointer, and it fails if it cannot.
                    let count = unsafe { libc::write(writer.as_raw_fd(), from as *const _, part.len()) };
                    let count = usize::try_from(count).ok()?;
                    (&*reader).read_exact(&mut part[..count]).ok().filter(|()| count == part.len())?;
                }
                Some(())
            }
        }
    }

    pub(super) fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn bytes(&self, address: u64, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }
}

/// The pages that one walk of a stack has come to. Frames lie close together, and a page costs little more than a word.
pub(super) struct Pages {
    addresses: Vec<u64>,
    contents: Vec<[u8; PAGE_BYTES]>,
}

impl Pages {
    pub(super) fn new() -> Self {
        Self { addresses: Vec::new(), contents: vec![[0; PAGE_BYTES]; PAGES] }
    }

    pub(super) fn forget(&mut self) {
        self.addresses.clear();
    }

    /// The address must be aligned.
    pub(super) fn word(&mut self, memory: &Memory, address: u64) -> Option<u64> {
        let offset = address as usize % PAGE_BYTES;
        let page = address - offset as u64;
        let index = match self.addresses.iter().rposition(|&known| known == page) {
            Some(index) => index,
            None => {
                if self.addresses.len() == PAGES {
                    self.forget();
                }
                memory.read(page, &mut self.contents[self.addresses.len()])?;
                self.addresses.push(page);
                self.addresses.len() - 1
            }
        };
        word_at(&self.contents[index], offset)
    }
}

pub(super) fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(super) fn int_at(bytes: &[u8], offset: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
