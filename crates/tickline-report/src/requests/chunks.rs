//! The times and sizes of a request's chunks, in four bytes for most.

/// Stands before three words: the two halves of a gap, and the size from there on.
const LONG_FORM: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Chunks {
    /// A word by itself is the gap before a chunk of the same size as the last.
    words: Vec<u32>,
    last_at: u64,
    last_size: u32,
    count: u32,
}

impl Chunks {
    pub(super) fn len(&self) -> usize {
        self.count as usize
    }

    #[inline(always)]
    pub(super) fn push(&mut self, at: u64, tokens: u64) {
        // The recorder counts in 32 bits.
        let (gap, size) = (at.wrapping_sub(self.last_at), tokens.try_into().unwrap_or(u32::MAX));
        if self.words.len() == self.words.capacity() {
            self.grow();
        }
        if gap < LONG_FORM.into() && size == self.last_size {
            self.words.push(gap as u32);
        } else {
            self.push_long_form(gap, size);
        }
        self.last_at = at;
        self.count += 1;
    }

    /// Moving a short list costs more than its spare room does.
    #[inline(never)]
    fn grow(&mut self) {
        if self.words.len() < 256 {
            self.words.reserve_exact(3 * self.words.len());
        }
    }

    #[inline(never)]
    fn push_long_form(&mut self, gap: u64, size: u32) {
        self.words.extend([LONG_FORM, (gap >> 32) as u32, gap as u32, size]);
        self.last_size = size;
    }

    /// The time and the tokens of each.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        let (mut rest, mut at, mut size) = (&self.words[..], 0_u64, 0);
        std::iter::from_fn(move || {
            let gap;
            (gap, size, rest) = match *rest {
                [LONG_FORM, high, low, size, ref rest @ ..] => (u64::from(high) << 32 | u64::from(low), size, rest),
                [gap, ref rest @ ..] => (gap.into(), size, rest),
                [] => return None,
            };
            at = at.wrapping_add(gap);
            Some((at, size.into()))
        })
    }
}
