//! The requests that are in flight, by key. One is looked up twice for each token, so a lookup must seldom miss the CPU's cache.

use foldhash::HashMap;
use tickline_format::RequestKey;

use super::live::Live;
use crate::limits::map_entry_bytes;
use crate::table;

#[repr(C)]
struct Entry {
    key: RequestKey,
    /// The entry that was looked up after this one. A step names its requests in nearly the same order as the last.
    follower: usize,
    live: Live,
}

#[derive(Default)]
pub(super) struct InFlight {
    entries: Vec<Entry>,
    indexes: HashMap<RequestKey, usize>,
    /// The entry that `next_of_batch` found last.
    last: usize,
}

impl InFlight {
    pub(super) const ENTRY_BYTES: usize = table::item_bytes::<Entry>() + map_entry_bytes::<RequestKey, usize>();

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn contains_key(&self, key: &RequestKey) -> bool {
        self.indexes.contains_key(key)
    }

    pub(super) fn get(&self, key: &RequestKey) -> Option<&Live> {
        Some(&self.entries[*self.indexes.get(key)?].live)
    }

    pub(super) fn get_mut(&mut self, key: &RequestKey) -> Option<&mut Live> {
        Some(&mut self.entries[*self.indexes.get(key)?].live)
    }

    /// As `get_mut`, and quicker where the keys come in the order that they came before.
    #[inline(always)]
    pub(super) fn next_of_batch(&mut self, key: RequestKey) -> Option<&mut Live> {
        let guess = self.entries.get(self.last).map_or(0, |last| last.follower);
        let index =
            if self.entries.get(guess).is_some_and(|entry| entry.key == key) { guess } else { self.learn(key)? };
        self.last = index;
        Some(&mut self.entries[index].live)
    }

    #[inline(never)]
    fn learn(&mut self, key: RequestKey) -> Option<usize> {
        let index = *self.indexes.get(&key)?;
        if let Some(last) = self.entries.get_mut(self.last) {
            last.follower = index;
        }
        Some(index)
    }

    /// One that has the key already stays.
    pub(super) fn insert(&mut self, key: RequestKey, live: Live) -> &mut Live {
        let index = *self.indexes.entry(key).or_insert(self.entries.len());
        if index == self.entries.len() {
            table::push(&mut self.entries, Entry { key, follower: index + 1, live });
        }
        &mut self.entries[index].live
    }

    pub(super) fn remove(&mut self, key: &RequestKey) -> Option<Live> {
        let index = self.indexes.remove(key)?;
        let removed = self.entries.swap_remove(index);
        if let Some(moved) = self.entries.get(index) {
            self.indexes.entry(moved.key).and_modify(|place| *place = index);
        }
        Some(removed.live)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (RequestKey, &Live)> {
        self.entries.iter().map(|entry| (entry.key, &entry.live))
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.entries.shrink_to_fit();
        self.indexes.shrink_to_fit();
    }
}
