//! The stacks of threads, and how a segment lists their frames.
//!
//! A segment gives each text and each frame a number when it first needs them. A frame names its caller, so one number
//! stands for a whole stack.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{Encoder, Record};

/// A deeper stack loses its outermost frames.
pub const MAX_FRAMES: usize = 256;
/// The most of a function's name, or of a path, that is recorded.
pub const MAX_NAME_BYTES: usize = 256;

/// What a thread was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadState {
    /// It had a core.
    #[default]
    Running,
    /// It was waiting for one.
    Descheduled,
    /// It was waiting for Python's global lock.
    Gil,
    /// It was waiting for a lock, a condition, a queue or another thread.
    Lock,
    /// It was waiting for time to pass.
    Sleep,
    /// It was waiting for a file, a pipe or a socket.
    Io,
    /// It was waiting for a child process.
    Child,
    /// It was waiting for anything else, or the system does not say for what.
    Blocked,
}

impl ThreadState {
    /// Whether it could not have used a core.
    pub fn is_blocked(self) -> bool {
        !matches!(self, Self::Running | Self::Descheduled)
    }

    /// To follow "the thread was".
    pub fn words(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Descheduled => "waiting for a core",
            Self::Gil => "waiting for the GIL",
            Self::Lock => "waiting for a lock or another thread",
            Self::Sleep => "sleeping",
            Self::Io => "waiting for I/O",
            Self::Child => "waiting for a child process",
            Self::Blocked => "blocked",
        }
    }
}

/// A program or a shared library.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binary {
    /// Where the process loaded it from.
    pub path: Arc<str>,
    /// In hexadecimal. Empty if it has none.
    pub build_id: Arc<str>,
}

impl Binary {
    /// Its path without the folders.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is the C library, or one of those that come with that and the compiler.
    pub fn is_c_library(&self) -> bool {
        let starts = ["libc.", "libc-", "libm.", "libpthread", "librt", "ld-", "libgcc", "libstdc++", "[vdso]"];
        starts.iter().any(|start| self.name().starts_with(start))
    }
}

/// One call in a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Its name. A native one without a symbol is named by its file and address.
    pub function: Arc<str>,
    /// The source file. Empty for native code, unless a reader has found debug information.
    pub file: Arc<str>,
    /// In `file`, or 0.
    pub line: u32,
    /// Set for native code.
    pub binary: Option<Arc<Binary>>,
    /// That of the instruction, in `binary`.
    pub address: u64,
}

impl Frame {
    /// `FILE:LINE`, or else the binary's name.
    pub fn location(&self) -> String {
        match &self.binary {
            Some(binary) if self.file.is_empty() => binary.name().to_owned(),
            _ => format!("{}:{}", self.file, self.line),
        }
    }
}

/// Stacks are hashed a hundred times a second, and these tell nearly all frames apart.
impl Hash for Frame {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.function.len(), self.function.as_bytes().last(), self.file.len(), self.line, self.address).hash(hasher);
    }
}

/// What a sample found a thread doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadStack {
    /// The system's id.
    pub tid: u32,
    /// Python's name for it, or else the system's.
    pub thread_name: Arc<str>,
    /// Whether it ran or waited.
    pub state: ThreadState,
    /// The system call that it waited in, if that is known.
    pub call: Cow<'static, str>,
    /// It had Python's global lock.
    pub holds_gil: bool,
    /// Outermost first. Running native code has none unless its thread has a timer.
    pub frames: Vec<Arc<Frame>>,
}

impl ThreadStack {
    /// What a picture shows below the innermost frame: what the thread waited for, or that its code was not seen.
    pub fn remark(&self) -> Option<String> {
        match self.state {
            ThreadState::Running if self.frames.is_empty() => Some("[running native code]".to_owned()),
            ThreadState::Running => None,
            state if self.call.is_empty() => Some(format!("[{}]", state.words())),
            state => Some(format!("[{}: {}]", state.words(), self.call)),
        }
    }
}

/// A [`Frame`] in a recording. Each text is the number of a [`Record::Text`], and 0 is the empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "they are as in `Frame` and `Binary`")]
pub struct FrameRecord {
    /// The number of the frame that called it, or 0.
    pub caller: u32,
    pub function: u32,
    pub file: u32,
    pub line: u32,
    pub binary: u32,
    pub build_id: u32,
    pub address: u64,
}

/// A [`ThreadStack`] in a recording, whose texts are numbers too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "they are as in `ThreadStack`")]
pub struct StackRecord {
    pub tid: u32,
    pub thread_name: u32,
    pub state: ThreadState,
    pub call: u32,
    pub holds_gil: bool,
    /// The number of its innermost frame, or 0.
    pub frame: u32,
}

/// When a stack was sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SampleTimes {
    /// How often.
    pub count: u32,
    /// The ticks from the first of them to the last, and from that to the record's time.
    pub length: u64,
    /// See `length`.
    pub age: u64,
    /// The time that one sample stands for.
    pub period_us: u32,
    /// They lie anywhere in that time, and not one after the other. Every sample is in one summary, and those that were kept
    /// with their times are in another record too.
    pub is_summary: bool,
}

/// What the current segment has been told.
#[derive(Default)]
pub struct StackEncoder {
    texts: HashMap<Arc<str>, u32>,
    frames: HashMap<(u32, Arc<Frame>), u32>,
}

impl StackEncoder {
    /// Adds a [`Record::Samples`], after whatever it needs.
    pub fn push(&mut self, encoder: &mut Encoder, ticks: u64, stack: &ThreadStack, times: SampleTimes) {
        let mut frame = 0;
        for next in &stack.frames[stack.frames.len().saturating_sub(MAX_FRAMES)..] {
            frame = self.frame(encoder, frame, next);
        }
        let (thread_name, call) = (self.text(encoder, &stack.thread_name), self.text(encoder, &stack.call));
        let ThreadStack { tid, state, holds_gil, .. } = *stack;
        encoder.push(ticks, &Record::Samples(StackRecord { tid, thread_name, state, call, holds_gil, frame }, times));
    }

    fn frame(&mut self, encoder: &mut Encoder, caller: u32, frame: &Arc<Frame>) -> u32 {
        let key = (caller, Arc::clone(frame));
        if let Some(&number) = self.frames.get(&key) {
            return number;
        }
        let (binary, build_id) = frame.binary.as_ref().map_or(("", ""), |binary| (&binary.path, &binary.build_id));
        let [function, file, binary, build_id] =
            [&*frame.function, &frame.file, binary, build_id].map(|text| self.text(encoder, text));
        let record = FrameRecord { caller, function, file, line: frame.line, binary, build_id, address: frame.address };
        let number = self.frames.len() as u32 + 1;
        encoder.push_untimed(&Record::Frame(number, record));
        self.frames.insert(key, number);
        number
    }

    fn text(&mut self, encoder: &mut Encoder, text: &str) -> u32 {
        let text = &text[..text.floor_char_boundary(MAX_NAME_BYTES)];
        if text.is_empty() {
            return 0;
        }
        if let Some(&number) = self.texts.get(text) {
            return number;
        }
        let number = self.texts.len() as u32 + 1;
        encoder.push_untimed(&Record::Text(number, text));
        self.texts.insert(text.into(), number);
        number
    }
}

/// The texts and frames of the current segment.
#[derive(Default)]
pub struct StackDecoder {
    texts: HashMap<u32, Arc<str>>,
    /// Each with its caller.
    frames: HashMap<u32, (u32, Arc<Frame>)>,
    bytes: usize,
}

impl StackDecoder {
    /// More than an entry of either table takes besides its text, also while the table grows.
    const ENTRY_BYTES: usize = 320;

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// For a [`Record::Text`].
    pub fn add_text(&mut self, number: u32, text: &str) {
        self.bytes += Self::ENTRY_BYTES + text.len();
        self.texts.insert(number, text[..text.floor_char_boundary(MAX_NAME_BYTES)].into());
    }

    /// For a [`Record::Frame`]. It stays unknown if damage has taken one of its texts.
    pub fn add_frame(&mut self, number: u32, record: FrameRecord) {
        let FrameRecord { caller, function, file, line, binary, build_id, address } = record;
        let texts = [function, file, binary, build_id].map(|text| self.text(text));
        if let [Some(function), Some(file), Some(path), Some(build_id)] = texts {
            let binary = (binary != 0).then(|| Arc::new(Binary { path, build_id }));
            self.bytes += Self::ENTRY_BYTES;
            self.frames.insert(number, (caller, Arc::new(Frame { function, file, line, binary, address })));
        }
    }

    /// `None` if a part of it is unknown.
    pub fn stack(&self, record: StackRecord) -> Option<ThreadStack> {
        let StackRecord { tid, thread_name, state, call, holds_gil, frame: mut number } = record;
        let mut frames = Vec::new();
        while number != 0 {
            let (caller, frame) = self.frames.get(&number).filter(|_| frames.len() < MAX_FRAMES)?;
            frames.push(Arc::clone(frame));
            number = *caller;
        }
        frames.reverse();
        let (thread_name, call) = (self.text(thread_name)?, self.text(call)?.to_string().into());
        Some(ThreadStack { tid, thread_name, state, call, holds_gil, frames })
    }

    fn text(&self, number: u32) -> Option<Arc<str>> {
        if number == 0 { Some(Arc::default()) } else { self.texts.get(&number).cloned() }
    }
}
