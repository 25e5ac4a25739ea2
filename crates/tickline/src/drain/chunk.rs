//! The chunk being built, and what its segment has been told so far.

use tickline_format::fields::{self, Value};
use tickline_format::{ChunkHead, Context, Encoder, Loss, Reading, Record, SiteKind};
use tickline_timeline::entry;

use super::thread::Thread;
use crate::record::site::{OWN_COUNTERS, Site};
use crate::record::warnings;

pub(super) struct ChunkBuilder {
    pub(super) encoder: Encoder,
    /// Spans, events, counter samples and request events, kept or lost.
    pub(super) events: u64,
    pub(super) lost_events: u64,
    pub(super) has_transfers: bool,
    /// By site.
    is_described: Vec<bool>,
    /// How many of the process's warnings the segment has.
    warnings: usize,
    /// Each chunk names its thread and that one's context anew, so that it does not need the chunk before it.
    current_thread: Option<u32>,
    /// From 1.
    serial: u64,
}

impl ChunkBuilder {
    pub(super) fn new(reading: Reading) -> Self {
        Self {
            encoder: Encoder::new(ChunkHead { reading, ..ChunkHead::default() }),
            events: 0,
            lost_events: 0,
            has_transfers: false,
            is_described: Vec::new(),
            warnings: 0,
            current_thread: None,
            serial: 1,
        }
    }

    pub(super) fn begin_chunk(&mut self, reading: Reading, is_checkpoint: bool) {
        self.encoder.restart(ChunkHead { reading, restated: is_checkpoint, events_before: self.events });
        (self.current_thread, self.serial) = (None, self.serial + 1);
    }

    /// Begins the first chunk of a segment's checkpoint.
    pub(super) fn begin_segment(&mut self, reading: Reading, threads: &mut [Thread]) {
        self.encoder.begin_segment(ChunkHead::default());
        self.begin_chunk(reading, true);
        self.is_described.clear();
        self.warnings = 0;
        for thread in threads {
            thread.is_described = false;
        }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.encoder.is_full()
    }

    #[inline]
    pub(super) fn push(&mut self, ticks: u64, record: &Record<'_>) {
        self.encoder.push(ticks, record);
    }

    pub(super) fn push_untimed(&mut self, record: &Record<'_>) {
        self.encoder.push_untimed(record);
    }

    #[inline]
    pub(super) fn begin(&mut self, ticks: u64, site: u32, fields: &[u8]) {
        self.describe(site);
        self.push(ticks, &Record::Begin { site, fields });
    }

    #[inline]
    pub(super) fn describe(&mut self, number: u32) {
        if !std::mem::replace(entry(&mut self.is_described, number as usize), true)
            && let Some(site) = Site::numbered(number)
        {
            self.has_transfers |= site.kind == SiteKind::Transfer;
            self.push_untimed(&Record::Site(number, Box::new(site.describe())));
        }
    }

    pub(super) fn add_new_warnings(&mut self) {
        while let Some(warning) = warnings::nth(self.warnings) {
            self.push_untimed(&warning);
            self.warnings += 1;
        }
    }

    /// Before a record that belongs to a thread.
    #[inline]
    pub(super) fn select(&mut self, thread: &mut Thread) {
        if self.current_thread.replace(thread.number) == Some(thread.number) {
            return;
        }
        if std::mem::replace(&mut thread.is_described, true) {
            self.push_untimed(&Record::Switch(thread.number));
        } else {
            self.push_untimed(&Record::Thread { number: thread.number, tid: thread.tid, name: &thread.name });
            thread.written_context = Default::default();
        }
    }

    /// Before something begins on a thread.
    #[inline]
    pub(super) fn select_in_context(&mut self, thread: &mut Thread) {
        self.select_in(thread, thread.context);
    }

    #[inline]
    pub(super) fn select_in(&mut self, thread: &mut Thread, context: Context) {
        self.select(thread);
        // A task's number is used again, so its id has to be the same too.
        let wanted = (self.serial, thread.task_id, context);
        if std::mem::replace(&mut thread.written_context, wanted) != wanted {
            if let Some(step) = context.step {
                self.describe(step.site);
            }
            self.push_untimed(&Record::Context(context));
        }
    }

    pub(super) fn end_thread(&mut self, thread: &mut Thread, ticks: u64) {
        self.select(thread);
        self.push(ticks, &Record::ThreadExit);
        (self.current_thread, thread.is_described) = (None, false);
    }

    pub(super) fn lose(&mut self, loss: Loss, now: u64) {
        self.events += loss.events;
        self.lost_events += loss.events;
        self.push(now, &Record::Loss(loss));
    }

    /// Records a counter of Tickline's own.
    pub(super) fn sample(&mut self, ticks: u64, name: &str, value: f64) {
        let mut values = Vec::new();
        fields::push(&mut values, Value::Text(name));
        fields::push(&mut values, Value::F64(value));
        if let site @ 1.. = OWN_COUNTERS.register() {
            self.events += 1;
            self.begin(ticks, site, &values);
        }
    }
}
