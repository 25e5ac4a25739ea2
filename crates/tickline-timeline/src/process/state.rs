//! What is known of one capture, as far as it has been read.

use std::num::NonZero;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use tickline_format::{MAX_TASKS, Reading, SpanRef, StepRef};

use super::batches::Batches;
use super::enqueued::Enqueued;
use super::launches::Launches;
use super::open::{OpenSpans, SpanId};
use super::other_copies::{OtherCopies, Step};
use super::requests::Requests;
use super::slice_builder::SliceBuilder;
use super::stack_lanes::StackLanes;
use crate::clock::Clock;
use crate::limits::{Limits, block_bytes};
use crate::tracks::{LaneIds, Tracks};
use crate::{Capture, Lost, Process, Sink, table};

#[derive(Default)]
pub(super) struct Thread {
    pub(super) tid: u32,
    pub(super) track: usize,
    /// Its open spans, outermost first.
    pub(super) stack: Vec<usize>,
    /// The `tracing` spans that it is inside, outermost first.
    pub(super) entered: Vec<Entered>,
    pub(super) task: Option<SpanId>,
    pub(super) step: Option<StepRef>,
    pub(super) is_in_kept_step: bool,
    pub(super) enqueued: Enqueued,
}

/// A span of `tracing` that a thread has entered and not yet left.
pub(super) struct Entered {
    pub(super) span: SpanId,
    pub(super) since: u64,
    /// How many of the thread's own spans were open then.
    pub(super) spans_outside: usize,
    /// The future that was being polled then.
    pub(super) task: Option<SpanId>,
    /// No thread had entered it before.
    pub(super) is_first: bool,
}

/// The open span that has each task number.
#[derive(Default)]
pub(super) struct Tasks(Vec<Option<NonZero<u32>>>);

impl Tasks {
    #[inline]
    pub(super) fn get(&self, task: u32) -> Option<usize> {
        Some((*self.0.get(task as usize)?)?.get() as usize - 1)
    }

    /// Returns `None` if the number is taken or too high.
    #[inline]
    pub(super) fn insert(&mut self, task: u32, span: usize) -> Option<()> {
        if task as usize >= MAX_TASKS || self.get(task).is_some() {
            return None;
        }
        *table::entry(&mut self.0, task as usize) = NonZero::new(span as u32 + 1);
        Some(())
    }

    #[inline]
    pub(super) fn remove(&mut self, task: u32) -> Option<usize> {
        Some(self.0.get_mut(task as usize)?.take()?.get() as usize - 1)
    }

    /// Returns the spans.
    pub(super) fn clear(&mut self) -> Vec<u32> {
        let mut spans = Vec::with_capacity(self.0.iter().flatten().count());
        spans.extend(self.0.iter_mut().filter_map(|span| Some(span.take()?.get() - 1)));
        spans
    }

    /// What it takes once it has room for `task`.
    pub(super) fn bytes_with(&self, task: u32) -> usize {
        self.0.len().max(task as usize + 1) * table::item_bytes::<u32>()
    }
}

/// What `memory` counts besides the tables, which know their own sizes.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) reserved_bytes: usize,
    pub(super) launch_bytes: usize,
    pub(super) decoder_bytes: usize,
    /// The most fields and members that a span has had, in bytes.
    pub(super) longest_fields: usize,
    pub(super) longest_members: usize,
    /// The hashes of the counters' names.
    pub(super) counters: HashSet<u64>,
    pub(super) counter_bytes: usize,
}

pub(crate) struct State {
    pub(crate) clock: Clock,
    /// What was met or reported as lost, counted as the recorder counts it.
    pub(crate) events: u64,
    pub(crate) lost: Vec<Lost>,
    pub(crate) has_ended: bool,
    /// What the process said that it could not record, and whether that includes events of requests.
    pub(super) warnings: Vec<String>,
    pub(super) has_spoilt_requests: bool,
    /// While restated spans are read: those that began before this time have been cut off once already.
    pub(crate) restating_after: Option<u64>,
    /// Set to the limit once the open spans have outgrown it. No record is taken after that.
    pub(crate) exceeded_limit: Option<usize>,
    pub(super) limits: Limits,
    pub(super) tally: Tally,
    pub(super) builder: SliceBuilder,
    pub(super) requests: Requests,
    pub(super) batches: Batches,
    pub(super) open: OpenSpans,
    pub(super) stacks: StackLanes,
    /// The current thread is out of `threads`, so that reaching it costs nothing.
    pub(super) current: Option<(u32, Thread)>,
    pub(super) threads: HashMap<u32, Thread>,
    pub(super) tasks: Tasks,
    /// It has had no launch, has no `other_copies`, and need not count its memory.
    pub(super) is_plain: bool,
    pub(super) launches: Launches,
    /// By stream, when the last work that was given ends.
    pub(super) stream_ends: HashMap<u32, u64>,
    /// Set if the process has other copies of the library.
    pub(super) other_copies: Option<Box<OtherCopies>>,
    /// The step of such a copy that covers what is beginning.
    pub(super) other_copys_step: Option<Rc<Step>>,
}

impl State {
    pub(crate) fn new(process: Process, capture: &Capture, lane_ids: LaneIds, limits: Limits) -> Self {
        let clock = capture.clock();
        let placement = &capture.placement;
        let other_copies = placement
            .shared
            .is_some()
            .then(|| Box::new(OtherCopies::new(&placement.other_copies, clock.clone(), limits.edges)));
        let stopped = placement.pause_ns.map(|pause| clock.now().saturating_sub(pause));
        // Each second reader has the paths of its segments.
        let paths = capture.segments.iter().chain(placement.other_copies.iter().flat_map(|(_, segments)| segments));
        let path_bytes: usize = paths.map(|file| size_of_val(file) + block_bytes(file.path.as_os_str().len())).sum();
        let reserved_bytes =
            path_bytes + limits.reserved_bytes(capture.header.has_transfers, placement.other_copies.len());
        Self {
            is_plain: other_copies.is_none() && limits.bytes.is_none(),
            launches: Launches::new(&capture.segments, limits.launch_results),
            stream_ends: HashMap::default(),
            other_copies,
            other_copys_step: None,
            clock,
            events: 0,
            lost: Vec::new(),
            has_ended: false,
            warnings: Vec::new(),
            has_spoilt_requests: false,
            restating_after: None,
            exceeded_limit: None,
            limits,
            tally: Tally { reserved_bytes, ..Tally::default() },
            builder: SliceBuilder::new(process, Tracks::new(lane_ids, stopped, limits.retired_threads)),
            requests: Requests::new(&limits),
            batches: Batches::new(limits.last_batch_bytes),
            open: OpenSpans::default(),
            stacks: StackLanes::new(capture.resolver, limits.stack_bytes),
            current: None,
            threads: HashMap::default(),
            tasks: Tasks::default(),
        }
    }

    pub(crate) fn process(&self) -> &Process {
        &self.builder.process
    }

    pub(crate) fn begin_segment(&mut self) {
        self.stacks.begin_segment();
    }

    pub(crate) fn has_stacks(&self) -> bool {
        self.stacks.has_samples
    }

    pub(crate) fn end_chunk(&mut self, sink: &mut impl Sink) {
        self.stacks.end_stale(self.clock.now(), &mut self.builder, sink);
    }

    pub(crate) fn begin_chunk(&mut self, reading: Reading) {
        self.clock.learn(reading);
        if let Some(other_copies) = &mut self.other_copies {
            other_copies.read_ahead(self.clock.now());
        }
    }

    pub(super) fn find(&self, span: SpanRef) -> Option<usize> {
        match span {
            SpanRef::Depth(depth) => self.current.as_ref()?.1.stack.iter().nth_back(depth as usize).copied(),
            SpanRef::Task(task) => self.tasks.get(task),
        }
    }

    pub(super) fn task_id(&self, task: u32) -> Option<SpanId> {
        self.open.id(self.tasks.get(task)?)
    }

    #[inline]
    pub(super) fn take_from_thread(&mut self, depth: u32) -> Option<usize> {
        let stack = &mut self.current.as_mut()?.1.stack;
        if depth == 0 { stack.pop() } else { Some(stack.remove(stack.len().checked_sub(depth as usize + 1)?)) }
    }
}
