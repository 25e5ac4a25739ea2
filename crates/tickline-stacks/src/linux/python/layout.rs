//! Where each release of CPython keeps what is read, in a 64-bit build.
//!
//! The numbers are the `offsetof` of each field in that release's `Include/internal`. From 3.13 the interpreter publishes them
//! in a `_Py_DebugOffsets` at the start of `_PyRuntime`, and the numbers here are places in that.

use super::Interpreter;
use crate::linux::memory::{Memory, word_at};

/// In `struct _gil_runtime_state`, which ends in two conditions and two mutexes.
pub(super) const GIL_LAST_HOLDER: usize = 8;
pub(super) const GIL_LOCKED: usize = 16;
pub(super) const GIL_BYTES: u64 =
    (32 + 2 * size_of::<libc::pthread_cond_t>() + 2 * size_of::<libc::pthread_mutex_t>()) as u64;

pub(super) struct Layout {
    /// In `PyInterpreterState`.
    pub(super) threads_head: usize,

    /// In `PyThreadState`. The ident is the `pthread_t`, and the id the system's.
    pub(super) next_thread: usize,
    pub(super) interpreter: usize,
    pub(super) thread_ident: usize,
    pub(super) thread_id: Option<usize>,
    pub(super) current_frame: usize,
    /// Set where `current_frame` leads to a `_PyCFrame` first.
    pub(super) frame_of_cframe: Option<usize>,
    /// Set where a `PyFrameObject` only points to its frame.
    pub(super) frame_of_object: Option<usize>,

    /// In a frame.
    pub(super) previous: usize,
    pub(super) code: usize,
    pub(super) instruction: usize,
    pub(super) owner: Option<usize>,

    /// In `PyCodeObject`.
    pub(super) file: usize,
    pub(super) name: usize,
    pub(super) line_table: usize,
    pub(super) first_line: usize,
    /// `None` in 3.10, where a frame has the index of its instruction and the table of lines has another form.
    pub(super) instructions: Option<usize>,

    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    pub(super) string_heads: (u64, u64),
}

const PYTHON_3_10: Layout = Layout {
    threads_head: 8,
    next_thread: 8,
    interpreter: 16,
    thread_ident: 176,
    thread_id: None,
    current_frame: 24,
    frame_of_cframe: None,
    frame_of_object: None,
    previous: 24,
    code: 32,
    instruction: 96,
    owner: None,
    file: 104,
    name: 112,
    line_table: 120,
    first_line: 40,
    instructions: None,
    string_heads: (48, 72),
};

const PYTHON_3_11: Layout = Layout {
    threads_head: 16,
    thread_ident: 152,
    thread_id: Some(160),
    current_frame: 56,
    frame_of_cframe: Some(8),
    frame_of_object: Some(24),
    previous: 48,
    code: 32,
    instruction: 56,
    owner: Some(69),
    file: 112,
    name: 128,
    line_table: 136,
    first_line: 72,
    instructions: Some(184),
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    threads_head: 72,
    thread_ident: 136,
    thread_id: Some(144),
    frame_of_cframe: Some(0),
    previous: 8,
    code: 0,
    owner: Some(70),
    first_line: 68,
    instructions: Some(192),
    string_heads: (40, 56),
    ..PYTHON_3_11
};

impl Layout {
    /// Also returns where the GIL is.
    pub(super) fn find(memory: &Memory, interpreter: &Interpreter) -> Option<(Self, u64)> {
        let (layout, gil) = match interpreter.version {
            (3, 10) => (PYTHON_3_10, interpreter.runtime + 352),
            (3, 11) => (PYTHON_3_11, interpreter.runtime + 360),
            (3, 12) => (PYTHON_3_12, memory.word(interpreter.state + 384)?),
            (3, 13) => Self::published(memory, interpreter, [120, 168, 192, 232, 280])?,
            (3, 14) => Self::published(memory, interpreter, [128, 192, 216, 256, 320])?,
            (3, 15) => Self::published(memory, interpreter, [128, 192, 240, 320, 384])?,
            _ => return None,
        };
        // It starts with the switch interval, in microseconds.
        memory.word(gil).filter(|&interval| interval < 1 << 40).map(|_| (layout, gil))
    }

    /// The places are those of `gil_runtime_state`, `thread_state.next`, `thread_state.thread_id`,
    /// `interpreter_frame.previous` and `code_object.filename`. The fields after each are in the same order in these releases.
    fn published(memory: &Memory, interpreter: &Interpreter, places: [usize; 5]) -> Option<(Self, u64)> {
        const FREE_THREADED: usize = 16;
        const THREADS_HEAD: usize = 72;
        let [gil, thread, ident, frame, code] = places;
        let table = memory.array::<512>(interpreter.runtime).filter(|table| table.starts_with(b"xdebugpy"))?;
        let at = |place| word_at(&table, place).map(|offset| offset as usize);
        let layout = Self {
            threads_head: at(THREADS_HEAD)?,
            next_thread: at(thread)?,
            interpreter: at(thread + 8)?,
            current_frame: at(thread + 16)?,
            thread_ident: at(ident)?,
            thread_id: Some(at(ident + 8)?),
            frame_of_cframe: None,
            previous: at(frame)?,
            code: at(frame + 8)?,
            instruction: at(frame + 16)?,
            owner: Some(at(frame + 32)?),
            file: at(code)?,
            name: at(code + 16)?,
            line_table: at(code + 24)?,
            first_line: at(code + 32)?,
            instructions: Some(at(code + 64)?),
            ..PYTHON_3_12
        };
        (at(FREE_THREADED)? == 0).then_some((layout, interpreter.state + at(gil)? as u64))
    }
}
