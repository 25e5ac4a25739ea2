//! `tickline view`, by the protocol of Perfetto's `open_trace_in_ui`.

mod server;

use std::env::var_os;
use std::fs::File;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use server::Server;
use tickline_export::{Job, OtherTraces};
use tickline_timeline::Capture;

use crate::input::Input;
use crate::terminal::{self, note};

#[derive(clap::Args)]
pub(crate) struct View {
    #[command(flatten)]
    input: Input,
    /// Print the address, and open no browser
    #[arg(long)]
    no_browser: bool,
    /// The port on 127.0.0.1; the public Perfetto UI may fetch from no other than the default
    #[arg(long, default_value_t = 9001)]
    port: u16,
    /// Where the Perfetto UI is, for a copy of your own; no other site may read the trace
    #[arg(long, value_name = "URL", default_value = "https://ui.perfetto.dev", value_parser = origin)]
    origin: String,
}

fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim_end_matches('/');
    let host = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or_default();
    let is_host = !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:[]".contains(it));
    is_host.then(|| text.to_ascii_lowercase()).ok_or("expected a site without a path, such as http://localhost:10000")
}

impl View {
    pub(crate) fn run(&self) -> Result<()> {
        let server = Server::listen(self.port)?;
        let (trace, port, path) = (self.trace()?, server.port, server.path("trace"));
        let address = format!("{}/#!/?url=http://127.0.0.1:{port}{path}&referrer=open_trace_in_ui", self.origin);
        note(format_args!(
            "serving the trace on 127.0.0.1:{port} until Ctrl-C; it goes to your browser and no further"
        ));
        if self.no_browser || !open_browser(&address) {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            note("if your browser is on another machine, forward the port from there with one of these:");
            note(format_args!("  ssh -N -L {port}:127.0.0.1:{port} {host}"));
            note(format_args!("  kubectl port-forward {host} {port}"));
            note("then open:");
        }
        terminal::print(address + "\n")?;
        server.serve(&path, &trace, &self.origin)
    }

    /// A trace that was named, or else a new one. That has no name on the disk, so Ctrl-C leaves nothing behind.
    fn trace(&self) -> Result<File> {
        if let [path] = &self.input.paths[..]
            && path.is_file()
            && !path.file_name().is_some_and(Capture::is_segment)
        {
            return File::open(path).with_context(|| format!("cannot read {}", path.display()));
        }
        let (timeline, folder) = (self.input.timeline()?, tempfile::tempdir()?);
        let job = Job {
            timeline: &timeline,
            cut: timeline.window.map(tickline_timeline::Cut::time),
            threads: crate::export::usable_cores(),
            is_stopped: None,
        };
        let path = folder.path().join("trace.pftrace");
        let (_, summary) = job.perfetto(&path, OtherTraces::read(&[], &timeline)?, terminal::progress(&timeline))?;
        terminal::warn(&summary.warnings);
        Ok(File::open(path)?)
    }
}

/// Whether there was one to start. Without a display, `xdg-open` would start one for text in this terminal.
fn open_browser(address: &str) -> bool {
    let setting = |name| var_os(name).filter(|value| !value.is_empty());
    let usual = match cfg!(target_os = "macos") {
        true => setting("SSH_CONNECTION").is_none().then_some("open"),
        false => setting("DISPLAY").or(setting("WAYLAND_DISPLAY")).and(Some("xdg-open")),
    };
    let start = |browser| Command::new(browser).arg(address).stdin(Stdio::null()).stdout(Stdio::null()).spawn();
    let Some(Ok(mut browser)) = setting("BROWSER").or(usual.map(Into::into)).map(start) else { return false };
    std::thread::spawn(move || browser.wait());
    true
}
