//! Reads CPython's threads and frames from its memory, without the GIL.

mod code;
mod layout;
mod lines;
mod names;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use code::Codes;
use layout::{GIL_BYTES, GIL_LAST_HOLDER, GIL_LOCKED, Layout};
pub use names::{name_python_thread, python_thread_name};
use tickline_format::{Frame, MAX_FRAMES};

use super::Log;
use super::memory::{Memory, Pages, int_at, word_at};

/// Past this many, a list of threads is taken to be torn into a circle.
const MAX_THREADS: usize = 10_000;

/// All that is read of a thread's state lies in so many bytes.
const STATE_BYTES: usize = 192;

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Where an interpreter is. Its addresses are never followed directly, so a wrong one does no harm.
pub struct Interpreter {
    /// The major and the minor number.
    pub version: (u8, u8),
    /// `_PyRuntime`.
    pub runtime: u64,
    /// Its `PyInterpreterState`.
    pub state: u64,
    /// `PyCode_Type`.
    pub code_type: u64,
    /// Any of its functions.
    pub function: u64,
    /// A `PyFrameObject` that never runs again, with its function's name and its line. It proves how frames are laid out.
    pub known_frame: (u64, String, u32),
}

impl Interpreter {
    /// Has every sampler of this process, and of its forked children, read this interpreter.
    pub fn register(self) {
        let _ = INTERPRETER.set(self);
    }
}

/// One of the interpreter's threads.
#[derive(PartialEq)]
pub(super) struct Found {
    pub(super) tid: u32,
    /// Its `PyThreadState`.
    pub(super) state: u64,
    ident: u64,
    pub(super) name: Option<Arc<str>>,
}

/// A thread's frames when it was last read, outermost first.
pub(super) struct PythonThread {
    pub(super) state: u64,
    ident: u64,
    /// Each frame's code object and instruction.
    places: Vec<(u64, u64)>,
    /// `None` for one that the interpreter has put in for its own purposes.
    frames: Vec<Option<Arc<Frame>>>,
}

impl PythonThread {
    pub(super) fn new(found: &Found) -> Self {
        Self { state: found.state, ident: found.ident, places: Vec::new(), frames: Vec::new() }
    }

    pub(super) fn frames(&self) -> impl Iterator<Item = &Arc<Frame>> + Clone {
        self.frames.iter().flatten()
    }

    pub(super) fn is(&self, found: &Found) -> bool {
        (self.state, self.ident) == (found.state, found.ident)
    }
}

pub(super) struct Python {
    /// `None` until an interpreter is registered, and for one that is not understood.
    known: Option<(&'static Interpreter, Layout)>,
    has_looked: bool,
    gil: Range<u64>,
    gil_holder: Option<u64>,
    threads: Vec<Found>,
    /// The head of the list and the version of the names, when `threads` was made. `None` if it must be made again.
    listed_at: Option<(u64, u64)>,
    codes: Codes,
    pages: Pages,
    places: Vec<(u64, u64)>,
    log: Log,
}

impl Python {
    pub(super) fn new(bytes: usize, log: Log) -> Self {
        Self {
            known: None,
            has_looked: false,
            gil: 0..0,
            gil_holder: None,
            threads: Vec::new(),
            listed_at: None,
            codes: Codes::new(bytes),
            pages: Pages::new(),
            places: Vec::new(),
            log,
        }
    }

    pub(super) fn threads(&self) -> &[Found] {
        &self.threads
    }

    /// The state of the thread that had it when the round began.
    pub(super) fn gil_holder(&self) -> Option<u64> {
        self.gil_holder
    }

    pub(super) fn is_part_of_gil(&self, address: u64) -> bool {
        self.gil.contains(&address)
    }

    pub(super) fn code_address(&self) -> Option<u64> {
        self.known.as_ref().map(|(interpreter, _)| interpreter.function)
    }

    pub(super) fn thread_ended(&mut self) {
        self.listed_at = None;
    }

    /// Returns whether the threads have changed.
    pub(super) fn begin_round(&mut self, memory: &Memory, is_thorough: bool) -> bool {
        if let Some(interpreter) = INTERPRETER.get()
            && !std::mem::replace(&mut self.has_looked, true)
            && self.attach(memory, interpreter).is_none()
        {
            let (major, minor) = interpreter.version;
            (self.log)(&format!(
                "Python code has no stacks: Tickline does not know this build of Python {major}.{minor}"
            ));
        }
        let Some((interpreter, layout)) = &self.known else { return false };
        let gil = memory.array::<24>(self.gil.start).filter(|gil| int_at(gil, GIL_LOCKED) == Some(1));
        self.gil_holder = gil.and_then(|gil| word_at(&gil, GIL_LAST_HOLDER));

        // A new thread goes to the head of the list.
        let head = memory.word(interpreter.state + layout.threads_head as u64).unwrap_or(0);
        let now = (head, names::version());
        if self.listed_at == Some(now) && !is_thorough {
            return false;
        }
        let (threads, is_settled) = list_threads(memory, interpreter, layout, head);
        self.listed_at = is_settled.then_some(now);
        std::mem::replace(&mut self.threads, threads) != self.threads
    }

    fn attach(&mut self, memory: &Memory, interpreter: &'static Interpreter) -> Option<()> {
        let (layout, gil) = Layout::find(memory, interpreter)?;
        let (object, function, line) = &interpreter.known_frame;
        let frame = layout.frame_of_object.map_or(Some(*object), |offset| memory.word(object + offset as u64))?;
        let (place, _) = read_frame(memory, &mut self.pages, &layout, frame)?;
        let frame = self.codes.frame(memory, interpreter, &layout, place?)??;
        (*frame.function == **function && frame.line == *line).then_some(())?;
        (self.known, self.gil) = (Some((interpreter, layout)), gil..gil + GIL_BYTES);
        Some(())
    }

    /// Brings a thread's frames up to date, and returns whether they are as they were. `None` if it moved so that they made
    /// no sense.
    pub(super) fn read(&mut self, memory: &Memory, thread: &mut PythonThread) -> Option<bool> {
        let (interpreter, layout) = self.known.as_ref()?;
        // A native thread has a state only while it calls Python, and the next one may get the same address.
        let is_its = |state: &[u8; STATE_BYTES]| word_at(state, layout.thread_ident) == Some(thread.ident);
        let Some(state) = memory.array(thread.state).filter(is_its) else {
            self.listed_at = None;
            return None;
        };
        let mut address = word_at(&state, layout.current_frame)?;
        if let Some(offset) = layout.frame_of_cframe {
            address = memory.word(address.checked_add(offset as u64)?)?;
        }
        self.pages.forget();
        self.places.clear();
        // Each call from C adds a frame that has no place.
        for _ in 0..2 * MAX_FRAMES {
            if address == 0 || self.places.len() == MAX_FRAMES {
                break;
            }
            let (place, previous) = read_frame(memory, &mut self.pages, layout, address)?;
            self.places.extend(place);
            address = previous;
        }
        self.places.reverse();

        // A code object can be freed and its address used again, but hardly while all below it stays the same.
        let same = self.places.iter().zip(&thread.places).take_while(|(now, before)| now == before).count();
        let is_same = same == self.places.len() && same == thread.places.len();
        thread.places.truncate(same);
        thread.frames.truncate(same);
        for &place in &self.places[same..] {
            thread.frames.push(self.codes.frame(memory, interpreter, layout, place)?);
            thread.places.push(place);
        }
        Some(is_same)
    }
}

/// Returns its code object and instruction, unless it only marks a call from C, and the frame that called it.
fn read_frame(memory: &Memory, pages: &mut Pages, layout: &Layout, frame: u64) -> Option<(Option<(u64, u64)>, u64)> {
    /// A frame of code belongs to its thread, a generator or a frame object.
    const LAST_OWNER_OF_CODE: u8 = 2;
    /// From 3.14, Python keeps flags in the low bits of a reference.
    const TAG_BITS: u64 = 3;
    let mut field = |offset: usize| pages.word(memory, frame.checked_add(offset as u64)?);
    let previous = field(layout.previous)?;
    if let Some(owner) = layout.owner
        && field(owner / 8 * 8)?.to_ne_bytes()[owner % 8] > LAST_OWNER_OF_CODE
    {
        return Some((None, previous));
    }
    Some((Some((field(layout.code)? & !TAG_BITS, field(layout.instruction)?)), previous))
}

/// Also returns whether each has its id. A new thread's state has none, or its parent's, until the thread runs.
fn list_threads(memory: &Memory, interpreter: &Interpreter, layout: &Layout, head: u64) -> (Vec<Found>, bool) {
    let names = names::all();
    let (mut threads, mut state, mut is_settled) = (Vec::new(), head, true);
    for _ in 0..MAX_THREADS {
        let Some(bytes) = memory.array::<STATE_BYTES>(state) else { break };
        let field = |offset| word_at(&bytes, offset).unwrap_or(0);
        if field(layout.interpreter) != interpreter.state {
            break;
        }
        let named = names.get(&field(layout.thread_ident));
        let tid = layout.thread_id.map(|offset| field(offset) as u32).or(named.map(|&(tid, _)| tid));
        match tid {
            Some(tid @ 1..) => {
                let name = named.filter(|&&(named_tid, _)| named_tid == tid).map(|(_, name)| Arc::clone(name));
                threads.push(Found { tid, state, ident: field(layout.thread_ident), name });
            }
            Some(0) => is_settled = false,
            None => {}
        }
        state = field(layout.next_thread);
    }
    // Of two with one id, the older is the right one.
    threads.reverse();
    threads.sort_by_key(|thread| thread.tid);
    let count = threads.len();
    threads.dedup_by_key(|thread| thread.tid);
    let is_settled = is_settled && state == 0 && threads.len() == count;
    (threads, is_settled)
}
