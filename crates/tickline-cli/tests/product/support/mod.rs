pub(crate) mod gpu_server;
pub(crate) mod script;
pub(crate) mod serving;
pub(crate) mod trace;

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
pub(crate) use trace::Trace;

const ARGUMENT: &str = "TEST_PROGRAM_ARGUMENT";
const ANSWER: &str = "answer: ";
pub(crate) const TICKLINE: &str = env!("CARGO_BIN_EXE_tickline");
pub(crate) const ON: (&str, &str) = ("TICKLINE", "1");

/// A program under test, with a folder of its own to run in.
pub(crate) struct Program {
    pub(crate) home: TempDir,
    test: String,
}

impl Program {
    /// Must come first in its test. The program is that test run again in a new process, where this call runs `main`
    /// and exits.
    pub(crate) fn new(main: impl FnOnce(&str) + Send) -> Self {
        if let Ok(argument) = std::env::var(ARGUMENT) {
            let thread = std::thread::Builder::new().name("main".into());
            let run = || -> () {
                main(&argument);
                std::process::exit(0)
            };
            std::thread::scope(|scope| drop(thread.spawn_scoped(scope, run)));
        }
        Self { home: tempfile::tempdir().unwrap(), test: std::thread::current().name().unwrap().to_owned() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The program, started by `launcher` if there is one.
    pub(crate) fn command(&self, launcher: &[&str], argument: &str, settings: &[(&str, &str)]) -> Command {
        let this = std::env::current_exe().unwrap();
        let mut words = launcher.iter().map(OsStr::new).chain([this.as_os_str()]);
        let mut command = bare_command(words.next().unwrap(), self.home.path());
        command.args(words).args([&self.test, "--exact", "--nocapture", "--include-ignored"]);
        command.env(ARGUMENT, argument).envs(settings.iter().copied());
        command
    }

    pub(crate) fn run(&self, settings: &[(&str, &str)]) -> Run {
        self.run_with("", settings)
    }

    /// Starts from an empty output directory, and must succeed.
    pub(crate) fn run_with(&self, argument: &str, settings: &[(&str, &str)]) -> Run {
        let _ = fs::remove_dir_all(self.path("tickline-out"));
        Running::start(self.command(&[], argument, settings)).finish().succeeded()
    }

    pub(crate) fn start(&self, settings: &[(&str, &str)]) -> Running {
        Running::start(self.command(&[], "", settings))
    }

    pub(crate) fn tickline(&self, arguments: &[&str]) -> Run {
        tickline(self.home.path(), arguments)
    }

    /// The kinds of the incidents that are saved, each with its folder and its severity.
    pub(crate) fn saved_incidents(&self) -> Vec<(String, PathBuf, f64)> {
        let describe = |path: PathBuf| {
            let note: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
            (note["kind"].as_str().unwrap().to_lowercase(), path.with_file_name(""), note["severity"].as_f64().unwrap())
        };
        files(self.home.path(), "incident.meta").into_iter().map(describe).collect()
    }

    /// All that was recorded, through `tickline export`.
    pub(crate) fn export(&self, arguments: &[&str]) -> Trace {
        self.tickline(&[&["export", "-o", "exported.json"], arguments].concat()).succeeded();
        Trace::load(&self.path("exported.json"))
    }
}

/// With none of the caller's settings, and `home` as its home and its directory.
pub(crate) fn bare_command(program: impl AsRef<OsStr>, home: &Path) -> Command {
    // Under `.ci/platforms`, what cargo has built is for another machine.
    let is_built = Path::new(&program).starts_with(Path::new(TICKLINE).parent().unwrap());
    let emulator = std::env::var("TEST_EMULATOR").ok().filter(|_| is_built).unwrap_or_default();
    let mut words = emulator.split_whitespace().map(OsStr::new).chain([program.as_ref()]);
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| ["PATH", "TSAN_OPTIONS"].contains(&name.as_str())));
    command.env("HOME", home).current_dir(home);
    command
}

pub(crate) fn tickline(home: &Path, arguments: &[&str]) -> Run {
    let mut command = bare_command(TICKLINE, home);
    command.args(arguments);
    Running::start(command).finish()
}

/// In a program: says something to the test.
pub(crate) fn answer(text: impl std::fmt::Display) {
    println!("\n{ANSWER}{text}");
}

/// In a program: does what the test tells it, line by line, and answers when each is done.
pub(crate) fn obey(mut act: impl FnMut(&str)) {
    for line in std::io::stdin().lines() {
        act(&line.unwrap());
        answer("done");
    }
}

pub(crate) struct Running {
    pub(crate) child: Child,
    home: PathBuf,
    stdout: BufReader<ChildStdout>,
    stderr: tempfile::NamedTempFile,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self { child, home: command.get_current_dir().unwrap().to_owned(), stdout, stderr }
    }

    pub(crate) fn hear(&mut self) -> String {
        self.line_after(ANSWER)
    }

    /// The rest of the next line of standard output that starts so.
    pub(crate) fn line_after(&mut self, start: &str) -> String {
        let mut lines = (&mut self.stdout).lines().map(Result::unwrap);
        let heard = lines.find_map(|line| Some(line.strip_prefix(start)?.to_owned()));
        heard.unwrap_or_else(|| panic!("the program ended without an answer: {}", self.stderr()))
    }

    pub(crate) fn tell(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.hear()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits until standard error holds `text` so many times.
    pub(crate) fn await_log(&self, text: &str, times: usize) {
        assert!(eventually(|| self.stderr().matches(text).count() >= times), "no {text:?} in {}", self.stderr());
    }

    pub(crate) fn signal(&self, signal: i32) {
        let signal = rustix::process::Signal::from_named_raw(signal).unwrap();
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn finish(mut self) -> Run {
        drop(self.child.stdin.take());
        let stdout = std::io::read_to_string(&mut self.stdout).unwrap();
        Run { status: self.child.wait().unwrap(), stdout, stderr: self.stderr(), home: self.home.clone() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    home: PathBuf,
}

impl Run {
    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}\n{}", self.status, self.stderr);
        self
    }

    pub(crate) fn answers(&self) -> Vec<&str> {
        self.stdout.lines().filter_map(|line| line.strip_prefix(ANSWER)).collect()
    }

    /// The traces that it says it wrote.
    pub(crate) fn trace_paths(&self) -> Vec<PathBuf> {
        let path = |line: &str| {
            let rest = line.strip_prefix("tickline: wrote ")?;
            Some(self.home.join(&rest[..rest.find(".json")? + 5]))
        };
        self.stderr.lines().filter_map(path).collect()
    }

    pub(crate) fn traces(&self) -> Vec<Trace> {
        self.trace_paths().iter().map(|path| Trace::load(path)).collect()
    }

    #[track_caller]
    pub(crate) fn trace(&self) -> Trace {
        let mut traces = self.traces();
        assert_eq!(traces.len(), 1, "{}", self.stderr);
        traces.remove(0)
    }

    /// The traces of the incidents that it says it saved.
    pub(crate) fn incidents(&self) -> Vec<Trace> {
        let paths = self.stderr.lines().filter_map(|line| Some(line.split_once("; saved ")?.1));
        paths.map(|path| Trace::load(&self.home.join(path))).collect()
    }

    /// The log lines other than the two of each capture.
    pub(crate) fn complaints(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| !line.contains(": recording to ") && !line.contains(": wrote ")).collect()
    }
}

/// The deadline is only there to end a test that has failed.
#[must_use]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(30);
    while Instant::now() < deadline {
        if holds() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    false
}

/// Tests look for it in stacks, which a tail call would take it out of.
#[inline(always)]
pub(crate) fn sleep_ms(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

/// The files under `folder` whose names end so, in order.
pub(crate) fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let mut found: Vec<_> =
        entries.map(|entry| entry.path().to_owned()).filter(|path| path.to_string_lossy().ends_with(ending)).collect();
    found.sort();
    found
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Builds an example, and gives its path.
pub(crate) fn example(name: &str) -> PathBuf {
    // With the default packages and their tests chosen, the features agree with what is built already.
    let arguments = ["build", "--quiet", "--tests", "--example", name];
    assert!(Command::new(env!("CARGO")).args(arguments).current_dir(repository()).status().unwrap().success());
    Path::new(TICKLINE).with_file_name("examples").join(name)
}

/// Whether a test can go on. What is missing skips the test on a user's machine, and fails it in CI.
pub(crate) fn has(what: &str, is_there: bool) -> bool {
    assert!(is_there || std::env::var_os("CI").is_none(), "CI lacks {what}");
    if !is_there {
        let _ = writeln!(std::io::stderr(), "skipping {}: it needs {what}", std::thread::current().name().unwrap());
    }
    is_there
}

pub(crate) fn works(command: &[&str]) -> bool {
    Command::new(command[0]).args(&command[1..]).output().is_ok_and(|output| output.status.success())
}

pub(crate) fn nest(depth: u64) {
    let _span = tickline::span!("nested");
    if depth > 1 {
        nest(depth - 1);
    }
}

/// Runs `child` in a forked process, which then exits in the usual way, and waits for it.
pub(crate) fn in_fork(child: impl FnOnce()) {
    // SAFETY: the child runs only Tickline and the allocator, which are what is being tested.
    unsafe {
        let (pid, mut status) = (libc::fork(), 0);
        if pid == 0 {
            child();
            libc::exit(0);
        }
        assert_eq!((libc::waitpid(pid, &mut status, 0), status), (pid, 0));
    }
}

pub(crate) fn status_kib(key: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_once(key).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Of the files under `folder`, while they come and go. The newest are measured first, so that room which moves from an
/// old file to a new one is not counted twice.
pub(crate) fn bytes_in(folder: &Path) -> u64 {
    files(folder, "").iter().rev().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// Builds `tests/simulated/SOURCE` as the shared library `library`. `None` if the test is to be skipped.
pub(crate) fn simulated(source: &str, library: &Path, flags: &[&str]) -> Option<String> {
    has("a C compiler", works(&["cc", "--version"])).then(|| {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/simulated").join(source);
        let mut compiler = Command::new("cc");
        assert!(
            compiler
                .args(["-O1", "-shared", "-fPIC", "-o"])
                .args([library, &source])
                .args(flags)
                .status()
                .unwrap()
                .success()
        );
        library.to_str().unwrap().to_owned()
    })
}

pub(crate) fn report(home: &Path, arguments: &[&str]) -> serde_json::Value {
    serde_json::from_str(&tickline(home, &[&["report", "--json"], arguments].concat()).succeeded().stdout).unwrap()
}

pub(crate) fn clock_ns(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// How far one clock is ahead of the monotonic one, from the narrowest of many brackets.
pub(crate) fn lead_ns(clock: libc::clockid_t) -> i64 {
    let bracket = |_| [libc::CLOCK_MONOTONIC, clock, libc::CLOCK_MONOTONIC].map(clock_ns);
    let [before, other, after] = (0..100).map(bracket).min_by_key(|[before, _, after]| after - before).unwrap();
    other - before.midpoint(after)
}

/// In a program: the names and ids of Tickline's threads.
pub(crate) fn own_threads() -> Vec<(String, i32)> {
    let describe = |task: fs::DirEntry| {
        let name = fs::read_to_string(task.path().join("comm")).ok()?.trim().to_owned();
        name.starts_with("tickline").then(|| (name, task.file_name().to_str().unwrap().parse().unwrap()))
    };
    let mut threads: Vec<_> = fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(describe).collect();
    threads.sort();
    threads
}

/// Builds `tests/outside`, and gives the path of its program.
pub(crate) fn outside(profile: &str, features: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/outside");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside");
    std::fs::copy(repository().join("Cargo.lock"), source.join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--profile", profile, "--features", features, "--target-dir"]).arg(&target);
    assert!(cargo.current_dir(source).status().unwrap().success());
    target.join(profile.replace("dev", "debug")).join("outside")
}
