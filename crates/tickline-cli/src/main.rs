//! The `tickline` command.

#![forbid(unsafe_code)]

mod export;
mod input;
mod report;
mod run;
mod terminal;

use std::process::ExitCode;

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
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(run) => run.run(),
        Command::Export(export) => export.run().map(|()| ExitCode::SUCCESS),
        Command::Report(report) => report.run().map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        terminal::note(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
