//! `tickline run`.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::SystemTime;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tickline::__private::command::{RUN_VARIABLE, output_directory};

use crate::export::{Export, output_path};
use crate::input::{Input, captures_of_run};
use crate::terminal::note;

const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The file to write [default: run-TIME-PID/chrome_tracing.json in the output directory]
    #[arg(short, long, value_name = "FILE", value_parser = output_path)]
    output: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    pub(crate) fn run(self) -> Result<u8> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(['-', ':'], "");
        let (directory, run) = (output_directory(), format!("run-{time}-{}", std::process::id()));

        // The handlers stay until the export is done, so that an impatient second Ctrl-C does not cost the trace.
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(FORWARDED.iter().chain(&[SIGCHLD]))?;
        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .env("TICKLINE", "1")
            .env("TICKLINE_JSON", "0")
            .env("TICKLINE_DIR", &directory)
            .env(RUN_VARIABLE, &run);
        let status = match command.spawn() {
            Ok(mut child) => wait(&mut child, &mut signals)?,
            Err(error) => {
                note(format_args!("error: cannot run {}: {error}", self.command[0].display()));
                // As a shell does.
                return Ok(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 });
            }
        };

        if let Err(error) = self.export(&directory, &run) {
            note(format_args!("error: {error:#}"));
        }
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    fn export(&self, directory: &Path, run: &str) -> Result<()> {
        let paths: Vec<_> = captures_of_run(directory, run).into_iter().map(|capture| capture.path).collect();
        if paths.is_empty() {
            note(format_args!("{} recorded nothing; does it use Tickline?", self.command[0].display()));
            return Ok(());
        }
        let output = match &self.output {
            Some(output) => output.clone(),
            None => DirBuilder::new().mode(0o700).create(directory.join(run)).map(|()| directory.join(run))?,
        };
        Export::whole(Input { paths, all: true }, Some(output)).run()
    }
}

fn wait(child: &mut Child, signals: &mut SignalsInfo<WithRawSiginfo>) -> Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for info in signals.wait().filter(|info| FORWARDED.contains(&info.si_signo) && !is_typed(info)) {
            // The child is not reaped yet, so its pid is still its own.
            let _ = Signal::from_named_raw(info.si_signo).map(|signal| kill_process(Pid::from_child(child), signal));
        }
    }
}

/// A terminal sends Ctrl-C to the child as well, and many servers take a second one as an order to stop at once.
fn is_typed(info: &libc::siginfo_t) -> bool {
    #[cfg(target_os = "linux")]
    let is_from_kernel = info.si_code == libc::SI_KERNEL;
    #[cfg(not(target_os = "linux"))]
    let is_from_kernel = info.si_pid == 0;
    is_from_kernel && matches!(info.si_signo, SIGINT | SIGQUIT)
}
