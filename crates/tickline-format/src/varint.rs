//! Integers in as few bytes as they need: seven bits in each, the lowest first.

pub(crate) const MAX_BYTES: usize = 10;

/// Writes it at `at`, and returns where it ends.
#[inline(always)]
pub(crate) fn write(out: &mut [u8], mut at: usize, mut value: u64) -> usize {
    while value >= 0x80 {
        out[at] = value as u8 | 0x80;
        (at, value) = (at + 1, value >> 7);
    }
    out[at] = value as u8;
    at + 1
}

#[inline(always)]
pub(crate) fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}

/// Maps small differences of either sign to small numbers.
pub(crate) fn zigzag(from: u32, to: u32) -> u64 {
    let difference = i64::from(to) - i64::from(from);
    (difference << 1 ^ difference >> 63) as u64
}

/// The inverse of [`zigzag`].
pub(crate) fn unzigzag(from: u32, code: u64) -> Option<u32> {
    let difference = (code >> 1) as i64 ^ -((code & 1) as i64);
    i64::from(from).checked_add(difference)?.try_into().ok()
}
