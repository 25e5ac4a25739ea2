//! Puts the clocks of several hosts on one scale: wall time first, and then what the messages between them demand.
//!
//! Each clock's drift is taken out once. What is left of its offset is solved for at moments some milliseconds apart, each
//! under all the messages near it, so the straight lines between those moments keep the messages in order too.

mod drift;
mod messages;
mod offsets;

use std::collections::BTreeSet;
use std::sync::Arc;

use drift::Drift;
use messages::{Links, Message};
use offsets::Limit;
use tickline_format::Header;

use crate::Capture;
use crate::mapping::{Knot, LATEST, Mapping, WANDER};

/// The least time between moments, and how many the longest capture has at most.
const MIN_SPACING_NS: f64 = 25e6;
const MAX_MOMENTS: f64 = 4096.0;
/// A moment heeds the messages within so many spacings in full: one for the line from it, and one for what thinning dropped.
const REACH: f64 = 2.0;
/// Captures of one kernel share a clock if their wall and monotonic times lie as far apart, to within this.
const SAME_CLOCK_NS: u64 = 100_000;
/// What turning ticks into time may add to an error.
const READING_NS: f64 = 200.0;

/// One clock of a timeline: that of a host, or of the pods of one node.
#[derive(Clone, Debug)]
pub struct HostClock {
    /// The names of its hosts.
    pub name: String,
    /// The [`Process::index`](crate::Process::index) of each capture that has it.
    pub processes: Vec<usize>,
    /// What it was placed by.
    pub basis: Basis,
    /// Clocks with the same number are within their errors of each other.
    pub group: usize,
    /// What was added to its wall time, at the start of its first capture.
    pub correction_ns: i64,
    /// How much faster it runs than the reference, in parts a million, and the most that this is off by.
    pub drift_ppm: Option<[f64; 2]>,
    /// The most that it is off from the reference, from the first message to the last.
    pub error_ns: Option<u64>,
}

/// What a [`HostClock`] was placed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The others of its group were aligned to it.
    Reference,
    /// Messages to it and from it.
    Messages,
    /// Its wall time, moved if a message would have arrived too early.
    OneWay,
    /// Its wall time alone.
    WallTime,
}

impl std::fmt::Display for HostClock {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, ms) = (&self.name, self.correction_ns as f64 / 1e6);
        match (self.basis, self.error_ns.zip(self.drift_ppm)) {
            (Basis::Reference, _) if ms == 0.0 => write!(out, "{name}: the reference for the clocks linked with it"),
            (Basis::Reference, _) => {
                write!(out, "{name}: the reference for the clocks linked with it, moved by {ms:+.3} ms")
            }
            (Basis::Messages, Some((error, [drift, doubt]))) => {
                let us = error as f64 / 1e3;
                write!(
                    out,
                    "{name}: corrected by {ms:+.3} ms, to within {us:.1} µs; drift {drift:+.1} ± {doubt:.1} ppm"
                )
            }
            (Basis::WallTime, _) => {
                write!(out, "{name}: no transfer links it to another clock, so only wall time was used")
            }
            _ => write!(
                out,
                "{name}: moved by {ms:+.3} ms; its transfers go one way, which keeps their order and bounds no error"
            ),
        }
    }
}

impl Capture {
    /// Whether the two read the same clock, as far as their headers tell.
    pub fn shares_clock_with(&self, other: &Self) -> bool {
        let lead = |header: &Header| header.origin.wall_ns.wrapping_sub(header.origin.monotonic_ns) as i64;
        let (one, other) = (&self.header, &other.header);
        one.boot_id == other.boot_id
            && (!one.boot_id.is_empty() || one.host == other.host)
            && lead(one).abs_diff(lead(other)) < SAME_CLOCK_NS
    }
}

/// The captures that share a clock.
struct Node {
    captures: Vec<usize>,
    /// The monotonic time at which the first began, and its wall time then, since that of the first capture of all.
    origin: (u64, f64),
    /// From the origin until the last has ended.
    length: f64,
}

fn nodes(captures: &[Capture], links: &Links) -> Vec<Node> {
    let mut sets: Vec<Vec<usize>> = Vec::new();
    for (index, capture) in captures.iter().enumerate() {
        match sets.iter_mut().find(|set| captures[set[0]].shares_clock_with(capture)) {
            Some(set) => set.push(index),
            None => sets.push(vec![index]),
        }
    }
    // Where a message between two of them arrives too early, they do not share a clock after all.
    let is_belied = |set: &[usize]| {
        let mut inner = links.iter().filter(|((from, to), _)| set.contains(from) && set.contains(to));
        inner.any(|(_, messages)| messages.iter().any(|message| message.delay() < -5.0 * READING_NS))
    };
    let split =
        |set: Vec<usize>| if is_belied(&set) { set.into_iter().map(|index| vec![index]).collect() } else { vec![set] };
    let node = |set: Vec<usize>| {
        let origin = captures[set[0]].header.origin;
        let end = set.iter().map(|&index| captures[index].last.monotonic_ns).max().unwrap_or(0);
        let wall = (origin.wall_ns - captures[0].header.origin.wall_ns).min(LATEST) as f64;
        Node {
            captures: set,
            origin: (origin.monotonic_ns, wall),
            length: end.saturating_sub(origin.monotonic_ns) as f64,
        }
    };
    sets.into_iter().flat_map(split).map(node).collect()
}

/// Gives each capture, in the order of their wall times, its host's mapping. Returns the timeline's base, and the clocks.
pub(crate) fn align(captures: &mut [Capture]) -> (u64, Vec<HostClock>) {
    let longest = captures.iter().map(|capture| capture.wall_ns().end - capture.wall_ns().start).max().unwrap_or(0);
    let spacing = MIN_SPACING_NS.max(longest as f64 / MAX_MOMENTS);
    let is_linked = captures.iter().filter(|capture| capture.header.has_transfers).count() > 1;
    let by_capture = if is_linked { messages::read(captures, spacing) } else { Links::new() };
    let nodes = nodes(captures, &by_capture);

    // From here on a message's times count from the origins of its nodes.
    let node_of = |capture| nodes.iter().position(|node| node.captures.contains(&capture)).unwrap_or(0);
    let mut links = Links::new();
    for ((from, to), messages) in by_capture.into_iter().map(|((from, to), all)| ((node_of(from), node_of(to)), all)) {
        let [sender, receiver] = [from, to].map(|node| nodes[node].origin.0 as f64);
        let moved = messages.into_iter().map(|it| Message { sent: it.sent - sender, received: it.received - receiver });
        if from != to {
            links.entry((from, to)).or_default().extend(moved);
        }
    }
    let groups = offsets::groups(nodes.len(), links.keys().copied());
    let drifts = drift::estimate(&links, &groups);
    let paths = Solver { nodes: &nodes, groups: &groups, drifts: &drifts, spacing }.solve(&links);

    let first_wall = captures.first().map_or(0, |first| first.header.origin.wall_ns);
    let earliest = paths.iter().map(|path| path.points[0].1.floor() as i64).min().unwrap_or(0);
    let base_ns = (first_wall.saturating_add_signed(earliest) / 1000).saturating_sub(1) * 1000;
    let lead = first_wall.wrapping_sub(base_ns) as i64;
    let clock = |(index, (node, path)): (usize, (&Node, Path))| {
        let knot = |&(from, to): &(f64, f64)| Knot {
            from: node.origin.0.saturating_add(from.round() as u64),
            to: (lead.saturating_add(to.round() as i64).max(0) as u64).min(LATEST),
            error: 0,
        };
        let mapping = Arc::new(path.points.iter().map(knot).collect::<Mapping>());
        for &capture in &node.captures {
            captures[capture].placement.host = Arc::clone(&mapping);
        }
        let hosts: BTreeSet<_> = node.captures.iter().map(|&capture| captures[capture].header.host.as_str()).collect();
        let basis = match (groups[index] == index, groups.iter().filter(|&&group| group == index).count() > 1) {
            (false, _) => Basis::Messages,
            (_, true) => Basis::Reference,
            _ if links.keys().any(|&(from, to)| from == index || to == index) => Basis::OneWay,
            _ => Basis::WallTime,
        };
        let (Drift { rate, doubt }, is_bounded) = (drifts[index], basis == Basis::Messages);
        HostClock {
            name: Vec::from_iter(hosts).join(", "),
            processes: node.captures.clone(),
            basis,
            group: groups[index],
            correction_ns: (path.points[0].1 - node.origin.1).round() as i64,
            drift_ppm: is_bounded.then_some([rate * 1e6, doubt * 1e6]),
            error_ns: is_bounded.then_some((path.error + READING_NS).ceil() as u64),
        }
    };
    (base_ns, nodes.iter().zip(paths).enumerate().map(clock).collect())
}

/// Where a clock goes.
struct Path {
    /// Times since its origin, each with its place. The first is the origin.
    points: Vec<(f64, f64)>,
    error: f64,
}

struct Solver<'a> {
    nodes: &'a [Node],
    groups: &'a [usize],
    drifts: &'a [Drift],
    spacing: f64,
}

impl Solver<'_> {
    /// A time since a node's origin, as wall time with the drift taken out.
    fn steady(&self, node: usize, time: f64) -> f64 {
        self.nodes[node].origin.1 + time / (1.0 + self.drifts[node].rate)
    }

    fn solve(&self, links: &Links) -> Vec<Path> {
        let delay = |(from, to), message: &Message| self.steady(to, message.received) - self.steady(from, message.sent);
        let fastest = |(&(from, to), all): (&(usize, usize), &Vec<Message>)| Limit {
            from,
            to,
            delay: all.iter().map(|it| delay((from, to), it)).fold(f64::INFINITY, f64::min),
        };
        let mut limits: Vec<_> = links.iter().map(fastest).collect();
        // Good enough to tell which messages are near a moment.
        let rough = offsets::choose(self.groups, &limits);
        let place = |from: usize, message: &Message| (self.steady(from, message.sent) + rough[from]) / self.spacing;
        let places = links
            .iter()
            .flat_map(|(&(from, _), all)| all.iter().map(move |message| place(from, message).floor() as i64));
        let moments: Vec<f64> = places
            .flat_map(|moment| [moment, moment + 1])
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|it| it as f64)
            .collect();
        // By link: the delay that each moment must keep, and the one that holds for certain until the next moment.
        let envelopes = |(&(from, to), all): (&(usize, usize), &Vec<Message>)| {
            let slope = (self.drifts[from].doubt + self.drifts[to].doubt + WANDER) * self.spacing;
            let points: Vec<_> = all.iter().map(|it| (place(from, it), delay((from, to), it))).collect();
            [
                envelope(&moments, &points, REACH, slope),
                envelope(&moments, &points, 0.0, slope).into_iter().map(|it| it + slope).collect(),
            ]
        };
        let envelopes: Vec<[Vec<f64>; 2]> = links.iter().map(envelopes).collect();

        let mut paths: Vec<_> = self.nodes.iter().map(|_| Path { points: Vec::new(), error: 0.0 }).collect();
        let mut ends = vec![None; self.nodes.len()];
        for (index, moment) in moments.iter().enumerate() {
            let mut limited_by = |which: usize| {
                for (limit, delays) in limits.iter_mut().zip(&envelopes) {
                    limit.delay = delays[which][index];
                }
                limits.clone()
            };
            let (offsets, ranges) =
                (offsets::choose(self.groups, &limited_by(0)), offsets::within_groups(self.groups, &limited_by(1)));
            for (node, path) in paths.iter_mut().enumerate() {
                let steady = moment * self.spacing - rough[node];
                let time = (steady - self.nodes[node].origin.1) * (1.0 + self.drifts[node].rate);
                let ([low, high], chosen) = (ranges[node], offsets[node] - offsets[self.groups[node]]);
                // Outside its captures, the last moment before them and the first after them give the offsets at their ends.
                let [first, last] = ends[node].get_or_insert([offsets[node]; 2]);
                *first = if time <= 0.0 { offsets[node] } else { *first };
                *last = if time < self.nodes[node].length + self.spacing { offsets[node] } else { *last };
                if (-self.spacing..self.nodes[node].length + self.spacing).contains(&time) {
                    path.error = path.error.max(high - chosen).max(chosen - low);
                }
                if (1e6..self.nodes[node].length - 1e6).contains(&time) {
                    path.points.push((time, steady + offsets[node]));
                }
            }
        }
        for (node, (path, ends)) in paths.iter_mut().zip(ends).enumerate() {
            let ([first, last], length) = (ends.unwrap_or_default(), self.nodes[node].length.max(self.spacing));
            path.points.insert(0, (0.0, self.steady(node, 0.0) + first));
            path.points.push((length, self.steady(node, length) + last));
        }
        paths
    }
}

/// At each moment, the least of the delays, each raised by `slope` for every spacing that it lies beyond `reach`.
fn envelope(moments: &[f64], points: &[(f64, f64)], reach: f64, slope: f64) -> Vec<f64> {
    let mut least = vec![f64::INFINITY; moments.len()];
    for &(place, delay) in points {
        let start = moments.partition_point(|&moment| moment < place - reach).saturating_sub(1);
        let end = moments.len().min(moments.partition_point(|&moment| moment <= place + reach) + 1);
        for (least, moment) in least[start..end].iter_mut().zip(&moments[start..end]) {
            *least = least.min(delay + slope * ((moment - place).abs() - reach).max(0.0));
        }
    }
    let adjacent = (1..moments.len()).map(|index| (index - 1, index));
    for (from, to) in adjacent.clone().chain(adjacent.rev().map(|(earlier, later)| (later, earlier))) {
        least[to] = least[to].min(least[from] + slope * (moments[to] - moments[from]).abs());
    }
    least
}
