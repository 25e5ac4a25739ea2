//! The parts of a transfer between two processes.

use crate::fields::Value;
use crate::{Site, SiteKind};

/// What a site of the kind [`SiteKind::Transfer`] records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Leg {
    Compute,
    DeviceToHost,
    Serialize,
    Send,
    Receive,
    Deserialize,
    HostToDevice,
    Reply,
    Acknowledged,
}

/// One leg of one transfer.
#[derive(Clone, Copy, Debug)]
pub struct Passage {
    /// Which.
    pub leg: Leg,
    /// The same in the sender and the receiver.
    pub token: u64,
    /// For a send, the size of the data and of what went over the wire.
    pub bytes: [u64; 2],
}

impl Leg {
    /// In the order of their numbers.
    pub const ALL: [Self; 9] = {
        use Leg::*;
        [Compute, DeviceToHost, Serialize, Send, Receive, Deserialize, HostToDevice, Reply, Acknowledged]
    };

    /// That of its site.
    pub const fn name(self) -> &'static str {
        [
            "compute",
            "device to host",
            "serialize",
            "send",
            "receive",
            "deserialize",
            "host to device",
            "reply",
            "acknowledged",
        ][self as usize]
    }
}

impl Site {
    /// What a record of this site says, if it is part of a transfer whose sender was recording.
    #[inline]
    pub fn passage(&self, fields: &[u8]) -> Option<Passage> {
        if self.kind != SiteKind::Transfer {
            return None;
        }
        let (name, mut values) = self.split_name(fields);
        let leg = Leg::ALL.into_iter().find(|leg| leg.name() == name)?;
        let [token, raw, wire] = std::array::from_fn(|_| match values.next() {
            Some((None, Value::Unsigned(number))) => number,
            _ => 0,
        });
        (token != 0).then_some(Passage { leg, token, bytes: [raw, wire] })
    }
}
