//! `tickline view`, on loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::support::serving::{Engine, US};
use crate::support::{Running, TICKLINE, bare_command, eventually, files, tickline};
use crate::viewers::{check_file, has_browser};

const UI: &str = "https://ui.perfetto.dev";

fn recording() -> TempDir {
    let mut engine = Engine::new();
    (0..7).for_each(|_| engine.span(("work", US)));
    engine.save()
}

/// Returns it with the address and the path that it serves.
fn view(home: &Path, arguments: &[&str], settings: &[(&str, &str)]) -> (Running, String, String) {
    let mut command = bare_command(TICKLINE, home);
    command.args(["view", "--port", "0"]).args(arguments).env("TMPDIR", home).envs(settings.iter().copied());
    let mut running = Running::start(command);
    let link = running.line_after(&format!("{UI}/#!/?url=http://"));
    let (address, path) = link.split_once('&').unwrap().0.split_once('/').unwrap();
    (running, address.to_owned(), format!("/{path}"))
}

/// The head, in lower case, and the body.
fn ask(address: &str, request: &str, headers: &str) -> (String, Vec<u8>) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    write!(stream, "{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_end(&mut answer).unwrap();
    let body = answer.split_off(answer.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(answer).unwrap().to_lowercase(), body)
}

#[test]
fn only_the_trace_is_served_and_only_to_the_perfetto_ui() {
    let home = recording();
    let (running, address, path) = view(home.path(), &[], &[]);
    let port = address.strip_prefix("127.0.0.1:").unwrap();
    assert!(running.stderr().contains(&format!("ssh -N -L {port}:127.0.0.1:{port} ")), "{}", running.stderr());
    assert_eq!(files(home.path(), "").len(), 1, "the trace has no name on the disk");
    if let Ok(sockets) = fs::read_to_string("/proc/net/tcp") {
        assert!(sockets.contains(&format!("0100007F:{:04X} 00000000:0000 0A", port.parse::<u16>().unwrap())));
    }

    let trace = tickline(home.path(), &["export", "--format", "perfetto", "-o", "trace"]).succeeded();
    let (get, host) = (format!("GET {path}"), format!("Host: {address}"));
    for headers in [format!("{host}\r\nOrigin: {UI}"), "Host: localhost:1234".to_owned()] {
        let (head, body) = ask(&address, &get, &headers);
        assert!(head.starts_with("http/1.1 200") && head.contains(&format!("access-control-allow-origin: {UI}\r\n")));
        assert_eq!(body, fs::read(home.path().join("trace")).unwrap(), "{trace:?}");
    }
    for (request, headers, status) in [
        (&get[..], &format!("{host}\r\nOrigin: {UI}.example")[..], 403),
        (&get, "Host: 127.0.0.1.example", 403),
        (&get, "Accept: */*", 403),
        ("GET /trace", &host, 404),
        (&format!("{get}/../../tickline-out"), &host, 404),
        (&format!("POST {path}"), &host, 405),
    ] {
        let (head, body) = ask(&address, request, headers);
        assert!(
            head.starts_with(&format!("http/1.1 {status}")) && !head.contains("access-control") && body.is_empty(),
            "{head}"
        );
    }

    let second = tickline(home.path(), &["view", "--port", port]);
    assert!(!second.status.success() && second.stderr.contains("cannot listen"), "{}", second.stderr);
}

#[test]
fn a_trace_file_is_served_as_it_is_and_the_browser_gets_the_link() {
    let home = tempfile::tempdir().unwrap();
    let (browser, opened) = (home.path().join("browser"), home.path().join("opened"));
    fs::write(&browser, "#!/bin/sh\necho \"$1\" > opened\n").unwrap();
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o700)).unwrap();
    fs::write(home.path().join("cut.json"), "[]").unwrap();
    let (running, address, path) = view(home.path(), &["cut.json"], &[("BROWSER", browser.to_str().unwrap())]);
    assert_eq!(ask(&address, &format!("GET {path}"), "Host: 127.0.0.1").1, b"[]");
    assert!(eventually(|| fs::read_to_string(&opened).is_ok_and(|link| link.starts_with(UI) && link.contains(&path))));
    assert!(!running.stderr().contains("ssh"));
}

#[test]
fn the_link_opens_the_trace_in_the_perfetto_ui() {
    if has_browser() {
        let home = recording();
        assert_eq!(check_file(&files(home.path(), ".tickline")[0], "view", &[TICKLINE])["slices"], 7);
    }
}
