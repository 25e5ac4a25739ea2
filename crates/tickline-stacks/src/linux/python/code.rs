//! Code objects to functions, files and lines.

use std::sync::Arc;

use foldhash::HashMap;
use tickline_format::{Frame, MAX_NAME_BYTES};

use super::layout::Layout;
use super::{Interpreter, lines};
use crate::linux::memory::{Memory, int_at, word_at};

/// In every object, and in every one of variable size.
const TYPE: usize = 8;
const SIZE: usize = 16;
/// Where the contents of `bytes` start, and the bits that describe a `str`.
const BYTES_CONTENTS: u64 = 32;
const STRING_STATE: usize = 32;

/// All that is read of a code object lies in so many bytes, which none is shorter than.
const CODE_BYTES: usize = 144;
const MAX_TABLE_BYTES: u64 = 1 << 20;
/// About what an entry of either map takes, besides its texts.
const ENTRY_BYTES: usize = 192;

struct Code {
    /// The addresses of its name, file and table, and its first line. Another object at its address differs in these.
    identity: [u64; 4],
    name: Arc<str>,
    file: Arc<str>,
    line_table: Vec<u8>,
    /// By the index of the instruction.
    frames: HashMap<i64, Arc<Frame>>,
}

pub(super) struct Codes {
    by_address: HashMap<u64, Code>,
    bytes: usize,
    max_bytes: usize,
}

impl Codes {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { by_address: HashMap::default(), bytes: 0, max_bytes }
    }

    /// `None` if that is no code object, and `Some(None)` if it has no source.
    pub(super) fn frame(
        &mut self,
        memory: &Memory,
        interpreter: &Interpreter,
        layout: &Layout,
        (address, instruction): (u64, u64),
    ) -> Option<Option<Arc<Frame>>> {
        let object = memory.array::<CODE_BYTES>(address)?;
        word_at(&object, TYPE).filter(|&kind| kind == interpreter.code_type)?;
        let index = match layout.instructions {
            Some(offset) => {
                let index = instruction.wrapping_sub(address + offset as u64) as i64 / 2;
                (-1..=word_at(&object, SIZE)? as i64).contains(&index).then_some(index)?
            }
            None => int_at(&instruction.to_ne_bytes(), 0)?.into(),
        };
        let first_line = int_at(&object, layout.first_line)?;
        let [name, file, table] = [layout.name, layout.file, layout.line_table].map(|offset| word_at(&object, offset));
        let identity = [name?, file?, table?, first_line as u64];

        if self.bytes > self.max_bytes {
            (self.by_address, self.bytes) = Default::default();
        }
        // Code that is made from a template, again and again, can get all the same addresses.
        let is_generated = |code: &Code| code.file.starts_with('<') && !code.file.starts_with("<frozen ");
        if self.by_address.get(&address).is_none_or(|code| code.identity != identity || is_generated(code)) {
            let (name, file) = (string(memory, layout, name?)?, string(memory, layout, file?)?);
            let size = memory.word(table?.checked_add(SIZE as u64)?)?.min(MAX_TABLE_BYTES);
            let line_table = memory.bytes(table? + BYTES_CONTENTS, size as usize)?;
            self.bytes += ENTRY_BYTES + name.len() + file.len() + line_table.len();
            self.by_address.insert(address, Code { identity, name, file, line_table, frames: HashMap::default() });
        }
        let code = self.by_address.get_mut(&address)?;
        // From 3.13 the interpreter calls `__init__` through a frame of its own.
        if &*code.file == "__init__" {
            return Some(None);
        }
        let frame = code.frames.entry(index).or_insert_with(|| {
            self.bytes += ENTRY_BYTES;
            let find = if layout.instructions.is_some() { lines::from_locations } else { lines::from_pairs };
            let line = i64::from(first_line) + find(&code.line_table, index);
            let (function, file) = (Arc::clone(&code.name), Arc::clone(&code.file));
            Arc::new(Frame { function, file, line: line.try_into().unwrap_or(0), ..Frame::default() })
        });
        Some(Some(Arc::clone(frame)))
    }
}

/// A long one keeps its end, which says most of a path.
fn string(memory: &Memory, layout: &Layout, address: u64) -> Option<Arc<str>> {
    let head = memory.array::<40>(address)?;
    let (length, state) = (word_at(&head, SIZE)?, head[STRING_STATE]);
    let (width, is_compact, is_ascii) = (u64::from(state >> 2 & 7), state >> 5 & 1 == 1, state >> 6 & 1 == 1);
    if !matches!(width, 1 | 2 | 4) || length >= 1 << 20 {
        return None;
    }
    let (ascii_head, compact_head) = layout.string_heads;
    let start = match (is_compact, is_ascii) {
        (true, true) => address + ascii_head,
        (true, false) => address + compact_head,
        (false, _) => memory.word(address + compact_head)?,
    };
    let kept = length.min(MAX_NAME_BYTES as u64);
    let bytes = memory.bytes(start.checked_add((length - kept) * width)?, (kept * width) as usize)?;
    let letter = |bytes: &[u8]| {
        let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some(bytes.chunks(width as usize).map(letter).collect::<String>().into())
}
