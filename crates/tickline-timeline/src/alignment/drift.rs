//! How much faster each clock runs than the first of its group.

use super::messages::{Links, Message, thin};
use crate::mapping::MAX_DRIFT;

/// What a clock gains in a unit of time, and the most that this is off by.
#[derive(Clone, Copy, Default)]
pub(super) struct Drift {
    pub(super) rate: f64,
    pub(super) doubt: f64,
}

/// Follows links that go both ways as far as they reach, since only those bound a drift. `groups` has each clock's first.
pub(super) fn estimate(links: &Links, groups: &[usize]) -> Vec<Drift> {
    let mut drifts: Vec<_> =
        groups.iter().enumerate().map(|(clock, &first)| (clock == first).then(Drift::default)).collect();
    loop {
        let extends =
            |&(from, to): &(usize, usize)| groups[from] == groups[to] && drifts[from].is_some() && drifts[to].is_none();
        let next = links.keys().copied().filter(extends).max_by_key(|&(from, to)| links.contains_key(&(to, from)));
        let Some((from, to)) = next else { return drifts.into_iter().map(Option::unwrap_or_default).collect() };
        let step = between(&links[&(from, to)], links.get(&(to, from)).map(Vec::as_slice));
        drifts[to] = drifts[from].map(|known| {
            let rate = known.rate + step.rate;
            Drift { rate, doubt: (known.doubt + step.doubt).min(MAX_DRIFT + rate.abs()) }
        });
    }
}

fn between(out: &[Message], back: Option<&[Message]>) -> Drift {
    let hull = |messages: &[Message]| {
        let mut hull = messages.to_vec();
        thin(&mut hull, f64::INFINITY);
        hull
    };
    let middle = out.iter().map(|message| message.sent).sum::<f64>() / out.len() as f64;
    let (out, back) = (hull(out), back.map(hull));
    let least = |delays: &mut dyn Iterator<Item = f64>| delays.fold(f64::INFINITY, f64::min);
    // With messages both ways, the room that they leave for an offset. It is concave in the rate.
    let room = |rate: f64| {
        least(&mut out.iter().map(|it| it.delay() - rate * (it.sent - middle)))
            + back
                .as_ref()
                .map_or(0.0, |back| least(&mut back.iter().map(|it| it.delay() + rate * (it.received - middle))))
    };
    let best = boundary(-MAX_DRIFT, MAX_DRIFT, |rate| room(rate + 1e-9) > room(rate));
    if back.is_none() || room(best) < 0.0 {
        return Drift { rate: if out.len() > 1 { best } else { 0.0 }, doubt: MAX_DRIFT + best.abs() };
    }
    let [low, high] = [-MAX_DRIFT, MAX_DRIFT].map(|limit| boundary(best, limit, |rate| room(rate) >= 0.0));
    Drift { rate: low.midpoint(high), doubt: (high - low) / 2.0 }
}

/// Where, on the way from `inside` to `outside`, `holds` stops holding.
fn boundary(mut inside: f64, mut outside: f64, holds: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..30 {
        let middle = inside.midpoint(outside);
        if holds(middle) {
            inside = middle;
        } else {
            outside = middle;
        }
    }
    inside
}
