//! A small inference server, instrumented as a real one should be.
//!
//! `http.rs` takes requests and streams their tokens, on tokio. `engine.rs` batches them on a thread of its own, and is
//! the place to start reading.

mod engine;
mod http;
mod kv;
mod load;
mod model;
#[path = "../recording.rs"]
mod recording;
mod sampler;
#[cfg(feature = "smollm")]
mod smollm;
#[cfg(not(feature = "smollm"))]
mod toy;

use anyhow::Result;
use axum::serve::ListenerExt;
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::prelude::*;

/// Serves completions on loopback. Without --serve it sends itself requests for a few seconds, and ends.
#[derive(Parser)]
struct Options {
    /// Stay up until Ctrl-C
    #[arg(long)]
    serve: bool,
    /// The port to listen on [default: 8000 with --serve, else any free one]
    #[arg(long)]
    port: Option<u16>,
    /// How many requests to send itself
    #[arg(long, default_value_t = if cfg!(feature = "smollm") { 3 } else { 48 })]
    requests: u64,
    /// The size of the KV cache. The default is small, so that requests get preempted
    #[arg(long, default_value_t = 48)]
    kv_blocks: usize,
}

fn main() -> Result<()> {
    let options = Options::parse();
    recording::start_unless_configured();

    // tower-http's spans land on the same timeline. Their text is recorded only where it is named here.
    tracing_subscriber::registry().with(tickline::layer().text_fields(["method"])).init();

    #[cfg(feature = "smollm")]
    let (tokenizer, model) = smollm::load()?;
    #[cfg(not(feature = "smollm"))]
    let (tokenizer, model) = toy::load(options.kv_blocks);
    let (submissions, inbox) = std::sync::mpsc::channel();
    let engine = engine::Engine::new(model, options.kv_blocks);
    let engine = std::thread::Builder::new().name("engine".into()).spawn(move || engine.run(&inbox))?;
    let router = http::router(tokenizer, submissions, options.kv_blocks * kv::BLOCK_TOKENS);

    tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("http").enable_all().build()?.block_on(
        async {
            let port = options.port.unwrap_or(if options.serve { 8000 } else { 0 });
            let listener = TcpListener::bind(("127.0.0.1", port)).await?;
            let url = format!("http://{}/v1/completions", listener.local_addr()?);
            // Otherwise the kernel holds tokens back to fill packets.
            let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
            tokio::spawn(async { axum::serve(listener, router).await });
            if options.serve { serve_until_told(&url).await } else { load::send(&url, options.requests).await }
        },
    )?;
    // The runtime is gone, and with it the engine's last sender. Tickline writes the trace as the process exits.
    engine.join().expect("the engine does not panic")
}

/// Tickline installs no signal handler. A server that leaves `main` on a signal gets its trace written.
async fn serve_until_told(url: &str) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    println!("listening on {url}");
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
