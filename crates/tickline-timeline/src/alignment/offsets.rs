//! What to add to each clock, at one moment, so that no message arrives before it was sent.
//!
//! A link whose fastest message seems to take `delay` says `offset[from] - offset[to] <= delay`. Shortest paths solve such a
//! system, whatever its chains and rings.

/// A message that had to be moved is left to take this long.
const MARGIN_NS: f64 = 1000.0;
/// Each halves the doubt about how much time all links can have.
const SHARING_STEPS: usize = 10;

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) delay: f64,
}

/// For each clock, the first of those that it can reach and be reached from. Only within such a group are offsets bounded.
pub(super) fn groups(count: usize, links: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    let limits: Vec<_> = links.map(|(from, to)| Limit { from, to, delay: 0.0 }).collect();
    let mut groups = vec![usize::MAX; count];
    for first in 0..count {
        if groups[first] == usize::MAX {
            for (group, [low, high]) in
                groups.iter_mut().zip(ranges(count, |clock| clock == first, &limits).unwrap_or_default())
            {
                *group = if low.is_finite() && high.is_finite() { first } else { *group };
            }
        }
    }
    groups
}

/// The least and the most offset of each clock, with those of the fixed ones at 0. `None` if the limits contradict each other.
fn ranges(count: usize, is_fixed: impl Fn(usize) -> bool, limits: &[Limit]) -> Option<Vec<[f64; 2]>> {
    let start = |clock| if is_fixed(clock) { [0.0; 2] } else { [f64::NEG_INFINITY, f64::INFINITY] };
    let mut ranges: Vec<_> = (0..count).map(start).collect();
    for _ in 0..=count {
        let before = ranges.clone();
        for &Limit { from, to, delay } in limits {
            ranges[to][0] = ranges[to][0].max(ranges[from][0] - delay);
            ranges[from][1] = ranges[from][1].min(ranges[to][1] + delay);
        }
        if ranges == before {
            return Some(ranges);
        }
    }
    None
}

fn inner(groups: &[usize], limits: &[Limit]) -> impl Iterator<Item = Limit> {
    limits.iter().copied().filter(|limit| groups[limit.from] == groups[limit.to])
}

/// Each clock's range beside the first of its group. Limits that contradict each other are loosened until they do not.
pub(super) fn within_groups(groups: &[usize], limits: &[Limit]) -> Vec<[f64; 2]> {
    let mut inner: Vec<_> = inner(groups, limits).collect();
    let mut slack = 0.0;
    loop {
        if let Some(ranges) = ranges(groups.len(), |clock| groups[clock] == clock, &inner) {
            return ranges.into_iter().map(|[low, high]| [low - slack, high + slack]).collect();
        }
        let more = slack.max(MARGIN_NS);
        for limit in &mut inner {
            limit.delay += more;
        }
        slack += more;
    }
}

/// The middle of each range, which keeps all the limits within a group. A group that would still get a message too early is
/// moved as little as it takes.
pub(super) fn choose(groups: &[usize], limits: &[Limit]) -> Vec<f64> {
    let mut best = within_groups(groups, limits);
    // In a ring, the middle would leave some links no time at all. So each first gets as much as all can have.
    let (mut each, mut step) = (0.0, best.iter().map(|[low, high]| high - low).fold(0.0, f64::max));
    for _ in 0..SHARING_STEPS {
        step /= 2.0;
        let tighter: Vec<_> =
            inner(groups, limits).map(|limit| Limit { delay: limit.delay - each - step, ..limit }).collect();
        if let Some(ranges) = ranges(groups.len(), |clock| groups[clock] == clock, &tighter) {
            best = ranges;
            each += step;
        }
    }
    let mut offsets: Vec<_> = best.into_iter().map(|[low, high]| low.midpoint(high)).collect();
    let mut moves = vec![0.0_f64; groups.len()];
    for _ in 0..groups.len() {
        let before = moves.clone();
        for &Limit { from, to, delay } in limits.iter().filter(|limit| groups[limit.from] != groups[limit.to]) {
            moves[groups[to]] =
                moves[groups[to]].max(offsets[from] + moves[groups[from]] + MARGIN_NS - delay - offsets[to]);
        }
        if moves == before {
            break;
        }
    }
    for (offset, &group) in offsets.iter_mut().zip(groups) {
        *offset += moves[group];
    }
    offsets
}
