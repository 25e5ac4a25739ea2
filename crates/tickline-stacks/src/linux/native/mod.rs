//! Unwinds native stacks by the `.eh_frame` that every ordinary build has, and names their functions.

#[cfg(target_arch = "x86_64")]
mod frame_pointer;
mod image;
mod maps;
mod symbols;

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use framehop::{CacheNative, FrameAddress, UnwindRegsNative, UnwinderNative};
use image::{Function, Image};
use maps::Maps;
use tickline_format::{Frame, MAX_FRAMES};

use super::memory::{Memory, Pages};
use super::stack_copy::{Registers, StackCopy};
use super::task::Blocked;

/// About what an entry of either cache takes.
const ENTRY_BYTES: usize = 512;

/// An instruction that a stack has held.
struct Site {
    image: Rc<Image>,
    /// `None` for code that has no unwind information.
    function: Option<Rc<Function>>,
    frame: Arc<Frame>,
}

/// A blocked thread's frames, and all that they were worked out from.
#[derive(Default)]
pub(super) struct Unwound {
    /// Outermost first.
    pub(super) frames: Vec<Arc<Frame>>,
    start: (u64, u64, Option<u64>),
    /// The addresses in the stack that were read, and what they held.
    words: Vec<(u64, Option<u64>)>,
    /// All its code was found, and none can be unloaded.
    is_lasting: bool,
}

pub(super) struct Native {
    code: Code,
    rules: CacheNative,
    pages: Pages,
}

/// What is known of the code that is loaded.
struct Code {
    maps: Maps,
    sites: HashMap<u64, Rc<Site>>,
    /// By their start.
    functions: HashMap<u64, Rc<Function>>,
    max_entries: usize,
    round: u64,
    /// As in `Unwound`, for the stack that is being unwound.
    is_lasting: bool,
}

impl Native {
    pub(super) fn new(bytes: usize) -> Self {
        let code = Code {
            maps: Maps::new(bytes / 3 * 2),
            sites: HashMap::default(),
            functions: HashMap::default(),
            max_entries: bytes / 3 / ENTRY_BYTES,
            round: 0,
            is_lasting: false,
        };
        Self { code, rules: CacheNative::new(), pages: Pages::new() }
    }

    pub(super) fn begin_round(&mut self) {
        self.code.round += 1;
    }

    /// Brings `last` up to date, and returns whether it has changed. With the address of an `interpreter`, it takes only the
    /// code that this has called last.
    pub(super) fn unwind_blocked(
        &mut self,
        memory: &Memory,
        thread: &Blocked,
        interpreter: Option<u64>,
        last: &mut Unwound,
    ) -> bool {
        self.pages.forget();
        // A thread mostly waits where it waited before, and comparing costs much less than unwinding.
        let start = (thread.pc, thread.sp, interpreter);
        if last.start == start
            && last.is_lasting
            && last.words.iter().all(|&(at, word)| self.pages.word(memory, at) == word)
        {
            return false;
        }
        last.words.clear();
        let stack = &mut |address| {
            let word = self.pages.word(memory, address);
            last.words.push((address, word));
            word
        };
        let registers = Registers { pc: thread.pc, sp: thread.sp, fp: Registers::UNKNOWN, lr: Registers::UNKNOWN };
        self.code.is_lasting = true;
        last.frames = self.code.unwind(memory, &mut self.rules, registers, stack, interpreter);
        (last.start, last.is_lasting) = (start, self.code.is_lasting);
        true
    }

    /// Outermost first. `interpreter` is as for `unwind_blocked`.
    pub(super) fn unwind_copy(
        &mut self,
        memory: &Memory,
        copy: &StackCopy,
        interpreter: Option<u64>,
    ) -> Vec<Arc<Frame>> {
        self.code.unwind(memory, &mut self.rules, copy.registers, &mut |address| copy.word(address), interpreter)
    }
}

impl Code {
    fn unwind(
        &mut self,
        memory: &Memory,
        rules: &mut CacheNative,
        start: Registers,
        stack: &mut dyn FnMut(u64) -> Option<u64>,
        interpreter: Option<u64>,
    ) -> Vec<Arc<Frame>> {
        #[cfg(target_arch = "x86_64")]
        let mut registers = UnwindRegsNative::new(start.pc, start.sp, start.fp);
        #[cfg(target_arch = "aarch64")]
        let mut registers = UnwindRegsNative::new_with_ptr_auth_mask(
            framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1),
            start.lr,
            start.sp,
            start.fp,
        );
        let mut next = Some(FrameAddress::from_instruction_pointer(start.pc));
        let (mut frames, mut has_own_code) = (Vec::new(), false);
        while let Some(address) = next.filter(|_| frames.len() < MAX_FRAMES)
            && let Some(site) = self.site(memory, address.address_for_lookup())
            && interpreter.is_none_or(|interpreter| !site.image.code.contains(&interpreter))
        {
            frames.push(Arc::clone(&site.frame));
            has_own_code |= !site.image.is_c_library;
            let Some(function) = &site.function else { break };
            let mut step = |registers: &mut UnwindRegsNative, stack: &mut dyn FnMut(u64) -> Option<u64>| {
                let read = &mut |address| stack(address).ok_or(());
                UnwinderNative::unwind_frame_with_module(Some(&function.module), address, registers, rules, read)
            };
            let result = step(&mut registers, stack);
            #[cfg(target_arch = "x86_64")]
            let result = result.or_else(|error| {
                if registers.bp() != Registers::UNKNOWN {
                    return Err(error);
                }
                let is_return_address = |address| self.is_return_address(memory, address);
                registers.set_bp(
                    frame_pointer::recover(memory, function, registers.sp(), stack, is_return_address).ok_or(error)?,
                );
                step(&mut registers, stack)
            });
            next = result.ok().flatten();
        }
        // The state of the thread says all that the C library's frames would.
        if interpreter.is_some() && !has_own_code {
            frames.clear();
        }
        frames.reverse();
        frames
    }

    #[cfg(target_arch = "x86_64")]
    fn is_return_address(&mut self, memory: &Memory, address: u64) -> bool {
        if self.sites.contains_key(&address.wrapping_sub(1)) {
            return true;
        }
        // A register often points to a function, and the one before that often ends in a call.
        self.maps.has_code_at(address)
            && frame_pointer::is_after_call(memory, address)
            && self.maps.image_at(memory, address).is_some_and(|image| !image.has_function_starting_at(memory, address))
    }

    fn site(&mut self, memory: &Memory, address: u64) -> Option<Rc<Site>> {
        let site = self.find_site(memory, address);
        self.is_lasting &= site.as_ref().is_some_and(|site| site.image.is_never_unloaded);
        site
    }

    fn find_site(&mut self, memory: &Memory, address: u64) -> Option<Rc<Site>> {
        let known = self.sites.get(&address).cloned();
        let mut image =
            known.as_ref().map(|site| Rc::clone(&site.image)).or_else(|| self.maps.image_at(memory, address))?;
        if !image.is_still_loaded(memory, self.round) {
            self.forget();
            self.maps.forget(&image);
            image = self.maps.image_at(memory, address)?;
        } else if known.is_some() {
            return known;
        }
        if self.sites.len() + self.functions.len() > self.max_entries {
            self.forget();
        }
        let function = image.function_at(memory, address, &mut self.functions);
        let name =
            function.as_ref().map_or_else(|| image.name_by_address(address), |function| Arc::clone(&function.name));
        let frame = Frame {
            function: name,
            binary: Some(Arc::clone(&image.binary)),
            address: address.wrapping_sub(image.bias),
            ..Frame::default()
        };
        let site = Rc::new(Site { image, function, frame: Arc::new(frame) });
        self.sites.insert(address, Rc::clone(&site));
        Some(site)
    }

    fn forget(&mut self) {
        self.sites.clear();
        self.functions.clear();
    }
}
