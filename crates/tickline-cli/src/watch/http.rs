//! Serves `/metrics` and `/health`, and nothing else.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tickline_report::Metrics;
use tiny_http::{Header, Method, Request, Response, Server};

/// So that a client that does not read keeps no other waiting.
const THREADS: usize = 4;

/// Returns the address that it got.
pub(super) fn serve(address: SocketAddr, metrics: Arc<Metrics>) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;
    let server = Arc::new(Server::from_listener(listener, None).map_err(|error| anyhow!(error))?);
    for _ in 0..THREADS {
        let (server, metrics) = (Arc::clone(&server), Arc::clone(&metrics));
        std::thread::spawn(move || server.incoming_requests().for_each(|request| answer(request, &metrics)));
    }
    Ok(address)
}

fn answer(request: Request, metrics: &Metrics) {
    let (status, text) = match request.url().split('?').next() {
        _ if !matches!(request.method(), Method::Get | Method::Head) => (405, "only GET is allowed\n".to_owned()),
        Some("/metrics") => (200, metrics.text()),
        Some("/health") if metrics.is_stalled() => (503, "stalled\n".to_owned()),
        Some("/health") => (200, "ok\n".to_owned()),
        _ => (404, "there are only /metrics and /health\n".to_owned()),
    };
    let kind = Header::from_bytes("Content-Type", Metrics::CONTENT_TYPE).expect("the header is ASCII");
    // A client that has gone is no error.
    let _ = request.respond(Response::from_data(text).with_status_code(status).with_header(kind));
}
