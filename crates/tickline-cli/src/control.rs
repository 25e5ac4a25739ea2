//! `tickline status`, `start`, `stop` and `snapshot`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use tickline::__private::command::{ANSWER_SUFFIX, Answer, COMMAND_SUFFIX, CaptureStatus, Command, listening, post};
use tickline_format::ThreadStack;
use tickline_timeline::{Capture, printable};

use crate::terminal::{self, note};

/// A process looks into its mailbox four times a second.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The processes' output directory [default: where the settings put captures]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Status {
    #[command(flatten)]
    target: Target,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also show what every thread is doing now
    #[arg(long)]
    stacks: bool,
}

#[derive(clap::Args)]
pub(crate) struct Start {
    #[command(flatten)]
    target: Target,
    /// End it after this time: seconds, or such as 2m
    #[arg(long = "for", value_name = "TIME", value_parser = time)]
    time: Option<String>,
    /// End it after this many steps
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    /// Record up to this level: L0 to L3
    #[arg(long)]
    level: Option<String>,
    /// Record only these domains, besides what has none
    #[arg(long, value_name = "NAME")]
    domain: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Snapshot {
    #[command(flatten)]
    target: Target,
    /// What to mark on the trace
    #[arg(long, value_name = "TEXT", default_value = "asked for by the tickline command")]
    why: String,
}

fn time(text: &str) -> Result<String, &'static str> {
    tickline::__private::command::duration(text)
        .filter(|time| !time.is_zero())
        .map(|_| text.to_owned())
        .ok_or("expected seconds above 0, or a time such as 2m")
}

impl Status {
    pub(crate) fn run(self) -> Result<u8> {
        let (mut answers, silent) = self.target.ask(if self.stacks { &Command::Stacks } else { &Command::Status })?;
        for stack in answers.iter_mut().flat_map(|answer| &mut answer.stacks) {
            stack.frames = stack.frames.iter().flat_map(crate::debug_info::resolve).collect();
            // As in a report.
            stack.frames.reverse();
        }
        terminal::print(match self.json {
            true => serde_json::to_string_pretty(&answers)? + "\n",
            false => answers.iter().map(describe).collect::<Vec<_>>().join("\n"),
        })?;
        Ok(exit_code(silent.is_empty() && answers.iter().all(|answer| answer.refusal.is_none())))
    }
}

impl Start {
    pub(crate) fn run(self) -> Result<u8> {
        let domain = (!self.domain.is_empty()).then(|| self.domain.join(";"));
        let steps = self.steps.map(|steps| steps.to_string());
        let given = [
            ("timelimit", self.time),
            ("profiler_step_num", steps),
            ("profiler_level", self.level),
            ("domain", domain),
        ];
        let ask = Command::Start(given.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?))).collect());
        self.target.command(&ask, |answer| match &answer.capture {
            Some(CaptureStatus { failure: Some(cause), .. }) => Err(format!("started, but cannot write: {cause}")),
            Some(capture) => Ok(format!("recording to {}", capture.folder)),
            None => Ok("started, and has reached its limit already".to_owned()),
        })
    }
}

impl Snapshot {
    pub(crate) fn run(self) -> Result<u8> {
        let deadline = Instant::now() + 3 * PATIENCE;
        self.target.command(&Command::Snapshot(self.why), |answer| {
            let Some(path) = &answer.snapshot else { return Ok("is saving it, and will log where".to_owned()) };
            let is_saved = wait_until(deadline, || Path::new(path).exists());
            Ok(format!("{} {path}", if is_saved { "saved" } else { "is saving" }))
        })
    }
}

impl Target {
    pub(crate) fn stop(self) -> Result<u8> {
        self.command(&Command::Stop, |_| Ok("stopped".to_owned()))
    }

    /// Prints a line for each process. It fails unless all obeyed.
    fn command(&self, ask: &Command, outcome: impl Fn(&Answer) -> Result<String, String>) -> Result<u8> {
        let (answers, silent) = self.ask(ask)?;
        let mut all_obeyed = silent.is_empty();
        for answer in &answers {
            let outcome =
                answer.refusal.as_ref().map_or_else(|| outcome(answer), |refusal| Err(format!("refused: {refusal}")));
            all_obeyed &= outcome.is_ok();
            terminal::print(format_args!(
                "{}: {}\n",
                who(answer),
                printable(&outcome.unwrap_or_else(|failure| failure))
            ))?;
        }
        Ok(exit_code(all_obeyed))
    }

    /// Returns the answers, and the names of the live processes that gave none.
    pub(crate) fn ask(&self, ask: &Command) -> Result<(Vec<Answer>, Vec<String>)> {
        let path = self.directory.clone().unwrap_or_else(tickline::__private::command::output_directory);
        let path = if path.is_dir() && Capture::open(&path).is_ok() { path.join("..") } else { path };
        let live: Vec<_> = match listening(&path) {
            Ok(live) => live,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(anyhow::Error::from(error).context(format!("cannot open {}", path.display()))),
        };
        let hint = "a process listens if it has TICKLINE=1 or standby, or a settings file, and runs as this user";
        ensure!(!live.is_empty(), "no running process uses {}; {hint}", path.display());

        let id = format!("{}-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos(), std::process::id());
        let (question, reply, text) =
            (format!("{id}{COMMAND_SUFFIX}"), format!("{id}{ANSWER_SUFFIX}"), serde_json::to_string(ask)?);
        let posted: Vec<_> = live.iter().map(|mailbox| post(mailbox, &question, &text)).collect();
        let deadline = Instant::now() + PATIENCE;
        let (mut answers, mut silent) = (Vec::new(), Vec::new());
        for (mailbox, posted) in live.iter().zip(posted) {
            let name = mailbox.path().file_name().unwrap_or_default().display();
            let mut answer = None;
            let mut has_answered = || {
                answer = mailbox.read(&reply).ok().and_then(|text| serde_json::from_str(&text).ok());
                answer.is_some()
            };
            match posted {
                Ok(()) if wait_until(deadline, &mut has_answered) => {}
                Ok(()) => note(format_args!("no answer from {name}: the process is stopped, or its disk is stalled")),
                Err(error) => note(format_args!("cannot reach {name}: {error}")),
            }
            // A command that was not taken now must not fire later.
            for file in [&question, &reply] {
                let _ = mailbox.remove_file(file);
            }
            silent.extend(answer.is_none().then(|| name.to_string()));
            answers.extend(answer);
        }
        answers.sort_by(|a: &Answer, b| (&a.host, a.pid).cmp(&(&b.host, b.pid)));
        Ok((answers, silent))
    }
}

fn wait_until(deadline: Instant, mut holds: impl FnMut() -> bool) -> bool {
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

fn exit_code(is_success: bool) -> u8 {
    u8::from(!is_success)
}

pub(crate) fn who(answer: &Answer) -> String {
    printable(&format!("{} (pid {} on {})", answer.label, answer.pid, answer.host)).into_owned()
}

fn describe(answer: &Answer) -> String {
    let mut lines =
        vec![format!("{}: {}", who(answer), if answer.capture.is_some() { "recording" } else { "not recording" })];
    if let Some(capture) = &answer.capture {
        let CaptureStatus { folder, seconds, events, events_per_second, lost_events, .. } = capture;
        lines.push(format!("  capture      {folder}, for {seconds:.1} s"));
        lines.push(format!("  events       {events}, {events_per_second:.0} a second, {lost_events} lost"));
        lines.push(format!(
            "  disk         {} of its share of {}",
            HumanBytes(capture.disk_bytes),
            HumanBytes(capture.disk_share_bytes)
        ));
        if capture.incidents_not_saved > 0 {
            lines.push(format!(
                "  incidents    {} were not saved, to stay within the limits on incidents",
                capture.incidents_not_saved
            ));
        }
        lines.extend(capture.stall.as_ref().map(|_| format!("  stalled      it {}", crate::health::state(answer))));
        lines.extend(capture.failure.iter().map(|cause| format!("  not writing  {cause}")));
        lines.extend(
            (!capture.unavailable.is_empty()).then(|| format!("  unavailable  {}", capture.unavailable.join(", "))),
        );
    }
    let mut sources: Vec<_> = answer.settings.iter().map(|setting| &setting.source).collect();
    sources.sort_by_key(|&source| (source == "default", source));
    sources.dedup();
    for source in sources {
        let settings = answer.settings.iter().filter(|setting| setting.source == *source);
        let pairs: Vec<_> = settings.map(|it| format!("{}={}", it.key, it.value)).collect();
        lines.push(format!("  {source:<12} {}", pairs.join(" ")));
    }
    for thread in answer.capture.iter().flat_map(|capture| &capture.threads) {
        let name = &thread.name;
        lines.push(thread.tid.map_or_else(|| format!("  {name}"), |tid| format!("  thread {name} ({tid})")));
        for (depth, span) in thread.open.iter().enumerate() {
            let indent = if thread.tid.is_some() { 2 * depth } else { 0 };
            lines
                .push(format!("    {:indent$}{}: open for {:.1} ms, at {}", "", span.name, span.age_ms, span.location));
        }
        let unlisted = thread.open_count.saturating_sub(thread.open.len());
        lines.extend((unlisted > 0).then(|| format!("    and {unlisted} more between the oldest and the newest")));
    }
    lines.extend(answer.refusal.iter().map(|why| format!("  no stacks: {why}")));
    lines.extend(answer.stacks.iter().flat_map(describe_stack));
    lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
}

/// Its frames are innermost first.
fn describe_stack(stack: &ThreadStack) -> Vec<String> {
    let call = if stack.call.is_empty() { String::new() } else { format!(" in {}", stack.call) };
    let gil = if stack.holds_gil { ", and holds the GIL" } else { "" };
    let mut lines =
        vec![format!("  stack of {} ({}): {}{call}{gil}", stack.thread_name, stack.tid, stack.state.words())];
    lines.extend(stack.frames.iter().map(|frame| format!("    {} ({})", frame.function, frame.location())));
    if stack.frames.is_empty() && !stack.state.is_blocked() {
        lines.push("    in native code, which TICKLINE_STACKS=all shows for a thread that records spans".to_owned());
    }
    lines
}
