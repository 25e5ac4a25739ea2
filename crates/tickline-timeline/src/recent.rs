//! A map that forgets its oldest entries.

use std::hash::Hash;

use foldhash::HashMap;

/// Keeps at least the `count` entries that were put in last, and at most twice as many.
pub struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
    count: usize,
}

impl<K: Eq + Hash, V> Recent<K, V> {
    /// An empty one.
    pub fn new(count: usize) -> Self {
        Self { newer: HashMap::default(), older: HashMap::default(), count }
    }

    /// The value of a key, which this does not make any newer.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    /// Takes an entry out.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.newer.remove(key).or_else(|| self.older.remove(key))
    }

    /// Puts in a new entry, or replaces one.
    pub fn insert(&mut self, key: K, value: V) {
        self.make_room();
        self.older.remove(&key);
        self.newer.insert(key, value);
    }

    /// The value of a key, which counts as new from now on.
    pub fn refresh(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.make_room();
        self.newer.entry(key).or_insert_with_key(|key| self.older.remove(key).unwrap_or_default())
    }

    fn make_room(&mut self) {
        if self.newer.len() >= self.count {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
    }
}
