//! One file of another tool: its events in a spool, and what it says of its processes and threads.

use std::hash::BuildHasher;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use serde_json::{Map, Value as Json};
use tickline_format::fields::{self, MAX_SPAN_BYTES, Value};

use super::event::{Event, Id, Micros};
use super::json::{self, Header, Outcome};
use super::spool::{FlowPoint, Item, Kind, Spool};

/// Events that would need more are left out.
const MAX_ROWS: usize = 50_000;
const MAX_CATEGORIES: usize = 1000;
const MAX_BEGUN: usize = 1000;

/// A pid and a tid of the trace. Kineto gives each device a pid, and each of its streams a tid.
#[derive(Default)]
pub(super) struct Row {
    pub(super) pid: Id,
    pub(super) tid: Id,
    pub(super) name: Option<String>,
    /// How many of its spans ran on a CPU.
    pub(super) host_spans: u64,
    /// `B` events that wait for their `E`.
    begun: Vec<Item>,
}

pub(super) struct Trace {
    pub(super) path: PathBuf,
    pub(super) header: Header,
    pub(super) spool: Spool,
    pub(super) rows: Vec<Row>,
    pub(super) categories: Vec<String>,
    /// By pid. A label, such as `GPU 0`, takes the place of the name.
    pub(super) process_names: HashMap<Id, String>,
    pub(super) warnings: Vec<String>,
    row_places: HashMap<(Id, Id), usize>,
    /// Since its base.
    extent: Option<Range<i64>>,
    left_out: u64,
}

impl Trace {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let mut trace = Self {
            path: path.to_owned(),
            header: Header::default(),
            spool: Spool::new()?,
            rows: Vec::new(),
            categories: Vec::new(),
            process_names: HashMap::default(),
            warnings: Vec::new(),
            row_places: HashMap::default(),
            extent: None,
            left_out: 0,
        };
        let unsorted = |failure| io::Error::other(format!("cannot sort it in a temporary file: {failure}"));
        let Outcome { header, bad_events, first_bad_event, damage } =
            json::read(path, |event| trace.add(event).map_err(unsorted))?;
        trace.header = header;
        if trace.extent.is_none() {
            return Err(io::Error::other(
                damage.unwrap_or_else(|| "it has no trace events that can be read".to_owned()),
            ));
        }
        if let Some(damage) = damage {
            trace.warn(format!("{damage}; the rest of this file is left out"));
        }
        if bad_events > 0 {
            trace.warn(format!("{bad_events} events are left out: they are not valid JSON, or not valid events; the first is at byte {first_bad_event}"));
        }
        trace.spool.end_run()?;
        let left_out = trace.left_out + trace.rows.iter().map(|row| row.begun.len() as u64).sum::<u64>();
        if left_out > 0 {
            trace.warn(format!(
                "{left_out} events are left out: they lack a time or an end, or are of a kind that is not drawn"
            ));
        }
        Ok(trace)
    }

    pub(super) fn warn(&mut self, warning: String) {
        self.warnings.push(format!("{}: {warning}", self.path.display()));
    }

    /// In Unix nanoseconds.
    pub(super) fn wall_ns(&self) -> Range<u64> {
        let Range { start, end } = self.extent.clone().unwrap_or_default();
        (self.header.base_ns() + start).max(0) as u64..(self.header.base_ns() + end).max(0) as u64
    }

    /// The pid of the process that was profiled, if it looks like one of the system's.
    pub(super) fn pid(&self) -> Option<&Id> {
        let rows = self.rows.iter().filter(|row| row.host_spans > 0 && row.pid.number().is_some());
        rows.max_by_key(|row| row.host_spans).map(|row| &row.pid)
    }

    fn row(&mut self, pid: Id, tid: Id) -> Option<usize> {
        let key = (pid, tid);
        if let Some(&place) = self.row_places.get(&key) {
            return Some(place);
        }
        let place = Some(self.rows.len()).filter(|&count| count < MAX_ROWS)?;
        self.rows.push(Row { pid: key.0.clone(), tid: key.1.clone(), ..Row::default() });
        self.row_places.insert(key, place);
        Some(place)
    }

    fn category(&mut self, name: &str) -> Option<usize> {
        self.categories.iter().position(|known| known == name).or_else(|| {
            let place = Some(self.categories.len()).filter(|&count| count < MAX_CATEGORIES)?;
            self.categories.push(name.to_owned());
            Some(place)
        })
    }

    fn add(&mut self, event: Event) -> io::Result<()> {
        let Some(items) = self.translate(event) else {
            self.left_out += 1;
            return Ok(());
        };
        items.into_iter().try_for_each(|item| {
            let extent = self.extent.get_or_insert(item.start..item.end);
            *extent = extent.start.min(item.start)..extent.end.max(item.end);
            self.spool.push(item)
        })
    }

    /// `None` if it cannot be drawn.
    fn translate(&mut self, event: Event) -> Option<Vec<Item>> {
        let Event { ph, name, cat, pid, tid, id, ts, dur, args } = event;
        let (row, args) = (self.row(pid, tid)?, args.unwrap_or_default());
        if ph == "M" {
            self.learn_name(row, &name, &args);
            return Some(Vec::new());
        }
        let (start, category) = (ts?.ns()?, self.category(&cat)?);
        let item = |kind, end, fields| Item { kind, start, end, row, category, fields };
        let is_on_device = cat.starts_with("gpu_") || ["kernel", "Kernel", "cuda_sync"].contains(&cat.as_str());
        self.rows[row].host_spans += u64::from(matches!(ph.as_str(), "X" | "B") && !is_on_device);
        let begun = &mut self.rows[row].begun;
        Some(match ph.as_str() {
            "X" => {
                let length = dur.as_ref().and_then(Micros::ns).filter(|&length| length >= 0)?;
                vec![item(Kind::Span, start + length, encode(&name, &args))]
            }
            "B" if begun.len() < MAX_BEGUN => {
                begun.push(item(Kind::Span, start, encode(&name, &args)));
                Vec::new()
            }
            "E" => vec![Item { end: start, ..begun.pop().filter(|begin| begin.start <= start)? }],
            "i" | "I" => vec![item(Kind::Moment, start, encode(&name, &args))],
            "s" | "t" | "f" => {
                let id = FixedState::default().hash_one((category, id));
                vec![item(
                    Kind::Flow(FlowPoint { id, is_end: ph != "s", is_start: ph != "f" }),
                    start,
                    encode(&name, &Map::new()),
                )]
            }
            "C" => {
                let sample = |(series, value): (&String, &Json)| {
                    let name = if args.len() == 1 { name.clone() } else { format!("{name} {series}") };
                    Some(item(Kind::Sample(value.as_f64()?), start, encode(&name, &Map::new())))
                };
                args.iter().filter_map(sample).collect()
            }
            _ => return None,
        })
    }

    fn learn_name(&mut self, row: usize, kind: &str, args: &Map<String, Json>) {
        let text = |key| {
            Some(args.get(key)?.as_str()?.trim().chars().take(200).collect::<String>()).filter(|text| !text.is_empty())
        };
        let row = &mut self.rows[row];
        match (kind, text("name"), text("labels")) {
            ("thread_name", name, _) => row.name = name,
            ("process_name", Some(name), _) => {
                self.process_names.entry(row.pid.clone()).or_insert(name);
            }
            ("process_labels", _, Some(label)) if label != "CPU" => {
                self.process_names.insert(row.pid.clone(), label);
            }
            _ => {}
        }
    }
}

/// Lists and objects, such as the shapes of an operator's inputs, become their JSON text.
fn encode(name: &str, args: &Map<String, Json>) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields::push(&mut bytes, Value::Text(name));
    for (key, value) in args {
        let nested;
        let value = match value {
            Json::Null => Value::Absent,
            Json::Bool(truth) => Value::Bool(*truth),
            Json::Number(number) => {
                let integer = number.as_u64().map(Value::Unsigned).or(number.as_i64().map(Value::Signed));
                integer.or(number.as_f64().map(Value::F64)).unwrap_or(Value::Absent)
            }
            Json::String(text) => Value::Text(text),
            Json::Array(_) | Json::Object(_) => {
                nested = value.to_string();
                Value::Text(&nested)
            }
        };
        if bytes.len() < MAX_SPAN_BYTES {
            fields::push_keyed(&mut bytes, key, value);
        }
    }
    bytes
}
