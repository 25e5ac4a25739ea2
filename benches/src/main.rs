//! Runs Tickline beside the floor and its peers, each case in a process of its own, and prints a table.
//!
//! An argument keeps the rows whose case contains it. With `--no-peers`, only Tickline runs.

mod bindings;
mod fleet;
mod parse;
mod programs;
mod shapes;
mod tracy;

use tickline_benches::Measured;

const ALL_PEERS: &[&str] = &["tracy-client", "puffin", "fastrace", "tracing-chrome"];
const SWITCHABLE_PEERS: &[&str] = &["puffin", "fastrace", "tracing-chrome"];
const ASYNC_PEERS: &[&str] = &["fastrace", "tracing-chrome"];

/// What a case is compared with.
#[derive(Clone, Copy)]
enum Beside {
    Floor,
    EmptyLoop,
    Other(&'static str),
    SystemCall,
    /// The figure stands alone, in this unit.
    Unit(&'static str),
    Nothing,
}

struct Row {
    case: &'static str,
    title: &'static str,
    beside: Beside,
    /// A ratio, nanoseconds beside the empty loop or a system call, or in the unit.
    target: Option<f64>,
    settings: &'static [(&'static str, &'static str)],
    peers: &'static [&'static str],
}

const fn row(case: &'static str, title: &'static str, target: Option<f64>) -> Row {
    Row { case, title, beside: Beside::Floor, target, settings: &[], peers: &[] }
}

const PYTHON_PEERS: &[&str] = &["viztracer", "OpenTelemetry", "torch"];
const LOCK: Beside = Beside::Other("`with lock:`");
const REGISTRY: Beside = Beside::Other("a `Registry` with a no-op layer");

const AUTO: &[(&str, &str)] = &[("TICKLINE_SLOW", "auto")];
const PRODUCTION: &[(&str, &str)] = &[("TICKLINE_SLOW", "auto"), ("TICKLINE_EVERY_STEPS", "16")];

const OFF: Row =
    Row { beside: Beside::EmptyLoop, settings: &[("TICKLINE", "0")], ..row("off", "Span, off", Some(0.5)) };

const ROWS: &[Row] = &[
    Row { peers: ALL_PEERS, ..row("on", "Span, on", Some(1.10)) },
    row("then", "Phase, with `then!`", Some(0.60)),
    Row { peers: ALL_PEERS, ..row("fields", "Span with three fields", Some(1.35)) },
    Row { peers: SWITCHABLE_PEERS, ..OFF },
    Row { case: "on_then_off", title: "Span, off after on", ..OFF },
    Row {
        settings: &[("TICKLINE_EVERY_STEPS", "16")],
        ..row("thinned", "Span in a step that is sampled out", Some(0.10))
    },
    Row { peers: ALL_PEERS, ..row("flat_out", "Whole-process CPU, flat out", Some(1.5)) },
    Row { settings: AUTO, ..row("flat_out", "The same under `TICKLINE_SLOW=auto`", Some(1.5)) },
    Row { settings: AUTO, ..row("flat_out_nested", "The same in steps, nested and with fields", Some(1.5)) },
    Row { settings: PRODUCTION, ..row("flat_out_nested", "The same under the production settings", Some(1.5)) },
    Row { beside: Beside::Other("one thread"), ..row("two_threads", "Two threads at once", Some(1.10)) },
    Row { peers: ASYNC_PEERS, ..row("async", "`async fn`, one poll", Some(2.0)) },
    row("in_span", "`in_span`, one poll", Some(2.0)),
    Row { beside: REGISTRY, ..row("layer", "Through the `tracing` layer", Some(1.4)) },
    Row { beside: REGISTRY, ..row("layer_fields", "Through the layer, two fields", None) },
    Row { beside: REGISTRY, ..row("layer_async", "Through the layer, a future", None) },
    row("c_static", "C span, static library", Some(1.25)),
    row("c_shared", "C span, shared library", Some(1.25)),
    Row { case: "c_off", title: "C span, off", ..OFF },
    Row { beside: LOCK, peers: PYTHON_PEERS, ..row("python_span", "Python `with span(..)`", Some(1.0)) },
    Row { beside: LOCK, ..row("python_in_task", "The same in an asyncio task", Some(1.0)) },
    Row { beside: LOCK, ..row("python_fields", "The same with three fields", None) },
    Row { beside: LOCK, ..row("python_new_names", "The same with an f-string for its name", None) },
    Row { peers: PYTHON_PEERS, ..row("python_decorator", "Python decorator, added", Some(3.0)) },
    Row { settings: OFF.settings, ..row("python_decorator_off", "Python decorator, added when off", Some(1.0)) },
    row("python_hook", "Hook, added", None),
    row("python_hook_attribute", "Hook with an attribute, added", Some(10.0)),
    row("python_hook_handler", "Hook with a handler that only yields, added", Some(15.0)),
    Row { beside: Beside::Unit("ns"), ..row("python_members", "Python: naming 64 members", Some(1500.0)) },
    Row { beside: Beside::Unit("ns"), ..row("python_member_ids", "The same by their ids", Some(1500.0)) },
    Row { beside: Beside::Unit("ns"), ..row("device_span", "Device span, over the driver's two calls", Some(100.0)) },
    Row { case: "device_off", title: "Device span, off", ..OFF },
    row("transfer", "Transfer made and sent", None),
    row("request_event", "Request event", Some(1.0)),
    row("request_whole", "Request: made, arrived, a state, a token, finished", None),
    row("members_plain", "Naming a step's 64 members", Some(10.0)),
    row("members_64", "The same, each with its phase", Some(10.0)),
    row("members_256", "Naming 256 members", None),
    Row { beside: Beside::SystemCall, ..row("metered_step", "Metered step, right after the last", Some(1000.0)) },
    Row { beside: Beside::SystemCall, ..row("metered_apart", "Metered step, after a pause", Some(1000.0)) },
    Row { beside: Beside::Unit("% more CPU"), ..row("short_steps", "Metering very short steps", Some(0.5)) },
    row("step", "Empty steps, back to back", None),
    Row {
        settings: PRODUCTION,
        ..row("tail_sampled", "Span in a step that is sampled out, with `TICKLINE_SLOW`", None)
    },
    row("event", "Event", None),
    row("counter", "Counter", None),
    row("named", "Span named at run time", None),
    row("deep", "Spans nested 200 deep", None),
    row("many_sites", "Spans from 10,000 call sites", None),
    row("long_text", "Span with 1,000 bytes of text", None),
    Row { beside: Beside::Other("a cold floor"), ..row("cold", "Span after the cache was emptied", None) },
    Row { settings: &[("TICKLINE_CPU_COUNTER", "0")], ..row("on", "Span, on the monotonic clock", None) },
    Row { beside: Beside::Nothing, ..row("tail", "Slowest spans", None) },
    Row { beside: Beside::Nothing, ..row("tail_stalled", "Slowest spans, with the disk stalled", None) },
    Row { beside: Beside::Unit("ms"), ..row("latency", "Longest wait for a record to reach the kernel", Some(50.0)) },
    Row {
        beside: Beside::Unit("% of a core"),
        settings: &[("TICKLINE", "standby")],
        ..row("standby", "Idle in standby", Some(0.1))
    },
];

/// The command's arguments, and the spans that it should get through in a second of CPU.
const READERS: &[(&str, f64)] = &[("export", 5e6), ("report", 10e6)];

fn main() {
    let (flags, filters): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    let is_wanted = |case: &str| filters.is_empty() || filters.iter().any(|filter| case.contains(filter));
    programs::build();
    println!("| Case | Who | Measured | Target | Recorded of emitted |\n|---|---|---|---|---|");
    for row in ROWS.iter().filter(|row| is_wanted(row.case)) {
        let (measured, folder) = programs::tickline(row.case, row.settings);
        print_row(row, "Tickline", &measured, row.target);
        for peer in row.peers.iter().filter(|peer| flags.is_empty() && bindings::has_peer(peer)) {
            print_row(row, peer, &programs::peer(peer, row.case), None);
        }
        if row.case == "flat_out" && row.settings.is_empty() {
            let bytes = programs::timeline(folder.path()).bytes() as f64 / measured.recorded.unwrap_or(0) as f64;
            println!("| Recording size | Tickline | {bytes:.2} bytes a span | {} | |", verdict("≤ 5", bytes <= 5.0));
        }
    }
    for &(command, target) in READERS.iter().filter(|(command, _)| is_wanted(command)) {
        for (case, input) in
            [("flat_out", "bare spans"), ("mixed", "steps, fields and futures"), ("serving", "batches and tokens")]
        {
            print_reader(command, target, case, input);
        }
    }
    if is_wanted("exit_stalled") {
        let start = std::time::Instant::now();
        let measured = programs::tickline("exit_stalled", &[]).0;
        let seconds = start.elapsed().as_secs_f64();
        println!(
            "| Exit with the disk stalled | Tickline | {seconds:.2} s | {} | {} |",
            verdict("≤ 2", seconds <= 2.0),
            counts(&measured)
        );
    }
    if is_wanted("server") {
        print_server();
    }
    if is_wanted("parse") {
        parse::print();
    }
    if is_wanted("fleet") {
        fleet::print();
    }
    if is_wanted("shapes") {
        shapes::print();
    }
    if is_wanted("stacks") {
        bindings::run_stacks_script("cost.py", "deep_stack");
    }
    if is_wanted("faults") {
        bindings::run_script("findings/faults.py");
    }
    if is_wanted("watch") {
        bindings::run_script("watch.py");
    }
    if is_wanted("diagnosis") {
        bindings::run_stacks_script("diagnosis.py", "stalls");
    }
}

/// The better of two runs. The first often waits for the system to find memory for the file's cache.
fn print_reader(command: &str, target: f64, case: &str, input: &str) {
    let (measured, folder) = programs::tickline(case, &[]);
    let run = || {
        let cost = programs::cli(&[command], folder.path());
        let files = folder.path().read_dir().expect("the folder reads").flatten().map(|entry| entry.path());
        let remove = |path| (std::fs::metadata(&path).map_or(0, |file| file.len()), std::fs::remove_file(&path)).0;
        (cost, files.filter(|path| path.is_file()).map(remove).sum::<u64>())
    };
    let (cost, bytes) = std::cmp::min_by(run(), run(), |a, b| a.0.cpu_seconds.total_cmp(&b.0.cpu_seconds));
    let rate = measured.recorded.unwrap_or(0) as f64 / cost.cpu_seconds;
    let mut figures = format!("{:.1}M a CPU second in {:.0} MiB", rate / 1e6, cost.peak_mib);
    if bytes > 0 {
        let plain = programs::plain_write_seconds(folder.path(), bytes);
        figures += &format!("; {:.1} × a plain write of its {} MB", cost.wall_seconds / plain, bytes / 1_000_000);
    }
    let target = verdict(&format!("≥ {}M in ≤ 128 MiB", target / 1e6), rate >= target && cost.peak_mib <= 128.0);
    println!("| `{command}`, {input} | Tickline | {figures} | {target} | {} |", counts(&measured));
}

/// Two runs differ by more than the cost, so it is added up instead: the CPU time of Tickline's threads, and for each event
/// the time of a span with a cold cache, which is the most that one costs a serving thread.
fn print_server() {
    let cold_ns = programs::tickline("cold", &[]).0.ns;
    for (stacks, target) in [("off", 0.5), ("on", 1.0)] {
        let (own_ns, all_ns, events) = programs::example_server(&[PRODUCTION, &[("TICKLINE_STACKS", stacks)]].concat());
        let [own, serving] = [own_ns, events as f64 * cold_ns].map(|ns| 100.0 * ns / all_ns);
        let figures = format!("{:.2}% of its CPU ({own:.2}% Tickline's threads)", own + serving);
        let verdict = verdict(&format!("≤ {target}%"), own + serving <= target);
        println!("| The example server, stacks {stacks} | Tickline | {figures} | {verdict} | {events} |");
    }
}

fn print_row(row: &Row, who: &str, measured: &Measured, target: Option<f64>) {
    let Measured { ns, reference_ns, ratio, .. } = *measured;
    let beside = |name: &str| (format!("{ratio:.2} × {name} ({ns:.1} ns to {reference_ns:.1})"), ratio);
    let (figure, value) = match row.beside {
        Beside::Floor => beside("floor"),
        Beside::Other(name) => beside(name),
        Beside::EmptyLoop => (format!("{ns:+.2} ns"), ns),
        Beside::SystemCall => (format!("{ns:.0} ns ({ratio:.1} × an empty system call)"), ns),
        Beside::Unit(unit) => (format!("{ns:.3} {unit}"), ns),
        Beside::Nothing => (measured.note.clone(), 0.0),
    };
    let target = target.map(|target| verdict(&format!("≤ {target:.2}"), value <= target)).unwrap_or_default();
    println!("| {} | {who} | {figure} | {target} | {} |", row.title, counts(measured));
}

fn verdict(target: &str, is_met: bool) -> String {
    format!("{target}: {}", if is_met { "met" } else { "**missed**" })
}

fn counts(measured: &Measured) -> String {
    match measured.recorded {
        Some(recorded) if recorded == measured.emitted => format!("all {recorded}"),
        Some(recorded) => format!("{recorded} of {}", measured.emitted),
        None => "not counted".to_owned(),
    }
}
