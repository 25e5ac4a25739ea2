//! Finds `rbp` for a blocked thread, of which the kernel gives only `rsp` and `rip`.
//!
//! A function that keeps a frame pointer can be unwound only through that. Rust's standard library is built so, and so are
//! whole distributions. Its prologue says how large its locals and saved registers are. Above those lie the caller's `rbp`
//! and the return address. Searching the locals too would find the return addresses of calls that are long over.

use super::image::Function;
use crate::linux::memory::{Memory, int_at};

const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
/// A compiler may put an early return before the prologue, and other instructions into it.
const MAX_BYTES_BEFORE: u64 = 1024;
const MAX_PROLOGUE_BYTES: usize = 64;
/// Room for arguments, alignment and a small `alloca`.
const MAX_WORDS_SEARCHED: u64 = 64;
const PROBED_BYTES: u64 = 4096;

pub(super) fn recover(
    memory: &Memory,
    function: &Function,
    sp: u64,
    stack: &mut dyn FnMut(u64) -> Option<u64>,
    mut is_return_address: impl FnMut(u64) -> bool,
) -> Option<u64> {
    let read_prologue = || {
        let code = function.module.avma_range();
        local_bytes(&memory.bytes(code.start, (code.end - code.start).min(MAX_BYTES_BEFORE) as usize)?)
    };
    let above_locals = sp.checked_add((*function.local_bytes.get_or_init(read_prologue))?)?;
    let mut candidates = (0..MAX_WORDS_SEARCHED).map(|index| above_locals.wrapping_add(8 * index));
    candidates.find(|bp| stack(bp.wrapping_add(8)).is_some_and(&mut is_return_address))
}

fn local_bytes(code: &[u8]) -> Option<u64> {
    let start = code.windows(MOV_RBP_RSP.len()).position(|bytes| bytes == MOV_RBP_RSP)?;
    let (mut total, mut rest) = (0, &code[start + MOV_RBP_RSP.len()..]);
    // The saved registers, as far as nothing comes between them, and `rax` as padding.
    while let [0x41, 0x54..=0x57, after @ ..] | [0x50 | 0x53, after @ ..] = rest {
        (total, rest) = (total + 8, after);
    }
    for at in start..code.len().min(start + MAX_PROLOGUE_BYTES) {
        let bytes = match &code[at..] {
            // `sub rsp` with one byte or four, and the `sub r11` that starts a loop of stack probes.
            [0x48, 0x83, 0xec, bytes, ..] => u64::from(*bytes),
            [0x48, 0x81, 0xec, rest @ ..] => int_at(rest, 0)?.try_into().ok()?,
            [0x49, 0x81, 0xeb, rest @ ..] => u64::try_from(int_at(rest, 0)?).ok()?.checked_sub(PROBED_BYTES)?,
            _ => continue,
        };
        total += bytes;
        // A large frame is taken a page at a time.
        if !bytes.is_multiple_of(PROBED_BYTES) {
            break;
        }
    }
    Some(total)
}

/// Whether the instruction that ends at `address` can be a call.
pub(super) fn is_after_call(memory: &Memory, address: u64) -> bool {
    let Some(before) = memory.array::<7>(address.wrapping_sub(7)) else { return false };
    let is_indirect = |length: usize| before[7 - length] == 0xff && before[8 - length] >> 3 & 7 == 2;
    before[2] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
}
