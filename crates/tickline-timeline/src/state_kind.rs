//! What the names of a request's states mean.

/// How the names of the states begin in which a request has been put aside.
const PREEMPTED: [&str; 4] = ["PREEMPT", "SWAP", "RECOMPUTE", "SUSPEND"];

/// What a request does in a state, as far as the state's name tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateKind {
    /// It waits, and has had no output yet.
    Queued,
    /// The engine serves it.
    Running,
    /// It was put aside after it had begun to run.
    Preempted,
    /// The name is the program's own.
    Other,
}

impl StateKind {
    /// `has_output` is whether the request had put out tokens when it entered the state.
    pub fn of(name: &str, has_output: bool) -> Self {
        let has = |word: &str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if name.eq_ignore_ascii_case("RUNNING") {
            Self::Running
        } else if PREEMPTED.into_iter().any(has) || (has_output && has("WAITING")) {
            Self::Preempted
        } else if has("WAITING") {
            Self::Queued
        } else {
            Self::Other
        }
    }
}
