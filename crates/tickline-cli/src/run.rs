//! `tickline run`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::SystemTime;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::export::Export;
use crate::input::Input;
use crate::terminal::note;

const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The file to write [default: chrome_tracing.json in the run's folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    pub(crate) fn run(self) -> Result<ExitCode> {
        // A folder of its own keeps out the captures of other programs that share the directory.
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(['-', ':'], "");
        let folder = tickline::__private::output_directory().join(format!("run-{time}-{}", std::process::id()));

        // The handlers stay until the export is done, so that an impatient second Ctrl-C does not cost the trace.
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(FORWARDED.iter().chain(&[SIGCHLD]))?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env("TICKLINE", "1").env("TICKLINE_JSON", "0").env("TICKLINE_DIR", &folder);
        let status = match command.spawn() {
            Ok(mut child) => wait(&mut child, &mut signals)?,
            Err(error) => {
                note(format_args!("error: cannot run {}: {error}", self.command[0].display()));
                // As a shell does.
                return Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }));
            }
        };

        if folder.exists() {
            let input = Input { paths: vec![folder], all: true };
            if let Err(error) = Export::whole(input, self.output).run() {
                note(format_args!("error: {error:#}"));
            }
        } else {
            note(format_args!("{} recorded nothing; does it use Tickline?", self.command[0].display()));
        }
        Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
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
