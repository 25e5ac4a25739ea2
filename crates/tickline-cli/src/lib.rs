//! The `tickline` command.

#![deny(unsafe_code)]

mod control;
mod debug_info;
mod diff;
mod export;
mod health;
mod input;
mod parse;
mod report;
mod run;
#[expect(unsafe_code, reason = "it has to mask signals, and to fork")]
mod signals;
mod terminal;
mod top;
mod view;
mod watch;
mod window;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};

/// Records programs that use Tickline, and turns their recordings into traces and answers.
#[derive(Parser)]
#[command(
    name = "tickline",
    version,
    after_help = "Examples:
  tickline run -- ./server            record a program
  tickline report                     see why it was slow
  tickline view                       look at its timeline
  tickline diff before after          see what a change did"
)]
enum Command {
    /// Run a command with recording on, then export all its processes as one trace
    #[command(after_help = "Example:\n  tickline run -- target/release/server --port 8000")]
    Run(run::Run),
    /// Write recordings as a trace that opens in any viewer
    #[command(
        after_help = "Examples:\n  tickline export\n  tickline export tickline-out --all -o everything.json\n  tickline export --request cmpl-7 -o cmpl-7.json"
    )]
    Export(export::Export),
    /// Say where the time went, and what requests saw: TTFT, TPOT, ITL and throughput
    #[command(after_help = "Examples:
  tickline report
  tickline report --last 5m
  tickline report --from 14:25:00 --to 14:26:00
  tickline report --html report.html
  tickline report --by batch_size
  tickline report tickline-out --warmup 20 --goodput ttft:300 tpot:50 --json")]
    Report(report::Report),
    /// Say what changed between two runs, and whether that is more than noise
    #[command(after_help = "Examples:
  tickline diff before after
  tickline diff before after --warmup 20 --fail-over 10%

Exit status: 0, or 1 if --fail-over was reached, or 2 if the runs could not be compared.")]
    Diff(diff::Diff),
    /// Open recordings, or a trace file, in the Perfetto UI, served from this machine's loopback
    #[command(after_help = "Examples:
  tickline view
  tickline view chrome_tracing.cut.json
  tickline view /traces --no-browser")]
    View(view::View),
    /// Write the trace and the CSV files of msServiceProfiler's parser, with its flags
    #[command(
        alias = "analyze",
        after_help = "Examples:
  tickline parse --input-path ~/.ms_server_profiler --output-path output
  tickline parse --input-path tickline-out --format csv
  tickline parse --input-path tickline-out --span sample detokenize"
    )]
    Parse(parse::Parse),
    /// List the running processes, with their settings, their losses and the spans that they have open
    #[command(after_help = "Examples:\n  tickline status\n  tickline status /traces --json")]
    Status(control::Status),
    /// Say whether every running engine is idle or making progress, as a Kubernetes probe
    #[command(after_help = "Examples:
  tickline health
  tickline health /traces --stalled-for 30s

Exit status: 0, or 1 if an engine is stalled or does not answer, or 2 if no process listens.")]
    Health(health::Health),
    /// Show what every recording process is doing, and the latest findings, in the terminal
    #[command(after_help = "Examples:\n  tickline top\n  kubectl exec -it POD -- tickline top /traces")]
    Top(top::Top),
    /// Follow an output directory: serve Prometheus metrics, and run a command for each incident
    #[command(after_help = r#"Examples:
  tickline watch
  tickline watch /traces --listen 0.0.0.0:9464
  tickline watch --textfile /var/lib/node_exporter/tickline.prom
  tickline watch --on-incident 'aws s3 cp --recursive "$TICKLINE_INCIDENT" "s3://BUCKET/${TICKLINE_INCIDENT##*/}"'"#)]
    Watch(watch::Watch),
    /// Begin a capture in every running process
    #[command(
        after_help = "Examples:\n  tickline start --for 30s\n  tickline start /traces --steps 100 --level L2 --domain KVCache"
    )]
    Start(control::Start),
    /// End the capture in every running process
    #[command(after_help = "Examples:\n  tickline stop\n  tickline stop /traces")]
    Stop(control::Target),
    /// Save the last seconds of every recording process as an incident
    #[command(after_help = "Examples:\n  tickline snapshot\n  tickline snapshot /traces --why 'TTFT alert'")]
    Snapshot(control::Snapshot),
    /// Print the script that completes this command in a shell
    #[command(after_help = "Examples:
  source <(tickline completions bash)
  tickline completions zsh > ~/.zfunc/_tickline
  tickline completions fish > ~/.config/fish/completions/tickline.fish")]
    Completions {
        /// The shell that will run it
        shell: clap_complete::Shell,
    },
}

/// What the command has to do before Rust's runtime starts, and before Tickline would in any other program.
pub extern "C" fn before_main() {
    tickline::__private::command::declare_command();
    signals::remember_dispositions();
}

/// Runs a command line, whose first word is the program's name, and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let result = match Command::parse_from(arguments) {
        Command::Run(run) => run.run(),
        Command::Export(export) => export.run().map(|()| 0),
        Command::Report(report) => report.run().map(|()| 0),
        Command::Diff(diff) => Ok(diff.run()),
        Command::View(view) => view.run().map(|()| 0),
        Command::Parse(parse) => parse.run().map(|()| 0),
        Command::Status(status) => status.run(),
        Command::Health(health) => health.run(),
        Command::Top(top) => top.run().map(|()| 0),
        Command::Watch(watch) => watch.run().map(|()| 0),
        Command::Start(start) => start.run(),
        Command::Stop(target) => target.stop(),
        Command::Snapshot(snapshot) => snapshot.run(),
        Command::Completions { shell } => print_completions(shell).map(|()| 0),
    };
    result.unwrap_or_else(|error| {
        if terminal::is_closed_pipe(&error) {
            return 0;
        }
        terminal::note(format_args!("error: {error:#}"));
        1
    })
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // Written straight to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "tickline", &mut script);
    terminal::print(String::from_utf8(script)?)
}
