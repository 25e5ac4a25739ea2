//! A span, a step or an event, as a walk gives it.

use std::borrow::Cow;

use tickline_format::fields::Value;
use tickline_format::{Member, Passage, Phase, RequestKey, Site, SiteKind, StepRef, Usage};

use crate::{Interval, Process, Track};

pub(crate) const STACK_DOMAIN: &str = "stack";
pub(crate) const STATE_DOMAIN: &str = "request.state";

/// A slice that an arrow is tied to.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    /// The [`Process::index`] of its process.
    pub process: u32,
    /// Of its process.
    pub pid: u32,
    /// Of its track.
    pub tid: u32,
    /// As in its slice.
    pub drawn: Interval,
    /// As in its slice.
    pub depth: u32,
    /// Its [`Slice::serial`].
    pub serial: u64,
}

/// How a slice came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// In the usual way.
    Ended,
    /// It is an event, with no length.
    Moment,
    /// Its future was dropped before it completed.
    Cancelled,
    /// The recording holds only a part of it.
    Unfinished,
}

/// What the members of a span or step add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// How many there are.
    pub size: u32,
    /// How many of them it decodes for.
    pub decoding: u32,
    /// How many of them it takes in a prompt for.
    pub prefilling: u32,
    /// The tokens of prompts that it takes in.
    pub prefill_tokens: u32,
    /// The tokens that are scheduled for all of them.
    pub tokens: u64,
}

impl Batch {
    /// Counts one more in.
    #[inline]
    pub fn add(&mut self, member: Member) {
        self.size = self.size.saturating_add(1);
        self.tokens = self.tokens.saturating_add(member.tokens.into());
        match member.phase {
            Phase::Prefill => {
                self.prefilling = self.prefilling.saturating_add(1);
                self.prefill_tokens = self.prefill_tokens.saturating_add(member.tokens);
            }
            Phase::Decode => self.decoding = self.decoding.saturating_add(1),
            Phase::NotGiven => {}
        }
    }
}

/// How the members of a batch differ from those of the one before it.
#[derive(Default)]
pub(crate) struct BatchChange {
    /// In the order of their keys, like `left`.
    pub(crate) joined: Vec<RequestKey>,
    pub(crate) left: Vec<RequestKey>,
}

/// Knows the ids behind the keys of requests.
pub(crate) trait RequestIds {
    fn id(&self, key: RequestKey) -> Cow<'_, str>;
}

/// What a slice on a device's lane has besides its time.
#[derive(Clone, Debug)]
pub struct OnDevice {
    /// The device's name.
    pub device: std::rc::Rc<str>,
    /// From when the host began to enqueue it, until it began to run.
    pub launch_delay_ns: u64,
    /// The most that either of its ends is off by.
    pub error_ns: u64,
    /// The device's clock less the host's `CLOCK_MONOTONIC`, at its end.
    pub offset_ns: i64,
    /// How much faster the device's clock has run so far, in parts a million, and the most that this is off by.
    pub drift_ppm: Option<[f64; 2]>,
    /// What is wrong with its timestamps. If anything is, it is drawn as a moment at its launch.
    pub flag: Option<&'static str>,
}

/// A span, a step or an event.
#[derive(Clone, Copy)]
pub struct Slice<'a> {
    /// Where it ran.
    pub process: &'a Process,
    /// The id of the thread that began it, or 0.
    pub thread: u32,
    /// Where it is drawn.
    pub track: &'a Track,
    /// Where it is in the code.
    pub site: &'a Site,
    /// A small number that stands for `site` within the process, for caches.
    pub site_index: usize,
    /// Its site's number in the recording. `None` if Tickline drew it, and the program did not record it.
    pub site_number: Option<u32>,
    /// Rises with each slice of the process.
    pub serial: u64,
    /// When it ran.
    pub time: Interval,
    /// `time`, moved by nanoseconds so that no two edges on the track tie. For pictures only.
    pub drawn: Interval,
    /// How many slices it is drawn inside.
    pub depth: usize,
    /// `drawn` is only the part of it that a [`Cut`](crate::Cut) has left.
    pub is_clipped: bool,
    /// The part of `time` in which none of its children was open.
    pub self_ns: u64,
    /// For a future, the time spent in its polls.
    pub busy_ns: Option<u64>,
    /// How it ended.
    pub outcome: Outcome,
    /// The step that covered its begin.
    pub step: Option<StepRef>,
    /// The [`Process::index`] of that step, which another copy of Tickline in the process may have recorded.
    pub step_process: usize,
    /// It is not drawn inside that step, because it ran on another thread or task.
    pub is_away_from_step: bool,
    /// It took longer than its limit.
    pub is_slow: bool,
    /// It is a step that sampling had left out, and its inside was recorded all the same.
    pub is_kept: bool,
    /// It is a span inside such a step, and so no fair sample of its kind.
    pub is_in_kept_step: bool,
    /// For a step, what its thread used.
    pub usage: Option<&'a Usage>,
    /// It is given whether or not the members are.
    pub batch: Batch,
    /// Set if it is work on a device.
    pub on_device: Option<&'a OnDevice>,
    /// The part of `time` in which work that its thread had enqueued was still running, and what ran longest.
    pub device_wait: Option<(u64, &'a str)>,
    /// The request whose lane it is on.
    pub request: Option<RequestKey>,
    pub(crate) members: &'a [u8],
    /// If it is set, the args list this in place of all the members.
    pub(crate) batch_change: Option<&'a BatchChange>,
    pub(crate) ids: Option<&'a dyn RequestIds>,
    pub(crate) fields: &'a [u8],
    /// A key may be in `fields` twice.
    pub(crate) is_amended: bool,
}

impl<'a> Slice<'a> {
    /// One that comes from no recording, with `fields` as a record of `site` would have them. The caller sets the rest.
    #[inline(always)]
    pub fn new(process: &'a Process, track: &'a Track, site: &'a Site, fields: &'a [u8]) -> Self {
        Self {
            process,
            track,
            site,
            thread: 0,
            site_index: 0,
            site_number: None,
            serial: 0,
            time: Interval::default(),
            drawn: Interval::default(),
            depth: 0,
            is_clipped: false,
            self_ns: 0,
            busy_ns: None,
            outcome: Outcome::Ended,
            step: None,
            step_process: process.index,
            is_away_from_step: false,
            is_slow: false,
            is_kept: false,
            is_in_kept_step: false,
            usage: None,
            batch: Batch::default(),
            on_device: None,
            device_wait: None,
            request: None,
            members: &[],
            batch_change: None,
            ids: None,
            fields,
            is_amended: false,
        }
    }

    /// The site's name, or the one given at run time.
    #[inline]
    pub fn name(&self) -> &'a str {
        self.site.split_name(self.fields).0
    }

    /// Whether Tickline drew it, and the program did not record it.
    pub fn is_derived(&self) -> bool {
        self.site_number.is_none()
    }

    /// Whether it is a frame of a sampled stack.
    pub fn is_frame(&self) -> bool {
        self.is_derived() && self.site.domain == STACK_DOMAIN
    }

    /// If it is a state of a request: of which. It is given before the request is.
    pub fn as_state(&self) -> Option<RequestKey> {
        self.request.filter(|_| self.is_derived() && self.site.domain == STATE_DOMAIN)
    }

    /// If it is a step: which, and whether sampling chose it.
    #[inline(always)]
    pub fn as_step(&self) -> Option<(StepRef, bool)> {
        let site = self.site_number.filter(|_| self.site.kind == SiteKind::Step)?;
        let (number, is_sampled) = self.site.split_name(self.fields).1.step()?;
        Some((StepRef { site, number }, is_sampled))
    }

    /// If it is a part of a transfer: which.
    #[inline(always)]
    pub fn passage(&self) -> Option<Passage> {
        if self.site.kind == SiteKind::Transfer { self.site.passage(self.fields) } else { None }
    }

    /// The requests that it names.
    pub fn members(&self) -> impl Iterator<Item = Member> + Clone + use<'a> {
        Member::list(self.members)
    }

    /// The id of one of its members.
    pub fn id_of(&self, member: RequestKey) -> Cow<'a, str> {
        self.ids.map(|ids| ids.id(member)).unwrap_or_default()
    }

    /// The same slice, with all its members in its [`args`](Self::args) however many they are.
    pub fn unabridged(&self) -> Self {
        Self { batch_change: None, ..*self }
    }

    pub(crate) fn anchor(&self) -> Anchor {
        Anchor {
            process: self.process.index as u32,
            pid: self.process.pid,
            tid: self.track.tid,
            drawn: self.drawn,
            depth: self.depth as u32,
            serial: self.serial,
        }
    }

    /// The last value of each key.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let mut rest = self.site.keyed(self.fields);
        // Only the site's own keys can come again: later ones replace each other as they are recorded.
        let mut replaceable = if self.is_amended { self.site.keys.len() } else { 0 };
        std::iter::from_fn(
            #[inline(always)]
            move || {
                loop {
                    let (key, value) = rest.next()?;
                    let is_replaced = replaceable > 0 && rest.clone().any(|(later, _)| later == key);
                    replaceable = replaceable.saturating_sub(1);
                    if !is_replaced && !matches!(value, Value::Absent) {
                        return Some((key, value));
                    }
                }
            },
        )
    }
}
