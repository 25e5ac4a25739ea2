//! What a recording says. `wire` gives each kind of record its number and its bytes.

use serde::{Deserialize, Serialize};

use crate::{FrameRecord, RequestEvent, RequestKey, SampleTimes, StackRecord, Stall};

/// The first chunk of every segment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    /// The host's name.
    pub host: String,
    /// Processes with the same boot id share a kernel. Empty where the system has none.
    pub boot_id: String,
    /// The process id, as the process saw it.
    pub pid: u32,
    /// Tells the process from others with its boot id and pid. Each copy of Tickline in it gives the same.
    #[serde(default)]
    pub instance: String,
    /// The name of its executable.
    #[serde(default)]
    pub program: String,
    /// The process's name when the segment began.
    pub label: String,
    /// Set by `tickline run`, to tell its captures from others in the directory.
    pub run: String,
    /// The same in all the processes of one program. Empty in a capture that was switched on while its process ran.
    #[serde(default)]
    pub program_id: String,
    /// What the system does not measure.
    pub unavailable: Vec<String>,
    /// What the ticks count: `tsc`, `cntvct` or `monotonic`.
    pub clock: String,
    /// When the capture began.
    pub origin: Reading,
    /// The segment's number in its capture, from 0.
    pub index: u64,
    /// The events, kept or lost, before this segment. A reader counts from it what it was not given.
    pub events_before: u64,
    /// Whether records between the previous segment and this one failed to reach the disk.
    pub follows_gap: bool,
    /// Whether the segments before it hold a transfer.
    #[serde(default)]
    pub has_transfers: bool,
}

/// Three clocks, read together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// The clock of the records.
    pub ticks: u64,
    /// `CLOCK_MONOTONIC`.
    pub monotonic_ns: u64,
    /// Unix time.
    pub wall_ns: u64,
}

/// The start of every chunk of records.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChunkHead {
    /// Taken after all the chunk's records.
    pub reading: Reading,
    /// The chunk repeats spans that earlier segments left open.
    pub restated: bool,
    /// As in [`Header`], before this chunk. A reader counts from it what damage has cost.
    pub events_before: u64,
}

/// A place in the code that records.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    /// What it records.
    pub kind: SiteKind,
    /// `None` if each record brings the name as its first value.
    pub name: Option<String>,
    /// Empty if it has none.
    pub domain: String,
    /// The source file.
    pub file: String,
    /// The line in `file`.
    pub line: u32,
    /// The keys of the values that each record brings, in order.
    pub keys: Vec<String>,
}

/// What a [`Site`] records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// An interval.
    Span,
    /// An interval that is the unit of sampling. Its first two values are its number and whether its inside was kept.
    Step,
    /// A moment.
    Event,
    /// A number over time, its only value.
    Counter,
    /// A [`Leg`](crate::Leg) of a transfer, by its name. Its values are the token and, for a send, the raw and wire bytes.
    Transfer,
    /// A stream, which records nothing itself. Its domain is its device's name.
    Stream,
}

impl SiteKind {
    /// Whether a [`Record::Begin`] of this kind stays open until an end.
    pub fn has_duration(self) -> bool {
        matches!(self, Self::Span | Self::Step | Self::Transfer)
    }
}

/// Names a step without needing it to be open, or in the same segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StepRef {
    /// The step's site.
    pub site: u32,
    /// The number that the program gave it.
    pub number: u64,
}

/// What a thread is working for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// The future that it is polling.
    pub task: Option<u32>,
    /// The step that covers it.
    pub step: Option<StepRef>,
    /// Sampling had left that step out, and its inside is written because it is slow.
    pub is_kept: bool,
}

/// An open span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanRef {
    /// On the current thread, with this many open spans begun after it.
    Depth(u32),
    /// Detached from its thread under this number.
    Task(u32),
}

/// Why records were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossCause {
    /// The rings had used up the memory budget.
    RingsFull,
    /// Spans that were open at once had used up their share of the memory budget.
    TooManyOpen,
    /// A device had not got to the events of so many spans that none was left.
    DeviceBehind,
    /// A stream was being captured into a graph.
    DeviceCapturing,
    /// A device's driver is missing, or gave an error.
    DeviceFailed,
    /// The disk had no room, or refused writes.
    WriteFailed,
    /// The same, in a forked child that has no recording to say so in. They are not this capture's events.
    ChildCannotWrite,
}

/// Records that were emitted and are not in the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Why.
    pub cause: LossCause,
    /// Whole spans, steps, events, counter samples and request events.
    pub events: u64,
    /// Parts of spans, such as fields that were recorded after the begin.
    pub details: u64,
    /// The ticks of the first loss. The record's own time is no earlier than the last.
    pub since: u64,
}

/// What a step's thread used, in the order of [`Usage::NAMES`]. `None` where the system does not keep count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage(pub [Option<u64>; 5]);

impl Usage {
    /// The CPU time is in nanoseconds in a recording.
    pub const NAMES: [&str; 5] =
        ["cpu_us", "voluntary_switches", "involuntary_switches", "minor_faults", "major_faults"];
}

/// One entry of a chunk. Each has a time, and most belong to the current thread.
#[derive(Clone, Debug, PartialEq)]
pub enum Record<'a> {
    /// A span or step begins, an event happens or a counter changes.
    Begin {
        /// Described by an earlier [`Record::Site`] of this segment.
        site: u32,
        /// See [`crate::fields`].
        fields: &'a [u8],
    },
    /// A span of the current thread ends.
    End {
        /// How many open spans began after it.
        depth: u32,
    },
    /// Describes a site.
    Site(u32, Box<Site>),
    /// Describes a thread and makes it current.
    Thread {
        /// Unlike `tid`, it is not used again.
        number: u32,
        /// The system's id.
        tid: u32,
        /// The system's name.
        name: &'a str,
    },
    /// Makes a described thread current.
    Switch(u32),
    /// The current thread has ended.
    ThreadExit,
    /// Applies to what the current thread begins from here on.
    Context(Context),
    /// More fields, each with its key.
    Fields(SpanRef, &'a [u8]),
    /// A span leaves the current thread.
    Detach {
        /// How many open spans began after it.
        depth: u32,
        /// Its number until it finishes.
        task: u32,
        /// It belongs to a future, and counts only from its [`Record::Start`].
        waits: bool,
    },
    /// A future is polled for the first time.
    Start {
        /// Its span.
        task: u32,
        /// The future that polls it.
        parent: Option<u32>,
    },
    /// A detached span ends. For a span of `tracing`, the recorder has lost sight of it.
    Finish {
        /// The span.
        task: u32,
        /// Ticks spent in polls, if it belongs to a future.
        busy: u64,
        /// The future was dropped before it completed.
        cancelled: bool,
    },
    /// Records were lost.
    Loss(Loss),
    /// The process has a new name.
    Label(&'a str),
    /// The capture ended in good order.
    CaptureEnd,
    /// Something about a request.
    Request(RequestKey, RequestEvent<'a>),
    /// Requests that a span or step works for. See [`crate::Member`].
    Members(SpanRef, &'a [u8]),
    /// A span of `tracing` is made. It counts from its first [`Record::Enter`] to its last [`Record::Exit`].
    Create {
        /// Its number until it is closed.
        task: u32,
        /// As in [`Record::Begin`].
        site: u32,
        /// As in [`Record::Begin`].
        fields: &'a [u8],
    },
    /// The current thread enters a created span.
    Enter(u32),
    /// The current thread leaves it.
    Exit(u32),
    /// No thread will enter it again. The record's time does not matter.
    Close(u32),
    /// A future's span begins in its first poll: a `Begin`, a `Detach` and a `Start` in one.
    BeginPolled {
        /// Its number until it finishes.
        task: u32,
        /// As in [`Record::Begin`].
        site: u32,
        /// As in [`Record::Begin`].
        fields: &'a [u8],
    },
    /// Comes before the end of a step.
    Usage(SpanRef, Usage),
    /// Comes before the end of a span or step.
    Verdict {
        /// Which.
        span: SpanRef,
        /// It took longer than its limit.
        is_slow: bool,
        /// Sampling had left its inside out, and it was written all the same.
        is_kept: bool,
    },
    /// The cause of an incident, which lasted until the record's time.
    Incident {
        /// In words.
        cause: &'a str,
        /// In ticks.
        since: u64,
    },
    /// Recording was off until the record's time.
    Paused {
        /// In ticks.
        since: u64,
    },
    /// As a [`Record::Detach`], of a span that turns out to have been waiting. It keeps its begin and its parents.
    Suspend {
        /// How many open spans began after it.
        depth: u32,
        /// Its number until it finishes.
        task: u32,
    },
    /// An open span begins to enqueue work on a device.
    Launch {
        /// Which.
        span: SpanRef,
        /// The site of the stream.
        stream: u32,
        /// No other launch of the capture has it.
        ticket: u64,
    },
    /// When a launch's work ran, in nanoseconds of its device's clock. `None` if that will never be known.
    Ran {
        /// As in the launch.
        ticket: u64,
        /// The start and the end.
        time: Option<(u64, u64)>,
    },
    /// A device's clock and `CLOCK_MONOTONIC`, read together.
    DeviceClock {
        /// The site of any of its streams.
        stream: u32,
        /// The device's reading.
        device_ns: u64,
        /// The middle of the host's readings before and after.
        monotonic_ns: u64,
        /// Half the time between those.
        error_ns: u64,
    },
    /// The capture has a transfer. It comes at the start of a chunk, and later segments say so in their headers.
    HasTransfers,
    /// Gives a text its number, for the stacks of this segment.
    Text(u32, &'a str),
    /// Gives a frame its number, from 1.
    Frame(u32, FrameRecord),
    /// A thread was found with one stack.
    Samples(StackRecord, SampleTimes),
    /// An engine or an event loop stood still.
    Stall(Box<Stall>),
    /// One field of a request, with its key.
    RequestField(RequestKey, &'a [u8]),
    /// As [`RequestEvent::Arrived`], of a request that arrived before the record's time.
    ArrivedEarlier {
        /// The request.
        key: RequestKey,
        /// The length of its prompt.
        prompt_tokens: u64,
        /// How long before.
        ago_ns: u64,
    },
    /// Something that the process was meant to record and cannot. It comes again in each segment.
    Warning {
        /// In words.
        text: &'a str,
        /// Events of requests are missing because of it.
        spoils_requests: bool,
    },
}
