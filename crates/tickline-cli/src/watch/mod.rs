//! `tickline watch`.

mod delivery;
mod directory;
mod evidence;
mod http;

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use delivery::Delivery;
use directory::Directory;
use tickline_report::{Metrics, Monitor};
use tickline_timeline::AtomicFile;

use crate::terminal::{note, warn};
use crate::window::now_ns;

const PERIOD: Duration = Duration::from_millis(250);
const TEXTFILE_PERIOD: Duration = Duration::from_secs(1);
const DEFAULT_PORT: u16 = 9464;

#[derive(clap::Args)]
pub(crate) struct Watch {
    /// The processes' output directory [default: where the settings put captures]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Serve /metrics and /health here: a port on loopback, or an address such as 0.0.0.0:9464 [default: 9464, unless --textfile
    /// is given]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Write the metrics to this file each second, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE", value_parser = crate::export::output_path)]
    textfile: Option<PathBuf>,
    /// Run this shell command for each incident, until it succeeds, with $TICKLINE_INCIDENT set to a folder with the evidence
    #[arg(long, value_name = "CMD")]
    on_incident: Option<String>,
    /// Where to keep what is still to be delivered, and what has been [default: DIR/.watch]
    #[arg(long, value_name = "DIR", requires = "on_incident")]
    state_dir: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = match (text.parse(), text.strip_prefix(':').map(str::parse)) {
        (Ok(port), _) => Some((Ipv4Addr::LOCALHOST, port).into()),
        // As Prometheus's own programs read it.
        (_, Some(Ok(port))) => Some((Ipv4Addr::UNSPECIFIED, port).into()),
        _ => text.to_socket_addrs().ok().and_then(|mut found| found.next()),
    };
    found.ok_or("expected a port, or an address such as 0.0.0.0:9464")
}

impl Watch {
    pub(crate) fn run(self) -> Result<()> {
        let path = std::path::absolute(self.directory.unwrap_or_else(tickline::__private::command::output_directory))?;
        // The first process of a container gets no signal that it does not handle.
        let must_stop = Arc::new(AtomicBool::new(false));
        for signal in [signal_hook::consts::SIGTERM, signal_hook::consts::SIGINT] {
            signal_hook::flag::register(signal, Arc::clone(&must_stop))?;
        }
        let mut monitor = Monitor::new(now_ns());
        let metrics = monitor.metrics();
        if let Some(file) = &self.textfile {
            crate::export::refuse_recording(file)?;
            write_textfile(file, &metrics)?;
        }
        if let Some(address) =
            self.listen.or(self.textfile.is_none().then(|| (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()))
        {
            note(format_args!("serving http://{}/metrics", http::serve(address, Arc::clone(&metrics))?));
        }
        let state = std::path::absolute(self.state_dir.unwrap_or_else(|| path.join(".watch")))?;
        let delivery = self.on_incident.map(|command| Delivery::start(command, path.clone(), state));
        note(format_args!("watching {}", path.display()));

        let (mut directory, mut written_at) = (Directory::new(path, delivery.is_some()), Instant::now());
        loop {
            // It orders nothing. One more round follows it, for the last moments of a pod.
            let is_last = must_stop.load(Relaxed);
            let mut events = directory.scan(&mut monitor);
            warn(&monitor.poll(now_ns())?);
            events.extend(directory.find_deaths(&mut monitor, is_last));
            for event in events {
                if event.is_new {
                    metrics.count_incident(event.kind);
                }
                if let Some(delivery) = &delivery {
                    delivery.add(event);
                }
            }
            if let Some(file) = self.textfile.as_ref().filter(|_| is_last || written_at.elapsed() >= TEXTFILE_PERIOD) {
                written_at = Instant::now();
                if let Err(error) = write_textfile(file, &metrics) {
                    note(format_args!("warning: {error:#}"));
                }
            }
            if is_last {
                return delivery.map_or(Ok(()), Delivery::finish);
            }
            std::thread::sleep(PERIOD);
        }
    }
}

/// node_exporter runs as another user.
fn write_textfile(path: &Path, metrics: &Metrics) -> Result<()> {
    let mut file = AtomicFile::create(path, None)?;
    if !AtomicFile::is_stream(path) {
        file.file()?.set_permissions(PermissionsExt::from_mode(0o644)).context("cannot make the metrics readable")?;
    }
    file.append(metrics.text().as_bytes())?;
    file.publish()?;
    Ok(())
}
