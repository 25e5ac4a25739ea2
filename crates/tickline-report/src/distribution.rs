//! Percentiles in bounded memory: exact for as many values as there is room for, and within 0.1% beyond.

use tickline_timeline::entry;

/// Each power of two is split into 2^9 buckets, so a bucket's middle is within 2^-10 of all its values.
const PRECISION_BITS: u32 = 9;
/// Buckets are allocated in pages, so that a few outliers cost little.
const PAGE_BUCKETS: usize = 64;

#[derive(Clone, Copy, Default)]
struct Moments {
    count: u64,
    sum: u64,
    sum_of_squares: u128,
    min: u64,
    max: u64,
}

impl Moments {
    #[inline(always)]
    fn of(value: u64, count: u64) -> Self {
        let (sum, sum_of_squares) =
            (value.saturating_mul(count), u128::from(value).pow(2).saturating_mul(count.into()));
        Self { count, sum, sum_of_squares, min: value, max: value }
    }

    /// `other` is not empty.
    #[inline(always)]
    fn add(&mut self, other: Self) {
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        self.max = self.max.max(other.max);
        self.count += other.count;
        self.sum = self.sum.saturating_add(other.sum);
        self.sum_of_squares = self.sum_of_squares.saturating_add(other.sum_of_squares);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Distribution {
    moments: Moments,
    /// All the values, until they move to `pages`.
    values: Vec<u64>,
    pages: Vec<Option<Box<[u32; PAGE_BUCKETS]>>>,
}

/// The figures of a distribution that is not empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Figures {
    pub(crate) mean: f64,
    /// Of the population, as in vLLM.
    pub(crate) std: f64,
    /// At `PERCENTILES`.
    pub(crate) percentiles: [f64; 4],
    pub(crate) max: f64,
    pub(crate) is_exact: bool,
}

pub(crate) const PERCENTILES: [f64; 4] = [50.0, 90.0, 99.0, 99.9];

#[inline]
fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS;
    ((shift as usize) << PRECISION_BITS) + (value >> shift) as usize
}

fn middle_of(bucket: usize) -> f64 {
    let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
    let lowest = ((bucket - (shift << PRECISION_BITS)) as u64) << shift;
    lowest as f64 + ((1_u64 << shift) - 1) as f64 / 2.0
}

impl Distribution {
    pub(crate) fn count(&self) -> u64 {
        self.moments.count
    }

    pub(crate) fn sum(&self) -> u64 {
        self.moments.sum
    }

    pub(crate) fn min(&self) -> u64 {
        self.moments.min
    }

    /// Each value with how often it came, in no order.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (f64, u64)> {
        let rounded = self.buckets().map(|(bucket, count)| (middle_of(bucket), u64::from(count)));
        self.values.iter().map(|&value| (value as f64, 1)).chain(rounded)
    }

    pub(crate) fn max(&self) -> u64 {
        self.moments.max
    }

    /// It stays exact while it has fewer than `most_exact` values.
    #[inline(always)]
    pub(crate) fn add(&mut self, value: u64, most_exact: usize) {
        self.add_repeated(value, 1, most_exact);
    }

    /// `count` is at least 1.
    #[inline(always)]
    pub(crate) fn add_repeated(&mut self, value: u64, count: u32, most_exact: usize) {
        self.moments.add(Moments::of(value, count.into()));
        if self.pages.is_empty() && self.values.len() + count as usize <= most_exact {
            self.values.extend(std::iter::repeat_n(value, count as usize));
        } else {
            if !self.values.is_empty() {
                self.leave_exactness();
            }
            self.count_in(bucket_of(value), count);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self, most_exact: usize) {
        if other.pages.is_empty() {
            for &value in &other.values {
                self.add(value, most_exact);
            }
            return;
        }
        self.leave_exactness();
        for (bucket, count) in other.buckets() {
            self.count_in(bucket, count);
        }
        self.moments.add(other.moments);
    }

    #[cold]
    fn leave_exactness(&mut self) {
        for value in std::mem::take(&mut self.values) {
            self.count_in(bucket_of(value), 1);
        }
    }

    #[inline]
    fn count_in(&mut self, bucket: usize, count: u32) {
        let page = match entry(&mut self.pages, bucket / PAGE_BUCKETS) {
            Some(page) => page,
            empty => empty.insert(Box::new([0; PAGE_BUCKETS])),
        };
        page[bucket % PAGE_BUCKETS] = page[bucket % PAGE_BUCKETS].saturating_add(count);
    }

    /// Those with a count, in order.
    fn buckets(&self) -> impl Iterator<Item = (usize, u32)> {
        let pages =
            self.pages.iter().enumerate().filter_map(|(index, page)| Some((index * PAGE_BUCKETS, page.as_deref()?)));
        pages.flat_map(|(first, page)| (first..).zip(page.iter().copied())).filter(|&(_, count)| count > 0)
    }

    /// The value that `rank` others come before.
    fn at_rank(&self, rank: u64) -> f64 {
        if let Some(&value) = self.values.get(rank as usize) {
            return value as f64;
        }
        let mut seen = 0;
        let bucket = self.buckets().find(|&(_, count)| {
            seen += u64::from(count);
            seen > rank
        });
        bucket.map_or(f64::MAX, |(bucket, _)| middle_of(bucket)).clamp(self.moments.min as f64, self.moments.max as f64)
    }

    /// Percentiles are interpolated as NumPy's are by default.
    pub(crate) fn figures(&mut self) -> Option<Figures> {
        let last = self.moments.count.checked_sub(1)?;
        self.values.sort_unstable();
        let percentile = |percent: f64| {
            let rank = percent / 100.0 * last as f64;
            let (below, above) = (self.at_rank(rank as u64), self.at_rank(last.min(rank as u64 + 1)));
            below + (above - below) * rank.fract()
        };
        let (count, square_of_sum) = (u128::from(self.moments.count), u128::from(self.moments.sum).pow(2));
        let spread = self.moments.sum_of_squares.saturating_sub(square_of_sum / count) as f64
            - (square_of_sum % count) as f64 / count as f64;
        Some(Figures {
            mean: self.moments.sum as f64 / self.moments.count as f64,
            std: (spread.max(0.0) / self.moments.count as f64).sqrt(),
            percentiles: PERCENTILES.map(percentile),
            max: self.moments.max as f64,
            is_exact: self.pages.is_empty(),
        })
    }
}
