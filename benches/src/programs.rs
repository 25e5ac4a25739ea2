//! Builds and runs the programs that are measured.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;
use tickline_benches::Measured;
use tickline_timeline::{Capture, Sample, Sink, Slice, Timeline, Tokens};

use crate::{bindings, tracy};

pub const HERE: &str = env!("CARGO_MANIFEST_DIR");

pub fn build() {
    for (folder, what) in [(".", &["--bins"][..]), ("..", &["--bin", "tickline", "--example", "server"])] {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(Path::new(HERE).join(folder)).args(["build", "--quiet", "--release", "--target-dir"]);
        assert!(cargo.arg(target(folder)).args(what).status().expect("cargo runs").success());
    }
}

pub fn target(folder: &str) -> PathBuf {
    Path::new(HERE).join(folder).join("target")
}

pub fn program(folder: &str, name: &str) -> Command {
    let mut command = Command::new(target(folder).join("release").join(name));
    command.env_clear().stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

fn measured(child: std::process::Child) -> Measured {
    let output = child.wait_with_output().expect("the case runs");
    assert!(output.status.success(), "the case failed: {}", output.status);
    serde_json::from_slice(&output.stdout).expect("the case prints its result")
}

/// Spans, events, counter samples and chunks of output.
pub fn recorded(folder: &Path) -> u64 {
    #[derive(Default)]
    struct Count(u64);
    impl Sink for Count {
        const DRAWS: bool = false;

        fn slice(&mut self, slice: &Slice<'_>) {
            self.0 += u64::from((!slice.is_derived() || slice.on_device.is_some()) && slice.site.domain != "Python");
        }

        fn sample(&mut self, sample: &Sample<'_>) {
            // The drain adds these by itself.
            self.0 += u64::from(!["run-queue", "cgroup"].iter().any(|own| sample.name.starts_with(own)));
        }

        fn tokens(&mut self, _: &Tokens<'_>) {
            self.0 += 1;
        }
    }

    let mut count = Count::default();
    timeline(folder).walk(&mut count, drop).expect("the recording reads");
    count.0
}

/// Runs a case of Tickline's, and counts what reached the disk. Returns the folder of the recording too.
pub fn tickline(case: &str, settings: &[(&str, &str)]) -> (Measured, TempDir) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut command = bindings::command(case).unwrap_or_else(|| program(".", "tickline_cases"));
    command.arg(case).envs([("TICKLINE", "1"), ("TICKLINE_JSON", "0")]).envs(settings.iter().copied());
    let measured = measured(command.env("TICKLINE_DIR", folder.path()).spawn().expect("the case starts"));
    (Measured { recorded: Some(recorded(folder.path())), ..measured }, folder)
}

pub fn timeline(folder: &Path) -> Timeline {
    let capture = |entry: std::fs::DirEntry| Capture::open(&entry.path()).ok().filter(|it| it.incident.is_none());
    Timeline::new(folder.read_dir().expect("the folder reads").flatten().filter_map(capture).collect())
}

pub fn peer(peer: &str, case: &str) -> Measured {
    if peer != "tracy-client" {
        let mut command = bindings::command(case).unwrap_or_else(|| program(".", "peer_cases"));
        return measured(command.arg(format!("{peer} {case}")).spawn().expect("the case starts"));
    }
    let port = tracy::free_port().expect("a free port");
    let child =
        program(".", "tracy_cases").arg(case).env("TRACY_PORT", port.to_string()).spawn().expect("the case starts");
    let stream = tracy::receive(port).expect("Tracy sends its stream");
    let measured = measured(child);
    let place: Vec<u64> = measured.note.split(' ').map(|number| number.parse().expect("a number")).collect();
    Measured {
        recorded: Some(tracy::count_zones(&stream, place[0]..place[0] + place[1])),
        note: String::new(),
        ..measured
    }
}

/// What a run of the `tickline` command took.
pub struct Cost {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_mib: f64,
}

pub fn cli(arguments: &[&str], folder: &Path) -> Cost {
    // The child's own figure would start from this process's peak, so `time` starts it from a small one.
    let report = tempfile::NamedTempFile::new().expect("a temporary file");
    let mut command = Command::new("time");
    command.args(["--format", "%U %S %M", "--output"]).arg(report.path()).arg(target("..").join("release/tickline"));
    let start = Instant::now();
    let status = command.args(arguments).arg(folder).stdout(Stdio::null()).stderr(Stdio::null()).status();
    assert!(status.expect("GNU time is installed").success());
    let wall_seconds = start.elapsed().as_secs_f64();
    let figures = std::fs::read_to_string(report.path()).expect("time reports");
    let figures: Vec<f64> = figures.split_whitespace().map(|figure| figure.parse().expect("a number")).collect();
    Cost { cpu_seconds: figures[0] + figures[1], wall_seconds, peak_mib: figures[2] / 1024.0 }
}

/// The size of the files in a folder.
pub fn bytes_in(folder: &Path) -> u64 {
    let files = folder.read_dir().expect("the folder reads").flatten();
    files.map(|file| file.metadata().map_or(0, |file| file.len())).sum()
}

/// How long a plain write of so many bytes takes, which no export can beat.
pub fn plain_write_seconds(folder: &Path, bytes: u64) -> f64 {
    let (mut file, block) = (tempfile::tempfile_in(folder).expect("a temporary file"), vec![b'x'; 128 << 10]);
    let start = Instant::now();
    (0..bytes / block.len() as u64).for_each(|_| file.write_all(&block).expect("the disk has room"));
    start.elapsed().as_secs_f64()
}

/// Runs the example server under its own load. Returns the CPU time of Tickline's threads, and of the whole process, in
/// nanoseconds, and the events that it recorded.
pub fn example_server(settings: &[(&str, &str)]) -> (f64, f64, u64) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut server = program("..", "examples/server");
    server.args(["--requests", "200"]).env("TICKLINE_JSON", "0").env("TICKLINE_DIR", folder.path());
    let mut server = server.envs(settings.iter().copied()).spawn().expect("the server starts");
    let mut threads = HashMap::new();
    while server.try_wait().expect("the server can be waited for").is_none() {
        for thread in Path::new(&format!("/proc/{}/task", server.id())).read_dir().into_iter().flatten().flatten() {
            let read = |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
            if let Some(Ok(ns)) = read("schedstat").split(' ').next().map(str::parse::<f64>) {
                threads.insert(thread.file_name(), (read("comm").starts_with("tickline"), ns));
            }
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let drain = threads.values().filter(|(is_ticklines, _)| *is_ticklines).map(|(_, ns)| ns).sum();
    (drain, threads.values().map(|(_, ns)| ns).sum(), recorded(folder.path()))
}
