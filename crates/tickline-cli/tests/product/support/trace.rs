//! Reads a trace back, and holds every one to the rules of the viewers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Debug, Deserialize)]
pub(crate) struct Event {
    pub(crate) name: String,
    pub(crate) cat: String,
    pub(crate) ph: char,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    #[serde(default)]
    pub(crate) ts: f64,
    #[serde(default)]
    pub(crate) dur: f64,
    #[serde(default)]
    pub(crate) args: Map<String, Value>,
}

impl Event {
    pub(crate) fn start_ns(&self) -> u64 {
        (self.ts * 1000.0).round() as u64
    }

    pub(crate) fn end_ns(&self) -> u64 {
        self.start_ns() + (self.dur * 1000.0).round() as u64
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        self.args.get("unfinished") == Some(&Value::Bool(true))
    }

    /// Its args without the source location and a step's usage.
    pub(crate) fn fields(&self) -> Value {
        self.args
            .iter()
            .filter(|(key, _)| *key != "location" && !tickline_format::Usage::NAMES.contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Trace {
    #[serde(skip)]
    pub(crate) path: PathBuf,
    pub(crate) base_time_nanoseconds: u64,
    pub(crate) other_data: Value,
    #[serde(rename = "traceEvents")]
    pub(crate) events: Vec<Event>,
    /// The lanes of sampled stacks, which are not among `events`, as it is chance what they hold.
    #[serde(skip)]
    pub(crate) stacks: Option<Box<Trace>>,
}

impl Trace {
    pub(crate) fn load(path: &Path) -> Self {
        let text = std::fs::read_to_string(path).unwrap();
        let mut trace = Self { path: path.to_owned(), ..serde_json::from_str(&text).unwrap() };
        trace.check_mindstudio_rules(&text);
        trace.events.sort_by_key(Event::start_ns);
        trace.check_nesting();
        let lanes: BTreeSet<_> =
            trace.events.iter().filter(|it| it.cat == "stack").map(|it| (it.pid, it.tid)).collect();
        let events = trace.events.extract_if(.., |event| lanes.contains(&(event.pid, event.tid))).collect();
        trace.stacks = Some(Box::new(Self { events, ..Self::default() }));
        trace
    }

    /// MindStudio Insight cannot be run here. These rules are from its parser's source.
    fn check_mindstudio_rules(&self, text: &str) {
        assert!(self.path.extension().is_some_and(|extension| extension == "json"));
        let header = &text[..text.find('[').unwrap()];
        assert!(header.len() < 1 << 20 && header.ends_with(r#""traceEvents":"#) && !header.contains("profilingType"));
        assert!(text.len() - text.rfind(r#""ph""#).unwrap() < 1 << 20);
        // It cuts large files at this text, and counts braces from there without regard to strings.
        let after_each: Vec<&str> = text.split(r#""ph""#).skip(1).collect();
        assert_eq!(after_each.len(), self.events.len(), "\"ph\" stands once in each event, and nowhere else");
        assert!(after_each.iter().all(|rest| rest.as_bytes()[4] == b'}' && rest.len() < 1 << 20));
        for event in &self.events {
            assert!("MXICstf".contains(event.ph), "{event:?}");
            assert!((1..1 << 31).contains(&event.pid) && (1..1 << 31).contains(&event.tid), "{event:?}");
            assert!(event.ph == 'M' || event.ts > 0.0, "{event:?}");
            assert!(event.ph != 'X' || event.dur >= 0.001, "{event:?}");
            assert!(
                event.ph != 'C' || (event.args.len() == 1 && event.args.values().all(Value::is_number)),
                "{event:?}"
            );
            assert!(event.ph != 'M' || ["process_name", "thread_name"].contains(&event.name.as_str()), "{event:?}");
        }
    }

    /// Slices nest, no edges tie, and each track and process has a name.
    fn check_nesting(&self) {
        let named = |kind: &'static str| self.events.iter().filter(move |event| event.ph == 'M' && event.name == kind);
        let threads: BTreeSet<_> = named("thread_name").map(|event| (event.pid, event.tid)).collect();
        let processes: BTreeSet<_> = named("process_name").map(|event| event.pid).collect();
        for (track, slices) in self.by_track().into_iter().filter(|(_, slices)| slices[0].1.name != "no spans") {
            assert!(threads.contains(&track) && processes.contains(&track.0), "{track:?} has no name");
            assert!(slices.iter().all(|(depth, _)| *depth < 511));
        }
    }

    pub(crate) fn stacks(&self) -> &Self {
        self.stacks.as_ref().unwrap()
    }

    /// Each slice with its depth.
    pub(crate) fn by_track(&self) -> BTreeMap<(u32, u32), Vec<(usize, &Event)>> {
        let mut tracks: BTreeMap<_, (Vec<u64>, Vec<_>)> = BTreeMap::new();
        for slice in self.slices() {
            let (ends, slices) = tracks.entry((slice.pid, slice.tid)).or_default();
            while ends.pop_if(|end| *end < slice.start_ns()).is_some() {}
            assert!(ends.last().is_none_or(|&end| slice.end_ns() < end), "{slice:?} does not nest");
            assert!(
                slices.last().is_none_or(|(_, last): &(usize, &Event)| last.start_ns() < slice.start_ns()),
                "{slice:?} ties"
            );
            slices.push((ends.len(), slice));
            ends.push(slice.end_ns());
        }
        tracks.into_iter().map(|(track, (_, slices))| (track, slices)).collect()
    }

    /// Spans and events, by their start.
    pub(crate) fn slices(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| matches!(event.ph, 'X' | 'I'))
    }

    pub(crate) fn all(&self, name: &str) -> Vec<&Event> {
        self.events.iter().filter(|event| event.name == name).collect()
    }

    #[track_caller]
    pub(crate) fn one(&self, name: &str) -> &Event {
        let found = self.all(name);
        assert_eq!(found.len(), 1, "{name}: {found:?}");
        found[0]
    }

    /// The names of all slices, by their start.
    pub(crate) fn names(&self) -> String {
        self.slices().map(|slice| slice.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// The number of events that it shows as lost.
    pub(crate) fn lost(&self) -> u64 {
        self.all("lost").iter().map(|loss| loss.args["events"].as_u64().unwrap()).sum()
    }

    pub(crate) fn track_of(&self, slice: &Event) -> &str {
        let is_its = |event: &&Event| event.name == "thread_name" && (event.pid, event.tid) == (slice.pid, slice.tid);
        self.events.iter().find(is_its).unwrap().args["name"].as_str().unwrap()
    }

    /// The tracks in order of name, each with its slices indented by depth. `…` marks an unfinished one.
    pub(crate) fn outline(&self) -> String {
        let outline = |slices: Vec<(usize, &Event)>| {
            let mut text = format!("{}:\n", self.track_of(slices[0].1));
            for (depth, slice) in slices {
                let mark = if slice.is_unfinished() { "…" } else { "" };
                writeln!(text, "{}{}{mark}", "  ".repeat(depth + 1), slice.name).unwrap();
            }
            text
        };
        let mut tracks: Vec<String> = self.by_track().into_values().map(outline).collect();
        tracks.sort();
        tracks.concat()
    }
}
