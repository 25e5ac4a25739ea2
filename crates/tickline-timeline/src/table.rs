//! Vectors that grow by a sixteenth at a time. One that doubled could take twice the memory that its items need.

const GROWTH_DIVISOR: usize = 16;

/// The item at `index` of a table that is looked up by small numbers, such as
/// [`Process::index`](crate::Process::index). It grows as needed.
#[inline(always)]
pub fn entry<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn extend<T: Default>(table: &mut Vec<T>, length: usize) {
        reserve(table, length);
        table.resize_with(length, T::default);
    }
    if index >= table.len() {
        extend(table, index + 1);
    }
    &mut table[index]
}

#[inline]
pub(crate) fn push<T>(table: &mut Vec<T>, item: T) {
    if table.len() == table.capacity() {
        reserve(table, table.len() + 1);
    }
    table.push(item);
}

#[cold]
fn reserve<T>(table: &mut Vec<T>, length: usize) {
    if length > table.capacity() {
        table.reserve_exact(length + length / GROWTH_DIVISOR - table.len());
    }
}

/// The most that each item of such a table takes, with its part of the spare room.
pub(crate) const fn item_bytes<T>() -> usize {
    size_of::<T>() + size_of::<T>().div_ceil(GROWTH_DIVISOR)
}
