//! Messages between processes.

use std::sync::atomic::Ordering::Relaxed;

use tickline_format::fields::Value;
use tickline_format::{Leg, SiteKind};

use super::gate::is_recording;
use super::span::Span;
use crate::control::Level;
use crate::record::recorder::Recorder;
use crate::record::site::Site;

const fn site(leg: Leg) -> Site {
    let keys: &[&str] = if matches!(leg, Leg::Send) { &["transfer", "raw_bytes", "wire_bytes"] } else { &["transfer"] };
    let domain = if matches!(leg, Leg::Compute) { "Compute" } else { "Communication" };
    Site::new(SiteKind::Transfer, Some(leg.name()), domain, Level::Core, ("", 0), keys)
}

static SITES: [Site; Leg::ALL.len()] = {
    let mut sites = [const { site(Leg::Compute) }; Leg::ALL.len()];
    let mut index = 0;
    while index < sites.len() {
        sites[index] = site(Leg::ALL[index]);
        index += 1;
    }
    sites
};

/// One message from one process to another. The sender puts its [`token`](Self::token) into the message, and the receiver
/// makes the same transfer from that.
///
/// The trace draws it as an arrow, hosts are aligned by it, and `tickline report` breaks its time down. Like a request it is
/// only a name, and is recorded whenever anything is.
///
/// ```
/// use tickline::{Stage, Transfer};
///
/// let transfer = Transfer::new();
/// let serializing = transfer.stage(Stage::Serialize);
/// let message = (transfer.token(), vec![0_u8; 512]);
/// drop(serializing);
/// transfer.send(2048, message.1.len()).requests([tickline::Request::new("cmpl-7")]);
///
/// // In the other process:
/// let transfer = Transfer::from_token(message.0);
/// let _receiving = transfer.receive();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer(u64);

/// Work on a transfer's data, at either end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The computation that gives the data, or at the end of a pipeline the one that takes it.
    Compute,
    /// The sender copies it from its device.
    DeviceToHost,
    /// The sender packs or compresses it.
    Serialize,
    /// The receiver unpacks it.
    Deserialize,
    /// The receiver copies it to its device.
    HostToDevice,
}

impl Transfer {
    /// One with a token of its own. While nothing is recorded, the token is 0.
    #[inline]
    #[expect(clippy::new_without_default, reason = "each is different")]
    pub fn new() -> Self {
        // Relaxed: it only has to give each number once. An odd step visits them all, and keeps processes far apart.
        let next = |recorder: &Recorder| recorder.last_token.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed);
        Self(is_recording().then(Recorder::current).flatten().map_or(0, next))
    }

    /// The sender's transfer, in the receiver.
    #[inline]
    pub fn from_token(token: u64) -> Self {
        Self(token)
    }

    /// The eight bytes to carry in the message.
    #[inline]
    pub fn token(self) -> u64 {
        self.0
    }

    /// A span around a stage.
    #[inline]
    pub fn stage(self, stage: Stage) -> Span {
        let leg = match stage {
            Stage::Compute => Leg::Compute,
            Stage::DeviceToHost => Leg::DeviceToHost,
            Stage::Serialize => Leg::Serialize,
            Stage::Deserialize => Leg::Deserialize,
            Stage::HostToDevice => Leg::HostToDevice,
        };
        self.leg(leg, [Value::Unsigned(self.0)])
    }

    /// A span to begin just before the message is written. It can name the [`requests`](Span::requests) that it is for.
    /// `raw_bytes` is the size of the data, and `wire_bytes` that of what is written.
    #[inline]
    pub fn send(self, raw_bytes: impl TryInto<u64>, wire_bytes: impl TryInto<u64>) -> Span {
        let numbers = [self.0, raw_bytes.try_into().unwrap_or(0), wire_bytes.try_into().unwrap_or(0)];
        self.leg(Leg::Send, numbers.map(Value::Unsigned))
    }

    /// A span to begin as soon as the message has been read, and to keep while it is dealt with.
    #[inline]
    pub fn receive(self) -> Span {
        self.leg(Leg::Receive, [Value::Unsigned(self.0)])
    }

    /// The receiver is about to write an acknowledgement. That is optional, and gives the alignment its error bound.
    #[inline]
    pub fn reply(self) {
        drop(self.leg(Leg::Reply, [Value::Unsigned(self.0)]));
    }

    /// The sender has read the acknowledgement.
    #[inline]
    pub fn acknowledged(self) {
        drop(self.leg(Leg::Acknowledged, [Value::Unsigned(self.0)]));
    }

    #[inline]
    fn leg<const N: usize>(self, leg: Leg, values: [Value<'_>; N]) -> Span {
        SITES[leg as usize].admit(SiteKind::Transfer).map_or(Span::with_id(0), |enabled| enabled.span(values))
    }
}
