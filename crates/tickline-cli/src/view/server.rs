//! Serves one file on loopback, to the pages of one origin.

use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow};
use tiny_http::{Header, Method, Request, Response, StatusCode};

pub(super) struct Server {
    http: tiny_http::Server,
    pub(super) port: u16,
    /// Other users of this machine reach loopback too, so the path cannot be guessed.
    secret: String,
}

impl Server {
    pub(super) fn listen(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on 127.0.0.1:{port}; is another `tickline view` running?"))?;
        let port = listener.local_addr()?.port();
        let http = tiny_http::Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
        let random = || getrandom::u64().map_err(|error| anyhow!("no random numbers: {error}"));
        Ok(Self { http, port, secret: format!("{:016x}{:016x}", random()?, random()?) })
    }

    /// `name` needs no escaping.
    pub(super) fn path(&self, name: &str) -> String {
        format!("/{}/{name}", self.secret)
    }

    /// Returns only on a failure, so that the page can be loaded again.
    pub(super) fn serve(&self, path: &str, trace: &File, origin: &str) -> Result<()> {
        let length = trace.metadata()?.len() as usize;
        loop {
            let request = self.http.recv()?;
            let status = status_for(&request, path, origin);
            let mut response = Response::empty(status);
            for (name, value) in [
                ("Access-Control-Allow-Origin", origin),
                ("Access-Control-Allow-Private-Network", "true"),
                ("Content-Type", "application/octet-stream"),
                ("X-Content-Type-Options", "nosniff"),
                ("Cache-Control", "no-store"),
            ] {
                let header = Header::from_bytes(name, value).ok().filter(|_| status < 300);
                header.into_iter().for_each(|header| response.add_header(header));
            }
            let body = Body { file: trace.try_clone()?, at: 0 };
            let length = if status == 200 { length } else { 0 };
            // With a length the UI shows its progress.
            let response =
                response.with_data(body.take(length as u64), Some(length)).with_chunked_threshold(usize::MAX);
            // A download that stalls must not hold up the next.
            std::thread::Builder::new().spawn(|| request.respond(response))?;
        }
    }
}

fn status_for(request: &Request, path: &str, origin: &str) -> StatusCode {
    let header = |name| request.headers().iter().find(|it| it.field.equiv(name)).map(|it| it.value.as_str());
    // A page can point a name of its own at loopback. The port is not checked, since a forward may change it.
    let host = header("Host").map(|host| host.split_once(':').map_or(host, |(name, _)| name));
    let is_trusted = matches!(host, Some("127.0.0.1" | "localhost")) && header("Origin").is_none_or(|it| it == origin);
    StatusCode(match request.method() {
        _ if !is_trusted => 403,
        _ if request.url() != path => 404,
        Method::Get | Method::Head => 200,
        Method::Options => 204,
        _ => 405,
    })
}

/// Keeps its own place, since the copies of a file share one.
struct Body {
    file: File,
    at: u64,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|&count| self.at += count as u64)
    }
}
