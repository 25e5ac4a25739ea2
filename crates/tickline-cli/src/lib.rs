//! The `tickline` command, for its binary and for the Python package to run.

#![forbid(unsafe_code)]

mod control;
mod export;
mod input;
mod report;
mod run;
mod terminal;

use std::ffi::OsString;

use clap::Parser;

/// Records programs that use Tickline, and turns their recordings into traces.
#[derive(Parser)]
#[command(name = "tickline", version)]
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
    #[command(
        after_help = "Examples:\n  tickline report\n  tickline report tickline-out --warmup 20 --goodput ttft:300 tpot:50 --json"
    )]
    Report(report::Report),
    /// List the running processes, with their settings, their losses and the spans that they have open
    Status(control::Status),
    /// Begin a capture in every running process
    #[command(
        after_help = "Examples:\n  tickline start --for 30s\n  tickline start /traces --steps 100 --level L2 --domain KVCache"
    )]
    Start(control::Start),
    /// End the capture in every running process
    Stop(control::Target),
    /// Save the last seconds of every recording process as an incident
    Snapshot(control::Snapshot),
}

/// Runs a command line, whose first word is the program's name, and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let result = match Command::parse_from(arguments) {
        Command::Run(run) => run.run(),
        Command::Export(export) => export.run().map(|()| 0),
        Command::Report(report) => report.run().map(|()| 0),
        Command::Status(status) => status.run(),
        Command::Start(start) => start.run(),
        Command::Stop(target) => target.stop(),
        Command::Snapshot(snapshot) => snapshot.run(),
    };
    result.unwrap_or_else(|error| {
        terminal::note(format_args!("error: {error:#}"));
        1
    })
}
