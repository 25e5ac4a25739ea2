//! Integers in as few bytes as they need: seven bits in each, the lowest first.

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
