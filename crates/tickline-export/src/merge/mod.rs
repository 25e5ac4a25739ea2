//! Traces of torch.profiler or VizTracer, or other Chrome traces in Unix time, drawn into the processes that they come from.

mod edges;
mod event;
mod flows;
mod json;
mod lanes;
mod slice_builder;
mod spool;
mod trace;

use std::io;
use std::path::PathBuf;

use foldhash::HashMap;
use lanes::MAX_NUDGE_NS;
use slice_builder::{Place, SliceBuilder};
use spool::Merged;
use tickline_timeline::{Capture, Cut, Error, Interval, Process, Sink, Timeline};
use trace::{Row, Trace};

use crate::job::Job;
use crate::shared::failure;

/// For a trace of a process that has no capture. The timeline's spare pids lie below.
const FIRST_PID: u32 = 2_000_000_000;

/// How far time 0 may move back for an early event. JSON keeps nanoseconds only for some weeks from it.
const MAX_ROOM_NS: u64 = 24 * 3600 * 1_000_000_000;

/// Other tools' traces, read and ready to be merged.
#[derive(Default)]
pub struct OtherTraces {
    traces: Vec<(Trace, Home)>,
}

/// Where a trace is drawn.
struct Home {
    /// It has an index of its own, even where it is a captured one.
    process: Process,
    /// The index of a capture on the same host, or else of any. Its clock is corrected as that one's is.
    clock: usize,
}

/// What a trace's rows and categories are on its builder.
struct Mapping {
    builder: usize,
    rows: Vec<usize>,
    sites: Vec<usize>,
}

impl OtherTraces {
    /// Reads each file once, into a temporary file. It is an error if one has no events in the time of `timeline`.
    pub fn read(paths: &[PathBuf], timeline: &Timeline) -> Result<Self, Error> {
        let read = |(place, path): (usize, &PathBuf)| {
            let mut trace = Trace::read(path).map_err(failure(path))?;
            let home = home(&mut trace, place, timeline).map_err(failure(path))?;
            Ok::<_, Error>((trace, home))
        };
        Ok(Self { traces: paths.iter().enumerate().map(read).collect::<Result<_, _>>()? })
    }

    /// Moves the timeline's time 0 back, if a profiler was started before the first capture.
    pub fn make_room(&self, timeline: &mut Timeline) {
        let captures = captures(timeline);
        let lead = |(trace, home): &(Trace, Home)| {
            let (capture, start) = (captures[home.clock], trace.wall_ns().start);
            let began = capture.wall_ns().start;
            (began.saturating_sub(start) + 1).saturating_sub(capture.place_wall(began))
        };
        let room = self.traces.iter().map(lead).max().unwrap_or(0);
        timeline.move_base_back(room.min(MAX_ROOM_NS).next_multiple_of(1000));
    }

    /// Returns the warnings.
    pub(crate) fn draw(mut self, job: &Job<'_>, sink: &mut impl Sink) -> Result<Vec<String>, Error> {
        let (mut builders, mappings) = self.lay_out(job)?;
        let window = job.cut.as_ref().map_or(Interval::ALL, Cut::window);
        let (captures, temporary) = (captures(job.timeline), std::env::temp_dir());
        let spools = self.traces.iter().map(|(trace, _)| (&trace.spool, trace.header.base_ns()));
        let (mut items, mut last) = (Merged::new(spools).map_err(failure(&temporary))?, 0);
        while let Some((trace, mut item)) = items.pop().map_err(failure(&temporary))? {
            let (Trace { header, .. }, home) = &self.traces[trace];
            let [start, end] =
                [item.start, item.end].map(|at| captures[home.clock].place_wall((header.base_ns() + at).max(0) as u64));
            let shown = Interval { start: start.max(window.start).max(1), end: end.min(window.end) };
            if shown.start <= shown.end {
                let Mapping { builder, rows, sites } = &mappings[trace];
                item.row = rows[item.row];
                item.category = sites[item.category];
                last = last.max(shown.end);
                builders[*builder].draw(trace, &item, Interval { start, end }, shown, sink);
                sink.checkpoint(shown.start)?;
            }
        }
        let mut warnings: Vec<_> = self.traces.into_iter().flat_map(|(trace, _)| trace.warnings).collect();
        for SliceBuilder { process, left_out, .. } in builders {
            sink.process_ended(&process, last);
            if left_out > 0 {
                warnings.push(format!("{left_out} merged events of {} are left out: too many overlap", process.name));
            }
        }
        Ok(warnings)
    }

    fn lay_out(&mut self, job: &Job<'_>) -> Result<(Vec<SliceBuilder>, Vec<Mapping>), Error> {
        let (captures, mut threads) = (captures(job.timeline), HashMap::<_, Interval>::default());
        for (trace, Home { process, clock }) in &self.traces {
            let [start, end] = [trace.wall_ns().start, trace.wall_ns().end].map(|at| captures[*clock].place_wall(at));
            let time = Interval { start, end: end + 2 * MAX_NUDGE_NS };
            for place in places(trace) {
                if let Place::Thread(tid) = place {
                    threads.entry((process.pid, tid)).and_modify(|all| *all = all.and(time)).or_insert(time);
                }
            }
        }
        let mut ours = edges::find(job, threads)?;

        let (mut builders, mut mappings) = (Vec::<SliceBuilder>::new(), Vec::new());
        for (trace, Home { process, .. }) in &mut self.traces {
            let index = builders.iter().position(|builder| builder.process.pid == process.pid).unwrap_or_else(|| {
                builders.push(SliceBuilder::new(process.clone()));
                builders.len() - 1
            });
            let (builder, mut is_crowded) = (&mut builders[index], false);
            let row = |(place, row): (Place, &Row)| {
                builder.row(place.clone(), || match place {
                    Place::Named(name) => (name, Default::default()),
                    Place::Thread(tid) => {
                        let edges = ours.remove(&(process.pid, tid)).unwrap_or_default();
                        is_crowded |= edges.is_crowded;
                        (edges.name.clone().or(row.name.clone()).unwrap_or_else(|| "thread".into()), edges)
                    }
                })
            };
            let rows = places(trace).into_iter().zip(&trace.rows).map(row).collect();
            let sites = trace.categories.iter().map(|category| builder.site(category)).collect();
            mappings.push(Mapping { builder: index, rows, sites });
            if is_crowded {
                trace.warn(
                    "it is drawn beside a thread that has too many spans in its time; try --from and --to".into(),
                );
            }
        }
        Ok((builders, mappings))
    }
}

fn captures(timeline: &Timeline) -> Vec<&Capture> {
    timeline.captures().map(|(capture, _)| capture).collect()
}

/// Where each row of a trace is drawn.
fn places(trace: &Trace) -> Vec<Place> {
    let pid = trace.pid();
    let place = |row: &Row| match row.tid.number() {
        Some(tid) if Some(&row.pid) == pid && row.host_spans > 0 => Place::Thread(tid),
        _ => {
            let names =
                [trace.process_names.get(&row.pid).unwrap_or(&row.pid.0), row.name.as_ref().unwrap_or(&row.tid.0)];
            let name: String = names.map(String::as_str).join(" ").trim().chars().take(400).collect();
            Place::Named(if name.is_empty() { "profiler".into() } else { name })
        }
    };
    trace.rows.iter().map(place).collect()
}

/// The captured process that the trace comes from, or else a new one.
fn home(trace: &mut Trace, place: usize, timeline: &Timeline) -> io::Result<Home> {
    let time = trace.wall_ns();
    let overlapping: Vec<_> = timeline
        .captures()
        .filter(|(capture, _)| capture.wall_ns().start <= time.end && time.start <= capture.wall_ns().end)
        .collect();
    let is_on_its_host = |capture: &Capture| trace.header.host.as_ref().is_none_or(|host| *host == capture.header.host);
    let Some(&(_, nearest)) = overlapping.iter().min_by_key(|(capture, _)| !is_on_its_host(capture)) else {
        return Err(io::Error::other(
            "none of its events lies in the time of the captures (--all takes older ones too)",
        ));
    };
    let pid = trace.pid().and_then(event::Id::number);
    let matching: Vec<_> =
        overlapping.iter().filter(|(capture, _)| Some(capture.header.pid) == pid && is_on_its_host(capture)).collect();
    let index = timeline.process_count() + place;
    match matching[..] {
        [(_, process), ref others @ ..] if others.iter().all(|(_, other)| other.pid == process.pid) => {
            Ok(Home { process: Process { index, ..(*process).clone() }, clock: process.index })
        }
        _ => {
            trace.warn(
                "its pid and host are not those of exactly one captured process, so it is drawn as its own".into(),
            );
            let name = trace.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let process = Process { index, pid: FIRST_PID + place as u32, name, ..nearest.clone() };
            Ok(Home { process, clock: nearest.index })
        }
    }
}
