//! A small map that only grows. It has no lock, which a `fork` could have caught held.

use once_cell::race::OnceBox;

pub(crate) struct Table<K, V, const N: usize>([OnceBox<(K, V)>; N]);

impl<K: Copy + PartialEq, V, const N: usize> Table<K, V, N> {
    pub(crate) const fn new() -> Self {
        Self([const { OnceBox::new() }; N])
    }

    /// `None` if it is full. Of threads that race to add a key, all but one drop what they made.
    #[inline]
    pub(crate) fn get_or_add(&self, key: K, make: impl Fn() -> V) -> Option<&V> {
        let mut entries = self.0.iter().map(|slot| slot.get_or_init(|| Box::new((key, make()))));
        entries.find(|(other, _)| *other == key).map(|(_, value)| value)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map_while(OnceBox::get).map(|(_, value)| value)
    }
}
