//! Requests: what they do, and which batches they are in.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tickline_format::{self as format, Ending, Phase, RequestKey, fields};

use super::field::Field;
use super::gate::is_recording;
use crate::COMPILED_IN;
use crate::record::entry::Kind;
use crate::record::local::{Priority, local};
use crate::record::request_id_cache;
use crate::sys::clock;

/// It holds a UUID with a prefix and a suffix, and makes a request 64 bytes to copy.
const MAX_ID_BYTES: usize = 55;
const MAX_STATE_BYTES: usize = 256;

/// One request to the server. It is only a name, so it can be copied freely, and made again from the same id.
///
/// Its events are recorded whenever anything is, on any thread. The trace gives it a lane, and `tickline report` works
/// out TTFT, TPOT and ITL from them.
///
/// ```
/// use tickline::{Request, step};
///
/// let request = Request::new("cmpl-7");
/// request.arrived(12);
/// request.state("WAITING");
/// for number in 0..3 {
///     let step = step!("decode", number);
///     request.state("RUNNING");
///     step.requests([request]);
///     request.tokens(1);
/// }
/// request.finished();
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Request {
    key: RequestKey,
    length: u8,
    id: [u8; MAX_ID_BYTES],
}

impl Request {
    /// A text id means the same request in every process, an integer only in this one. An id that arrives again after its
    /// end is a new request. Ids of any length stay apart, but only their first 55 bytes are shown.
    #[inline]
    pub fn new(id: impl RequestId) -> Self {
        id.into_request()
    }

    fn with_id(text: &str, is_text: bool) -> Self {
        let mut id = [0; MAX_ID_BYTES];
        let length = match id.get_mut(..text.len()) {
            Some(start) => {
                start.copy_from_slice(text.as_bytes());
                text.len()
            }
            None => fields::write_cut(&mut id, text, MAX_ID_BYTES),
        };
        Self { key: RequestKey::new(text, is_text), length: length as u8, id }
    }

    /// The server has received it. TTFT and queue time count from here.
    #[inline]
    pub fn arrived(&self, prompt_tokens: impl TryInto<u32>) {
        self.count(Kind::RequestArrived, prompt_tokens.try_into().unwrap_or(0));
    }

    /// As [`arrived`](Self::arrived), for a server that learns a request's id or length some time after receiving it.
    pub fn arrived_ago(&self, prompt_tokens: impl TryInto<u32>, ago: Duration) {
        if is_recording() {
            self.introduce();
            let (tokens, ago_ns) =
                (prompt_tokens.try_into().unwrap_or(0), ago.as_nanos().try_into().unwrap_or(u64::MAX));
            local().words(Priority::Event, Kind::RequestArrived, tokens, clock::ticks(), [self.key.0, ago_ns]);
        }
    }

    /// Adds a field, or replaces the one with this key, between its arrival and its end. `tickline export --request` also
    /// finds a request by its fields `id` and `trace_id`.
    #[inline]
    pub fn record(&self, key: &str, value: impl Field) {
        self.record_value(key, value.value());
    }

    pub(crate) fn record_value(&self, key: &str, value: fields::Value<'_>) {
        if is_recording() {
            self.introduce();
            local().field(Kind::RequestField, clock::ticks(), self.key.0, key, value);
        }
    }

    /// It enters a state, such as `WAITING`, `RUNNING` or `SWAPPED`, which lasts until the next. Any name will do.
    #[inline]
    pub fn state(&self, name: &str) {
        if is_recording() {
            self.introduce();
            let name = &name.as_bytes()[..name.floor_char_boundary(MAX_STATE_BYTES)];
            local().bytes(Priority::Event, Kind::RequestState, 0, clock::ticks(), self.key.0, name);
        }
    }

    /// It puts out one chunk of `count` tokens. A chunk of none is no chunk.
    #[inline]
    pub fn tokens(&self, count: impl TryInto<u32>) {
        self.count(Kind::RequestTokens, count.try_into().unwrap_or(0));
    }

    /// It has been served in full.
    #[inline]
    pub fn finished(&self) {
        self.count(Kind::RequestEnded, Ending::Finished as u32);
    }

    /// Its client has given up. It is counted, and left out of the latencies.
    #[inline]
    pub fn cancelled(&self) {
        self.count(Kind::RequestEnded, Ending::Cancelled as u32);
    }

    /// The server has given up. It is counted, and left out of the latencies.
    #[inline]
    pub fn failed(&self) {
        self.count(Kind::RequestEnded, Ending::Failed as u32);
    }

    /// As a member of a batch that takes in `tokens` of its prompt.
    #[inline]
    pub fn in_prefill(&self, tokens: impl TryInto<u32>) -> Member {
        self.member(Phase::Prefill, tokens.try_into().unwrap_or(0))
    }

    /// As a member of a batch that decodes `tokens` for it.
    #[inline]
    pub fn in_decode(&self, tokens: impl TryInto<u32>) -> Member {
        self.member(Phase::Decode, tokens.try_into().unwrap_or(0))
    }

    /// The id is written now, if at all, so that a member need not carry it.
    #[inline]
    fn member(&self, phase: Phase, tokens: u32) -> Member {
        self.introduce();
        Member(format::Member { key: self.key, phase, tokens })
    }

    #[inline]
    fn count(&self, kind: Kind, count: u32) {
        #[inline(never)]
        fn write(request: &Request, kind: Kind, count: u32) {
            request.introduce();
            local().words(Priority::Event, kind, count, clock::ticks(), [request.key.0]);
        }
        if is_recording() {
            write(self, kind, count);
        }
    }

    #[inline]
    fn introduce(&self) {
        #[cold]
        fn write(request: Request) {
            let id = &request.id[..request.length.into()];
            if is_recording()
                && local().bytes(Priority::Detail, Kind::RequestName, 0, clock::ticks(), request.key.0, id)
            {
                request_id_cache::remember(request.key);
            }
        }
        if COMPILED_IN && !request_id_cache::is_known(self.key) {
            // By value, so that a caller who has a copy need not put it in memory beforehand.
            write(*self);
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Request").field(&String::from_utf8_lossy(&self.id[..self.length.into()])).finish()
    }
}

/// Text or an integer.
#[diagnostic::on_unimplemented(message = "a request's id is text or an integer, and `{Self}` is neither")]
pub trait RequestId {
    #[doc(hidden)]
    fn into_request(self) -> Request;
}

macro_rules! ids {
    (text: $($text:ty),*; integers: $($integer:ty),*) => {
        $(impl RequestId for $text {
            #[inline]
            fn into_request(self) -> Request {
                Request::with_id(&self, true)
            }
        })*
        $(impl RequestId for $integer {
            #[inline]
            fn into_request(self) -> Request {
                Request::with_id(itoa::Buffer::new().format(self), false)
            }
        })*
    };
}

ids!(text: &str, &&str, String, &String, Cow<'_, str>, Arc<str>, &Arc<str>; integers: u8, u16, u32, u64, u128, usize, i32, i64);

/// A request in a batch, with what the batch does for it. See [`Step::requests`](crate::Step::requests).
#[derive(Clone, Copy, Debug)]
#[must_use = "this records nothing by itself; pass it to `requests`"]
pub struct Member(format::Member);

impl From<Request> for Member {
    #[inline]
    fn from(request: Request) -> Self {
        Self::from(&request)
    }
}

impl From<&Request> for Member {
    #[inline]
    fn from(request: &Request) -> Self {
        request.member(Phase::NotGiven, 0)
    }
}

/// A request, or a text id that stands for one. Making a request of each id of a batch would cost more than recording it.
#[derive(Clone, Copy)]
pub enum RequestRef<'a> {
    /// One that is made already.
    Request(&'a Request),
    /// As for [`Request::new`].
    Id(&'a str),
}

impl RequestRef<'_> {
    /// As [`Request::in_prefill`] and its like.
    #[inline]
    pub fn member(self, phase: Phase, tokens: u32) -> Member {
        let key = self.key();
        if !request_id_cache::is_known(key) {
            self.introduce();
        }
        Member(format::Member { key, phase, tokens })
    }

    #[inline]
    fn key(self) -> RequestKey {
        match self {
            Self::Request(request) => request.key,
            Self::Id(id) => RequestKey::new(id, true),
        }
    }

    #[cold]
    fn introduce(self) {
        match self {
            Self::Request(request) => request.introduce(),
            Self::Id(id) => Request::new(id).introduce(),
        }
    }
}

/// The chunks that a batch puts out. They count as one moment, since reading the clock is most of what a chunk costs.
#[derive(Default)]
pub struct Chunks {
    ticks: Option<u64>,
}

impl Chunks {
    /// As [`Request::tokens`], for a caller that has seen that a capture is running.
    #[inline]
    pub fn add(&mut self, request: RequestRef<'_>, count: u32) {
        let key = request.key();
        // An id is written with its own time, and a thread's entries must stay in order.
        if !request_id_cache::is_known(key) {
            request.introduce();
            self.ticks = None;
        }
        let ticks = *self.ticks.get_or_insert_with(clock::ticks);
        local().words(Priority::Event, Kind::RequestTokens, count, ticks, [key.0]);
    }
}

/// The iterator is the user's code, so the list is gathered outside the ring.
#[inline]
pub(crate) fn record_members(kind: Kind, span: u64, members: impl IntoIterator<Item = impl Into<Member>>) {
    if !COMPILED_IN || span == 0 {
        return;
    }
    #[inline(never)]
    fn write(kind: Kind, span: u64, list: &[u8]) {
        local().bytes(Priority::Detail, kind, 0, clock::ticks(), span, list);
    }
    let (mut list, mut length) = ([0; 1024], 0);
    for member in members {
        let Member(member) = member.into();
        if length > list.len() - format::Member::ROOM {
            write(kind, span, &list[..std::mem::take(&mut length)]);
        }
        if let Some(room) = list[length..].first_chunk_mut() {
            length += member.write(room);
        }
    }
    write(kind, span, &list[..length]);
}
