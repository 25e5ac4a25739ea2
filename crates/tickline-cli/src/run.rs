//! `tickline run`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use tickline::__private::command::{
    RUN_VARIABLE, RunFolder, export_command, is_held_in_standby, name_run, output_directory,
};
use tickline_timeline::chrome::{self, Bounds, Extent, IsStopped};
use tickline_timeline::{Capture, TRACE_FILE};

use crate::export::{Export, PART_BYTES, output_path};
use crate::input::{Input, captures_of_run};
use crate::signals::Signals;
use crate::terminal::{self, note};

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The file to write, whole and outside the disk budget [default: run-TIME-../chrome_tracing.json in the output directory]
    #[arg(short, long, value_name = "FILE", value_parser = output_path)]
    output: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    pub(crate) fn run(self) -> Result<u8> {
        let (began, directory, run, waits) = (SystemTime::now(), output_directory(), name_run(), is_held_in_standby());
        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .env("TICKLINE_JSON", "0")
            .env("TICKLINE_DIR", &directory)
            .env(RUN_VARIABLE, &run);
        if !waits {
            command.env("TICKLINE", "1");
        }
        let (signals, program) = (Signals::hold(), self.command[0].display());
        let status = match signals.run(command)? {
            Ok(status) => status,
            Err(error) => {
                note(format_args!("error: cannot run {program}: {error}"));
                // As a shell does.
                return Ok(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 });
            }
        };

        let is_stopped: IsStopped = Arc::new(signals.interruptions());
        let captures = captures_of_run(&directory, &run);
        let exported = match &self.output {
            _ if captures.is_empty() => {
                let why = if waits { "it was in standby, and was never switched on" } else { "does it use Tickline?" };
                note(format_args!("{program} recorded nothing; {why}"));
                Ok(())
            }
            Some(output) => export_whole(captures, output, is_stopped),
            None => export_within_budget(captures, &directory, &run, began, is_stopped),
        };
        if let Err(error) = exported {
            note(format_args!("error: {error:#}"));
        }
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

fn export_whole(captures: Vec<Capture>, output: &Path, is_stopped: IsStopped) -> Result<()> {
    let paths = captures.into_iter().map(|capture| capture.path).collect();
    Export::whole(Input { paths, all: true, ..Input::default() }, output.to_owned(), is_stopped).run()
}

fn export_within_budget(
    captures: Vec<Capture>,
    directory: &Path,
    run: &str,
    began: SystemTime,
    is_stopped: IsStopped,
) -> Result<()> {
    let recorded = captures.iter().map(|capture| capture.bytes).sum();
    let room = RunFolder::claim(directory, run, began, recorded, PART_BYTES)?;
    let command = format!("{} -o FILE", export_command(room.folder.path()));
    let written = match room.bytes {
        0..0x1000 => Err(anyhow::anyhow!("the disk budget is used up by recordings")),
        bytes => chrome::write_newest(captures, &room.folder, &Bounds { bytes, memory: None, is_stopped })
            .map_err(Into::into),
    };
    let trace = written.with_context(|| format!("no trace was written (for one, run: {command})"))?;
    terminal::summarise(&trace.timeline, &trace.summary);
    let rest = match trace.extent {
        Extent::Whole => "; for the findings, run: tickline report".to_owned(),
        extent => format!(", {extent}; for all of it, run: {command}"),
    };
    note(format_args!("wrote {} ({} spans){rest}", room.folder.path().join(TRACE_FILE).display(), trace.spans));
    Ok(())
}
