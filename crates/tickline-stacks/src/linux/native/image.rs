//! A program or a library in memory, and the functions in it.
//!
//! The unwind information of a large library takes many megabytes. So each function's is copied when a stack first holds it,
//! and handed to the unwinder as a module of its own.

use std::cell::{Cell, OnceCell};
use std::collections::hash_map::Entry;
use std::fmt::Write;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use framehop::{ExplicitModuleSectionInfo, Module};
use object::NativeEndian;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use tickline_format::Binary;

use super::symbols::Symbols;
use crate::linux::memory::{Memory, int_at};

pub(super) type Elf = FileHeader64<NativeEndian>;

/// An image is told from another by so many of its first bytes, which hold its sizes and usually its build id.
pub(super) const FINGERPRINT_BYTES: usize = 1024;
/// How every linker starts `.eh_frame_hdr`: its version, and that the table has pairs of 32-bit offsets.
const INDEX_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const MAX_ENTRY_BYTES: u32 = 64 << 10;

pub(super) struct Image {
    pub(super) binary: Arc<Binary>,
    pub(super) code: Range<u64>,
    /// What is added to the addresses in the file.
    pub(super) bias: u64,
    pub(super) is_c_library: bool,
    /// It is the program, or something that this code itself needs.
    pub(super) is_never_unloaded: bool,
    header: u64,
    fingerprint: [u8; FINGERPRINT_BYTES],
    /// The last round in which it was seen to be there.
    seen_in: Cell<u64>,
    /// Where `.eh_frame_hdr` is, and how many functions it lists.
    index: Option<(u64, u64)>,
    symbols: OnceCell<Option<Symbols>>,
    symbol_bytes: Rc<Cell<usize>>,
}

pub(super) struct Function {
    pub(super) name: Arc<str>,
    pub(super) module: Module<Vec<u8>>,
    /// See `frame_pointer`.
    #[cfg(target_arch = "x86_64")]
    pub(super) local_bytes: OnceCell<Option<u64>>,
}

impl Image {
    pub(super) fn load(
        memory: &Memory,
        header: u64,
        code: Range<u64>,
        path: &str,
        symbol_bytes: &Rc<Cell<usize>>,
    ) -> Option<Self> {
        let fingerprint = memory.array::<FINGERPRINT_BYTES>(header)?;
        let file = Elf::parse(&fingerprint[..]).ok()?;
        let size = usize::from(file.e_phnum.get(NativeEndian)) * size_of::<ProgramHeader64<NativeEndian>>();
        let segments = memory.bytes(header.checked_add(file.e_phoff(NativeEndian))?, size)?;
        let segments = object::pod::slice_from_all_bytes::<ProgramHeader64<NativeEndian>>(&segments).ok()?;
        let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(NativeEndian) == kind);

        let first = of_type(elf::PT_LOAD).next()?;
        let bias = header.wrapping_add(first.p_offset(NativeEndian)).wrapping_sub(first.p_vaddr(NativeEndian));
        let index = of_type(elf::PT_GNU_EH_FRAME).next().and_then(|segment| {
            let address = bias.wrapping_add(segment.p_vaddr(NativeEndian));
            let start = memory.array::<12>(address).filter(|start| start.starts_with(&INDEX_START))?;
            Some((address, int_at(&start, 8)?.try_into().ok()?))
        });
        let build_id = of_type(elf::PT_NOTE).find_map(|segment| build_id(memory, segment, bias)).unwrap_or_default();
        let binary = Binary { path: path.trim_end_matches(" (deleted)").into(), build_id: build_id.into() };
        Some(Self {
            is_c_library: binary.is_c_library(),
            is_never_unloaded: lasting_code().iter().any(|address| code.contains(address)),
            binary: Arc::new(binary),
            code,
            bias,
            header,
            fingerprint,
            seen_in: Cell::new(0),
            index,
            symbols: OnceCell::new(),
            symbol_bytes: Rc::clone(symbol_bytes),
        })
    }

    /// After `dlclose`, another library may take its place.
    pub(super) fn is_still_loaded(&self, memory: &Memory, round: u64) -> bool {
        if self.is_never_unloaded
            || (self.seen_in.get() != round && memory.array(self.header) == Some(self.fingerprint))
        {
            self.seen_in.set(round);
        }
        self.seen_in.get() == round
    }

    /// For a function that has no symbol.
    pub(super) fn name_by_address(&self, address: u64) -> Arc<str> {
        format!("{}+{:#x}", self.binary.name(), address.wrapping_sub(self.bias)).into()
    }

    /// `known` has the functions by their start.
    pub(super) fn function_at(
        &self,
        memory: &Memory,
        address: u64,
        known: &mut HashMap<u64, Rc<Function>>,
    ) -> Option<Rc<Function>> {
        let (start, description) = self.search_index(memory, address)?;
        if let Entry::Vacant(vacant) = known.entry(start) {
            let module = self.copy_unwind_information(memory, start, description)?;
            let load = || Symbols::load(&self.binary.path, &self.fingerprint, &self.symbol_bytes);
            let symbol = self.symbols.get_or_init(load).as_ref().and_then(|it| it.name(start.wrapping_sub(self.bias)));
            let function = Function {
                name: symbol.map_or_else(|| self.name_by_address(start), |symbol| crate::demangle(&symbol).into()),
                module,
                #[cfg(target_arch = "x86_64")]
                local_bytes: OnceCell::new(),
            };
            vacant.insert(Rc::new(function));
        }
        known.get(&start).filter(|function| function.module.avma_range().contains(&address)).cloned()
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn has_function_starting_at(&self, memory: &Memory, address: u64) -> bool {
        self.search_index(memory, address).is_some_and(|(start, _)| start == address)
    }

    /// The start of the last function that begins at or before `address`, and where its description is.
    fn search_index(&self, memory: &Memory, address: u64) -> Option<(u64, u64)> {
        let (index, count) = self.index?;
        let (mut rest, mut found) = (0..count, None);
        while !rest.is_empty() {
            let middle = rest.start.midpoint(rest.end);
            let pair = memory.array::<8>(index + 12 + 8 * middle)?;
            let [start, description] =
                [int_at(&pair, 0)?, int_at(&pair, 4)?].map(|it| index.wrapping_add_signed(it.into()));
            if start <= address {
                (found, rest.start) = (Some((start, description)), middle + 1);
            } else {
                rest.end = middle;
            }
        }
        found
    }

    /// A description (FDE) has its length, the distance back to a part that it shares with others (CIE), and then the
    /// function's start and size. The copy has the shared part right before it.
    fn copy_unwind_information(&self, memory: &Memory, start: u64, description: u64) -> Option<Module<Vec<u8>>> {
        let entry = |address| {
            let length = Some(u32::from_ne_bytes(memory.array(address)?)).filter(|&length| length < MAX_ENTRY_BYTES)?;
            memory.bytes(address, length as usize + 4)
        };
        let mut own = entry(description)?;
        let size = u64::try_from(int_at(&own, 12)?).ok()?;
        let shared = entry((description + 4).checked_sub(u64::try_from(int_at(&own, 4)?).ok()?)?)?;
        own[4..8].copy_from_slice(&(shared.len() as u32 + 4).to_ne_bytes());

        // Addresses in a description count from its own, so the section must seem to lie where that puts it.
        let section_start = description.checked_sub(self.bias)?.checked_sub(shared.len() as u64)?;
        let section = [shared, own].concat();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(section_start..section_start + section.len() as u64),
            eh_frame: Some(section),
            ..ExplicitModuleSectionInfo::default()
        };
        Some(Module::new(String::new(), start..start.checked_add(size)?, self.bias, sections))
    }
}

/// An address in the program, one in the C library, and one in the kernel's own library.
fn lasting_code() -> [u64; 3] {
    // SAFETY: the call has no condition.
    let [entry, vdso] = [libc::AT_ENTRY, libc::AT_SYSINFO_EHDR].map(|key| unsafe { libc::getauxval(key) });
    [entry, libc::getauxval as *const () as u64, vdso]
}

fn build_id(memory: &Memory, segment: &ProgramHeader64<NativeEndian>, bias: u64) -> Option<String> {
    let size = segment.p_filesz(NativeEndian).min(4096) as usize;
    let bytes = memory.bytes(bias.wrapping_add(segment.p_vaddr(NativeEndian)), size)?;
    let notes = NoteIterator::<Elf>::new(NativeEndian, segment.p_align(NativeEndian), &bytes).ok()?;
    let mut notes = notes.map_while(Result::ok);
    let note =
        notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(NativeEndian) == elf::NT_GNU_BUILD_ID)?;
    let mut text = String::new();
    for byte in note.desc() {
        write!(text, "{byte:02x}").ok()?;
    }
    Some(text)
}
