//! Follows the requests in flight, to tell whether the engine has work and whether it is getting on with it.

use foldhash::HashMap;
use tickline_format::{Ending, Member, Phase, RequestEvent, RequestKey};

/// Further requests are not followed.
const MAX_REQUESTS: usize = 4096;

/// Times are in ticks.
struct Request {
    received: u64,
    /// When its arrival was recorded. The engine has had it from then on.
    arrived: u64,
    /// Its last arrival, state, output or step.
    seen: u64,
    last_chunk: Option<u64>,
    prompt_tokens: u32,
    was_in_step: bool,
}

/// What the members of a step say about whether it got any request further.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Served {
    #[default]
    Nobody,
    /// They take in prompts, or have put out nothing and may not until they end. So the step is all the progress there is to see.
    Silent,
    /// One has put out tokens, and shows its progress by putting out more.
    Streaming,
}

/// The requests that wait for the engine.
#[derive(Default)]
pub(super) struct Waiting {
    pub(super) count: u64,
    /// The earliest of their arrivals.
    pub(super) since: u64,
    /// Of those that have no output yet.
    pub(super) longest_prompt: u32,
}

/// A wait that a chunk of output has ended.
pub(super) struct Latency {
    /// It is the request's first.
    pub(super) is_first: bool,
    pub(super) since: u64,
}

#[derive(Default)]
pub(super) struct Progress {
    /// When a request last got further.
    pub(super) at: u64,
    requests: HashMap<RequestKey, Request>,
    /// The latest arrival among the requests that have finished. One that has been silent since before that was overtaken, and
    /// most likely ended without a record. It must not make an idle engine look stalled.
    overtaken_before: u64,
    /// When the requests that were overtaken were last forgotten.
    tidied_at: u64,
    pub(super) has_requests: bool,
    has_members: bool,
    has_streamed: bool,
    has_finished: bool,
}

impl Progress {
    #[inline]
    pub(super) fn add(&mut self, key: RequestKey, event: RequestEvent<'_>, ticks: u64) -> Option<Latency> {
        match event {
            RequestEvent::Arrived(prompt_tokens) => self.arrive(key, prompt_tokens as u32, ticks, 0),
            RequestEvent::Tokens(1..) => {
                self.at = self.at.max(ticks);
                let request = self.requests.get_mut(&key)?;
                request.seen = ticks;
                let Some(since) = request.last_chunk.replace(ticks) else {
                    return Some(Latency { is_first: true, since: request.received });
                };
                self.has_streamed = true;
                return Some(Latency { is_first: false, since });
            }
            RequestEvent::Ended(ending) => {
                let request = self.requests.remove(&key);
                // Clients that give up on a stalled engine are no progress.
                if ending == Ending::Finished {
                    self.at = self.at.max(ticks);
                    self.has_finished = true;
                    self.overtaken_before = self.overtaken_before.max(request?.arrived);
                }
            }
            _ => self.requests.get_mut(&key)?.seen = ticks,
        }
        None
    }

    /// The server received it `ago` before it said so.
    pub(super) fn arrive(&mut self, key: RequestKey, prompt_tokens: u32, ticks: u64, ago: u64) {
        self.has_requests = true;
        if self.requests.len() >= MAX_REQUESTS && self.overtaken_before > self.tidied_at {
            self.requests.retain(|_, request| request.seen >= self.overtaken_before);
            self.tidied_at = ticks;
        }
        if self.requests.len() < MAX_REQUESTS {
            self.requests.insert(
                key,
                Request {
                    received: ticks.saturating_sub(ago),
                    arrived: ticks,
                    seen: ticks,
                    last_chunk: None,
                    prompt_tokens,
                    was_in_step: false,
                },
            );
        }
    }

    /// Returns when the member arrived, or 0 if that is not known.
    #[inline]
    pub(super) fn add_member(&mut self, member: Member, served: &mut Served, ticks: u64) -> u64 {
        self.has_members = true;
        let (arrived, is_streaming) = self.requests.get_mut(&member.key).map_or((0, false), |request| {
            request.seen = ticks;
            request.was_in_step = true;
            (request.arrived, request.last_chunk.is_some())
        });
        let own = if is_streaming && member.phase != Phase::Prefill { Served::Streaming } else { Served::Silent };
        if own > *served {
            *served = own;
        }
        arrived
    }

    #[inline]
    pub(super) fn end_step(&mut self, served: Served, ticks: u64) {
        let is_progress = match served {
            Served::Nobody => !self.has_members && !self.has_streamed,
            Served::Streaming => false,
            Served::Silent => true,
        };
        if is_progress {
            self.at = self.at.max(ticks);
        }
    }

    pub(super) fn waiting(&self) -> Waiting {
        let mut waiting = Waiting { since: u64::MAX, ..Waiting::default() };
        // A process that only takes in prompts hands its requests on, and never sees them end.
        let hands_on = !self.has_finished && !self.has_streamed;
        let waits = |request: &&Request| request.seen >= self.overtaken_before && !(hands_on && request.was_in_step);
        for request in self.requests.values().filter(waits) {
            waiting.count += 1;
            waiting.since = waiting.since.min(request.arrived);
            if request.last_chunk.is_none() {
                waiting.longest_prompt = waiting.longest_prompt.max(request.prompt_tokens);
            }
        }
        waiting
    }

    /// For when events were lost, or recording was off: any of them may have ended since.
    pub(super) fn forget_requests(&mut self) {
        self.requests.clear();
    }
}
