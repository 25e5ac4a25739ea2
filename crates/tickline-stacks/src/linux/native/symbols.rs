//! The names of a file's functions.
//!
//! The file is read and never mapped. A mapping would end the process with `SIGBUS` if the file were cut short, or were
//! replaced on a network volume.

use std::cell::Cell;
use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use object::NativeEndian;
use object::elf::{self, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use tickline_files::Descriptor;

use super::image::{Elf, FINGERPRINT_BYTES};

const SYMBOLS_AT_ONCE: usize = 2048;
const MAX_NAME_BYTES: usize = 4096;
const MAX_ALIASES: usize = 4;

pub(super) struct Symbols {
    path: String,
    fingerprint: [u8; FINGERPRINT_BYTES],
    /// Where the names start in the file.
    names: u64,
    /// In order: each function's address, and where its name is among the others.
    functions: Vec<(u32, u32)>,
    budget: Rc<Cell<usize>>,
}

impl Symbols {
    /// Takes its memory from `budget`, and leaves out the functions that do not fit.
    pub(super) fn load(path: &str, fingerprint: &[u8; FINGERPRINT_BYTES], budget: &Rc<Cell<usize>>) -> Option<Self> {
        // A program that has been replaced on disk can still open itself.
        let (path, file) =
            [path, "/proc/thread-self/exe"].into_iter().find_map(|it| Some((it, open(it, fingerprint)?)))?;
        let header = Elf::parse(&fingerprint[..]).ok()?;
        let mut bytes =
            vec![0; usize::from(header.e_shnum.get(NativeEndian)) * size_of::<SectionHeader64<NativeEndian>>()];
        file.get().ok()?.read_exact_at(&mut bytes, header.e_shoff(NativeEndian)).ok()?;
        let sections = object::pod::slice_from_all_bytes::<SectionHeader64<NativeEndian>>(&bytes).ok()?;
        let of_type = |kind| sections.iter().find(|section| section.sh_type(NativeEndian) == kind);
        let table = of_type(elf::SHT_SYMTAB).or_else(|| of_type(elf::SHT_DYNSYM))?;
        let names = sections.get(table.sh_link(NativeEndian) as usize)?.sh_offset(NativeEndian);

        // Half stays for the libraries that come later.
        let most = budget.get() / 2 / size_of::<(u32, u32)>();
        let (start, size) = table.file_range(NativeEndian)?;
        let (mut functions, mut buffer) = (Vec::new(), vec![0; SYMBOLS_AT_ONCE * size_of::<Sym64<NativeEndian>>()]);
        for offset in (0..size).step_by(buffer.len()) {
            let length = buffer.len().min((size - offset) as usize);
            file.get().ok()?.read_exact_at(&mut buffer[..length], start.checked_add(offset)?).ok()?;
            let symbols = object::pod::slice_from_all_bytes::<Sym64<NativeEndian>>(&buffer[..length]).ok()?;
            let defined = symbols.iter().filter(|it| it.st_type() == elf::STT_FUNC && it.st_value(NativeEndian) != 0);
            let entries =
                defined.filter_map(|it| Some((it.st_value(NativeEndian).try_into().ok()?, it.st_name(NativeEndian))));
            functions.extend(entries.take(most - functions.len()));
        }
        functions.shrink_to_fit();
        functions.sort_unstable();
        budget.set(budget.get() - size_of_val(&functions[..]));
        Some(Self { path: path.to_owned(), fingerprint: *fingerprint, names, functions, budget: Rc::clone(budget) })
    }

    /// Of the function that starts at this address in the file. Among aliases, the shortest is usually the public one.
    pub(super) fn name(&self, start: u64) -> Option<String> {
        let first = self.functions.partition_point(|&(address, _)| u64::from(address) < start);
        let aliases = self.functions[first..].iter().take_while(|&&(address, _)| u64::from(address) == start);
        let file = open(&self.path, &self.fingerprint)?;
        let read = |&(_, name): &(u32, u32)| {
            let mut bytes = [0; MAX_NAME_BYTES + 1];
            file.get().ok()?.read_at(&mut bytes[..MAX_NAME_BYTES], self.names.checked_add(name.into())?).ok()?;
            Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
        };
        aliases.take(MAX_ALIASES).filter_map(read).min_by_key(String::len)
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        self.budget.set(self.budget.get() + size_of_val(&self.functions[..]));
    }
}

/// `None` unless the file is still the one that was loaded.
fn open(path: &str, fingerprint: &[u8; FINGERPRINT_BYTES]) -> Option<Descriptor> {
    let file = Some(path).filter(|path| path.starts_with('/')).and_then(|path| File::open(path).ok())?;
    let (file, mut start) = (Descriptor::new(file).ok()?, [0; FINGERPRINT_BYTES]);
    file.get().ok()?.read_exact_at(&mut start, 0).ok()?;
    (start == *fingerprint).then_some(file)
}
