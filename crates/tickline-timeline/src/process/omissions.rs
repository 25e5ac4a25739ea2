//! What a walk had no room for.

use crate::Interval;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Omitted {
    /// They were given without an ending, and their later events were passed over.
    Requests,
    CounterSamples,
    DeviceSpans,
}

pub(super) struct Omission {
    pub(super) what: Omitted,
    pub(super) count: u64,
    /// The time in which something of this kind may be missing.
    pub(super) time: Interval,
}

#[derive(Default)]
pub(super) struct Omissions(pub(super) Vec<Omission>);

impl Omissions {
    pub(super) fn add(&mut self, what: Omitted, count: u64, time: Interval) {
        match self.0.iter_mut().find(|omission| omission.what == what) {
            Some(omission) => {
                omission.count += count;
                omission.time = omission.time.and(time);
            }
            None => self.0.push(Omission { what, count, time }),
        }
    }
}

impl Omission {
    pub(super) fn describe(&self, most_requests: usize) -> String {
        let count = self.count;
        match self.what {
            Omitted::Requests => format!(
                "{count} requests were cut off, since there is room to follow at most {most_requests} at once in a process"
            ),
            Omitted::CounterSamples => {
                format!("{count} samples are left out, since there is no room for more counters")
            }
            Omitted::DeviceSpans => {
                format!("{count} spans lack their work on a device, since there is no room to look for it")
            }
        }
    }
}
