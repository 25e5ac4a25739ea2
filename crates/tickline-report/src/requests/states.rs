//! The states that a request went through.

use tickline_timeline::Interval;

/// Of more states, a request keeps the longest.
const MAX_STATES: usize = 64;

pub(crate) struct State {
    /// As the program gave it.
    pub(crate) name: Box<str>,
    pub(crate) time: Interval,
}

/// They are in no order, and those of several processes may overlap.
#[derive(Default)]
pub(crate) struct States(Vec<State>);

impl States {
    pub(super) fn add(&mut self, state: State) {
        if self.0.len() < MAX_STATES {
            self.0.push(state);
        } else if let Some(shortest) = self.0.iter_mut().min_by_key(|kept| kept.time.duration())
            && shortest.time.duration() < state.time.duration()
        {
            *shortest = state;
        }
    }

    /// Adds what another process saw. Ranks see the same, so a state that one of these mostly covers is left out.
    pub(super) fn merge(&mut self, other: Self) {
        for state in other.0 {
            let middle = Interval::moment(state.time.start.midpoint(state.time.end));
            let is_known = |kept: &State| {
                kept.name == state.name && kept.time.touches(middle) && 2 * kept.time.duration() > state.time.duration()
            };
            if !self.0.iter().any(is_known) {
                self.add(state);
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &State> {
        self.0.iter()
    }
}
