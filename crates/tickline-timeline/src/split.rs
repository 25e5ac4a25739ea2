//! Shares of a timeline, for reading it on several threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{Capture, Process, Timeline};

impl Timeline {
    /// Each capture with its process, by [`Process::index`].
    pub fn captures(&self) -> impl Iterator<Item = (&Capture, &Process)> {
        self.captures.iter().map(|(capture, process)| (capture, process))
    }

    /// The processes that `picks` takes, each as it is here and on the same scale of time.
    pub fn share(&self, picks: impl Fn(&Process) -> bool) -> Self {
        let captures = self.captures.iter().filter(|(_, process)| picks(process)).cloned().collect();
        Self { captures, clocks: self.clocks.clone(), ..*self }
    }

    /// Deals the captures out into at most `count` shares of about one size. Those with one pid stay together, and so
    /// do all that have transfers, since an arrow needs both its ends.
    pub fn split(&self, count: usize) -> Vec<Self> {
        let linked: Vec<_> = self.captures().filter(|(it, _)| it.header.has_transfers).map(|(_, it)| it.pid).collect();
        let lot = |process: &Process| if linked.contains(&process.pid) { linked[0] } else { process.pid };
        let mut sizes = BTreeMap::<u32, u64>::new();
        for (capture, process) in self.captures() {
            *sizes.entry(lot(process)).or_default() += capture.bytes;
        }
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let mut shares = vec![(0, Vec::new()); count.min(sizes.len()).max(1)];
        for (pid, bytes) in sizes {
            if let Some((total, pids)) = shares.iter_mut().min_by_key(|(total, _)| *total) {
                *total += bytes;
                pids.push(pid);
            }
        }
        shares.iter().map(|(_, pids)| self.share(|process| pids.contains(&lot(process)))).collect()
    }
}
