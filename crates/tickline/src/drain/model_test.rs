//! The drain against a model: random entries go into rings, and the spans that a reader finds must be those that were made.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tickline_format::fields::{self, Value};
use tickline_format::{Header, Reading, Record, SiteKind, segment_name, segment_start};
use tickline_timeline::{Capture, Outcome, Sink, Slice, Timeline};

use super::checkpoint;
use super::merge::{Merger, Output};
use super::tail_sampling::TailSampler;
use super::thread::Thread;
use super::translate::Translator;
use crate::control::Level;
use crate::control::settings::SlowRules;
use crate::record::entry::{self, Kind, TAIL_SAMPLED};
use crate::record::ring::{Need, Pool, Writer};
use crate::record::site::Site;

const THREADS: usize = 3;
/// A tick is a nanosecond here.
const ORIGIN: u64 = 1_000_000_000;
const ACTION_NS: u64 = 1000;
const STEP_LIMIT: Duration = Duration::from_millis(1);

static SPAN: Site = Site::new(SiteKind::Span, Some("span"), "", Level::Core, ("", 0), &["serial"]);
static EVENT: Site = Site::new(SiteKind::Event, Some("event"), "", Level::Core, ("", 0), &["serial"]);
static STEP: Site = Site::new(SiteKind::Step, Some("step"), "", Level::Core, ("", 0), &["step", "sampled", "serial"]);

/// What a thread does next. An index is taken modulo what there is, and an action that has nothing to act on does nothing.
#[derive(Clone, Debug)]
enum Action {
    Begin,
    /// With how many open spans lie above it.
    End(usize),
    Event,
    AddField(usize),
    Detach(usize),
    /// Begins the span of a future.
    Poll,
    /// Ends a task of any thread.
    Finish(usize),
    /// Begins a step, whose inside may be sampled, or ends the one that is open.
    Step(bool),
    /// Lets so much time pass that every open step is slow.
    Stall,
    /// Has the drain make a round, which leaves so many of the latest actions to the next, and may begin a segment.
    Round(u64, bool),
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        30 => Just(Action::Begin),
        22 => Just(Action::End(0)),
        3 => (0..4_usize).prop_map(Action::End),
        6 => Just(Action::Event),
        5 => (0..4_usize).prop_map(Action::AddField),
        4 => (0..4_usize).prop_map(Action::Detach),
        4 => Just(Action::Poll),
        7 => (0..8_usize).prop_map(Action::Finish),
        10 => prop::bool::weighted(0.3).prop_map(Action::Step),
        1 => Just(Action::Stall),
        6 => (0..4_u64, any::<bool>()).prop_map(|(lag, begins_segment)| Action::Round(lag, begins_segment)),
    ]
}

/// A span, a step or an event.
#[derive(Clone, Debug, Default, PartialEq)]
struct Made {
    thread: u32,
    start: u64,
    end: u64,
    /// The number of the step that it began in.
    step: Option<u64>,
    late_field: Option<u64>,
}

/// A span by its id in the rings, and by its serial.
type Open = (u64, u64);

struct ModelThread {
    writer: Writer,
    stack: Vec<Open>,
    /// A step's serial is its number too.
    step: Option<Open>,
    told_step: Option<u64>,
}

struct Model {
    pool: &'static Pool,
    threads: [ModelThread; THREADS],
    tasks: Vec<Open>,
    now: u64,
    /// By serial.
    made: Vec<Made>,
    unsampled_steps: Vec<u64>,
}

impl Model {
    fn new() -> Self {
        let thread = |_| ModelThread { writer: Writer::new(), stack: Vec::new(), step: None, told_step: None };
        let model = Self {
            pool: Box::leak(Box::new(Pool::new(16, 0).unwrap())),
            threads: std::array::from_fn(thread),
            tasks: Vec::new(),
            now: ORIGIN,
            made: Vec::new(),
            unsampled_steps: Vec::new(),
        };
        for thread in 0..THREADS {
            model.write(thread, [entry::head(Kind::Thread, 0, thread as u32 + 1), 0], &[]);
        }
        model
    }

    /// Returns the entry's position.
    fn write(&self, thread: usize, head: [u64; 2], payload: &[u8]) -> u64 {
        let (writer, bytes) = (&self.threads[thread].writer, entry::HEAD_BYTES + payload.len());
        assert!(writer.has_room(Need::Open, bytes) || writer.grow(self.pool, Need::Open).is_some());
        let fill = |out: &mut [u8]| {
            entry::put_words(out, head).copy_from_slice(payload);
            bytes
        };
        // SAFETY: there is room, and `fill` keeps to it.
        unsafe { writer.write(bytes, fill) }
    }

    fn write_words(&self, thread: usize, kind: Kind, small: u32, words: &[u64]) {
        let payload: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        self.write(thread, [entry::head(kind, payload.len(), small), self.now], &payload);
    }

    fn begin(&mut self, thread: usize, kind: Kind, site: &'static Site, values: &[Value<'_>]) -> Open {
        let (serial, step) = (self.made.len() as u64, self.threads[thread].step.map(|(_, number)| number));
        if std::mem::replace(&mut self.threads[thread].told_step, step) != step {
            let is_tail_sampled = step.is_some_and(|step| self.unsampled_steps.contains(&step));
            let small = step.map_or(0, |_| STEP.register()) | if is_tail_sampled { TAIL_SAMPLED } else { 0 };
            self.write_words(thread, Kind::Context, small, &[0, step.unwrap_or(0), 0]);
        }
        let mut payload = Vec::new();
        for &value in values.iter().chain(&[Value::Unsigned(serial)]) {
            fields::push(&mut payload, value);
        }
        self.made.push(Made { thread: thread as u32 + 1, start: self.now, end: self.now, step, late_field: None });
        (self.write(thread, [entry::head(kind, payload.len(), site.register()), self.now], &payload), serial)
    }

    fn take_from_stack(&mut self, thread: usize, depth: usize) -> Option<Open> {
        let stack = &mut self.threads[thread].stack;
        let depth = depth.checked_rem(stack.len())?;
        Some(stack.remove(stack.len() - 1 - depth))
    }

    fn act(&mut self, thread: usize, action: &Action) {
        self.now += ACTION_NS;
        match *action {
            Action::Begin => {
                let span = self.begin(thread, Kind::Begin, &SPAN, &[]);
                self.threads[thread].stack.push(span);
            }
            Action::End(depth) => {
                if let Some((id, serial)) = self.take_from_stack(thread, depth) {
                    self.write(thread, [entry::end_head(id), self.now], &[]);
                    self.made[serial as usize].end = self.now;
                }
            }
            Action::Event => {
                self.begin(thread, Kind::Moment, &EVENT, &[]);
            }
            Action::AddField(depth) => {
                if let Some(&(id, serial)) = self.threads[thread].stack.iter().rev().nth(depth) {
                    let mut payload = id.to_ne_bytes().to_vec();
                    fields::push_keyed(&mut payload, "late", Value::Unsigned(self.now));
                    self.write(thread, [entry::head(Kind::Field, payload.len(), 0), 0], &payload);
                    self.made[serial as usize].late_field = Some(self.now);
                }
            }
            Action::Detach(depth) => {
                if let Some(span) = self.take_from_stack(thread, depth) {
                    self.write_words(thread, Kind::Detach, 0, &[span.0]);
                    self.tasks.push(span);
                }
            }
            Action::Poll => {
                let span = self.begin(thread, Kind::BeginPolled, &SPAN, &[]);
                self.tasks.push(span);
            }
            Action::Finish(index) => {
                if let Some(index) = index.checked_rem(self.tasks.len()) {
                    let (id, serial) = self.tasks.remove(index);
                    self.write_words(thread, Kind::Finish, 0, &[id, 0]);
                    self.made[serial as usize].end = self.now;
                }
            }
            Action::Step(is_sampled) => match self.threads[thread].step.take() {
                Some((id, serial)) => {
                    self.write_words(thread, Kind::StepEnd, 0, &[id]);
                    self.made[serial as usize].end = self.now;
                }
                None => {
                    let number = self.made.len() as u64;
                    let step =
                        self.begin(thread, Kind::Step, &STEP, &[Value::Unsigned(number), Value::Bool(is_sampled)]);
                    self.threads[thread].step = Some(step);
                    if !is_sampled {
                        self.unsampled_steps.push(number);
                    }
                }
            },
            Action::Stall => self.now += STEP_LIMIT.as_nanos() as u64,
            Action::Round(..) => {}
        }
    }

    fn end_everything(&mut self) {
        for thread in 0..THREADS {
            while !self.threads[thread].stack.is_empty() {
                self.act(thread, &Action::End(0));
            }
            if self.threads[thread].step.is_some() {
                self.act(thread, &Action::Step(true));
            }
        }
        while !self.tasks.is_empty() {
            self.act(0, &Action::Finish(0));
        }
    }

    /// All but the inside of the steps that are neither sampled nor slow.
    fn expected(&self) -> BTreeMap<u64, Made> {
        let is_dropped = |number: u64| {
            let step = &self.made[number as usize];
            self.unsampled_steps.contains(&number) && step.end - step.start <= STEP_LIMIT.as_nanos() as u64
        };
        (0..).zip(self.made.iter().cloned()).filter(|(_, made)| !made.step.is_some_and(is_dropped)).collect()
    }
}

fn reading(ticks: u64) -> Reading {
    Reading { ticks, monotonic_ns: ticks, wall_ns: ticks }
}

/// Stands where a capture does, and keeps its segments in memory.
struct Recording {
    sampler: TailSampler,
    now: u64,
    wants_segment: bool,
    /// Each with the time at which it began.
    segments: Vec<(u64, Vec<u8>)>,
}

impl Recording {
    fn new() -> Self {
        let mut translator = Translator::new(reading(ORIGIN), 1 << 20, [false; 5]);
        translator.watchdog.limits.ticks_in_ns = 1.0;
        translator.watchdog.limits.follow(&SlowRules { named: vec![("step".into(), STEP_LIMIT)], auto: false });
        let sampler = TailSampler::new(translator);
        let mut recording = Self { sampler, now: ORIGIN, wants_segment: false, segments: Vec::new() };
        recording.begin_segment(&mut []);
        recording
    }

    fn begin_segment(&mut self, threads: &mut [Thread]) {
        let (index, events_before) = (self.segments.len() as u64, self.sampler.translator.chunk.events);
        let mut bytes = segment_start(&Header { origin: reading(ORIGIN), index, events_before, ..Header::default() });
        checkpoint::write(&mut self.sampler.translator, threads, reading(self.now), |chunk| bytes.extend(chunk));
        self.segments.push((self.now, bytes));
    }

    fn round(&mut self, merger: &mut Merger, pool: &'static Pool, until: u64) {
        self.now = self.now.max(until);
        self.sampler.translator.chunk.begin_chunk(reading(self.now), false);
        merger.drain(pool, self, self.now);
        self.write_chunk(&mut merger.threads);
    }
}

impl Output for Recording {
    fn sampler(&mut self) -> &mut TailSampler {
        &mut self.sampler
    }

    fn write_chunk(&mut self, threads: &mut [Thread]) {
        let chunk = &mut self.sampler.translator.chunk;
        self.segments.last_mut().unwrap().1.extend(chunk.encoder.finish());
        chunk.begin_chunk(reading(self.now), false);
        if std::mem::take(&mut self.wants_segment) {
            self.begin_segment(threads);
        }
    }
}

struct Found {
    base_ns: u64,
    by_serial: BTreeMap<u64, Made>,
}

impl Sink for Found {
    const DRAWS: bool = false;

    fn slice(&mut self, slice: &Slice<'_>) {
        let field = |wanted| {
            slice.fields().find_map(|(key, value)| match value {
                Value::Unsigned(number) if key == wanted => Some(number),
                _ => None,
            })
        };
        let Some(serial) = field("serial") else { return };
        assert!(matches!(slice.outcome, Outcome::Ended | Outcome::Moment), "{serial} is {:?}", slice.outcome);
        let (start, end) = (self.base_ns + slice.time.start, self.base_ns + slice.time.end);
        let step = slice.step.map(|step| step.number).filter(|&number| number != serial);
        let made = Made { thread: slice.thread, start, end, step, late_field: field("late") };
        assert_eq!(self.by_serial.insert(serial, made), None, "{serial} came twice");
    }
}

fn read(folder: &Path) -> BTreeMap<u64, Made> {
    let timeline = Timeline::new(vec![Capture::open(folder).unwrap()]);
    let mut found = Found { base_ns: timeline.base_ns, by_serial: BTreeMap::new() };
    assert_eq!(timeline.walk(&mut found, drop).unwrap().warnings, [""; 0]);
    found.by_serial
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_reader_finds_the_spans_that_were_made(actions in prop::collection::vec((0..THREADS, action()), 0..400)) {
        let (mut model, mut merger, mut recording) = (Model::new(), Merger::default(), Recording::new());
        for (thread, action) in &actions {
            model.act(*thread, action);
            if let Action::Round(lag, begins_segment) = *action {
                recording.wants_segment = begins_segment;
                recording.round(&mut merger, model.pool, model.now - lag * ACTION_NS);
            }
        }
        model.end_everything();
        recording.round(&mut merger, model.pool, model.now);
        recording.sampler.translator.chunk.push(model.now, &Record::CaptureEnd);
        recording.write_chunk(&mut merger.threads);
        prop_assert_eq!(recording.sampler.translator.room.bytes(), 1 << 20, "memory is still charged");

        let folder = tempfile::tempdir().unwrap();
        let path = |index: usize| folder.path().join(segment_name(index as u64));
        for (index, (_, bytes)) in recording.segments.iter().enumerate() {
            fs::write(path(index), bytes).unwrap();
        }
        let expected = model.expected();
        prop_assert_eq!(&read(folder.path()), &expected);

        // The later segments alone still hold all that ended in them. A task's thread is not repeated.
        let first_kept = recording.segments.len() / 2;
        for index in 0..first_kept {
            fs::remove_file(path(index)).unwrap();
        }
        let found = read(folder.path());
        for (serial, made) in expected.into_iter().filter(|(_, made)| made.end > recording.segments[first_kept].0) {
            prop_assert_eq!(found.get(&serial).map(|found| Made { thread: made.thread, ..found.clone() }), Some(made));
        }
    }
}
