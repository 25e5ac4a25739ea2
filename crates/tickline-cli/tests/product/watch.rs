//! `tickline watch`: its metrics under a real Prometheus, and the delivery of incidents.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tickline::{Request, span, step};

use crate::support::*;

struct Watch {
    running: Running,
    address: String,
}

impl Watch {
    fn start(home: &Path, flags: &[&str]) -> Self {
        let mut command = bare_command(TICKLINE, home);
        command.args(["watch", "--listen", "0"]).args(flags);
        Self::of(command)
    }

    fn of(command: std::process::Command) -> Self {
        let running = Running::start(command);
        running.await_log("watching", 1);
        let address = running.stderr().split('/').nth(2).unwrap().to_owned();
        Self { running, address }
    }

    fn metrics(&self) -> String {
        get(&self.address, "/metrics").unwrap().1
    }

    /// The sum of the series that start so.
    fn sum(&self, start: &str) -> f64 {
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        self.metrics().lines().filter(|line| line.starts_with(start)).map(value).sum()
    }

    #[track_caller]
    fn await_sum(&self, start: &str, value: f64) {
        assert!(
            eventually(|| self.sum(start) == value),
            "{start} is {} and not {value}\n{}",
            self.sum(start),
            self.running.stderr()
        );
    }
}

fn get(address: &str, path: &str) -> Option<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some((answer.get(9..12)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.to_owned()))
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Serves a request for each line, and hangs at the line `hang`.
fn serve(_: &str) {
    let mut number = 0;
    obey(|line| {
        let request = Request::new(format!("{}-{number}", std::process::id()));
        request.arrived(7);
        for _ in 0..10 {
            let step = step!("decode", number);
            step.requests([request.in_decode(1)]);
            let _span = span!("forward", padding = String::from_iter((0..600).map(|_| fastrand::alphanumeric())));
            sleep_ms(if line == "hang" { 600_000 } else { 1 });
            request.tokens(1);
            number += 1;
        }
        if line == "fail" {
            request.failed()
        } else {
            request.finished()
        }
        if line == "snapshot" {
            tickline::snapshot("$(touch injected) `touch injected`");
        }
    });
}

fn hang(running: &Running) {
    writeln!(running.child.stdin.as_ref().unwrap(), "hang").unwrap();
}

fn delivered(program: &Program) -> Vec<PathBuf> {
    let summaries = files(&program.path("delivered"), "done");
    summaries.iter().map(|done| done.parent().unwrap().to_owned()).collect()
}

const COPY: &str =
    r#"mkdir -p delivered && cp -r "$TICKLINE_INCIDENT" delivered/ && touch "delivered/${TICKLINE_INCIDENT##*/}/done""#;

#[test]
fn it_follows_rolls_restarts_and_kills_and_counts_each_request_once() {
    let program = Program::new(serve);
    let watch = Watch::start(program.home.path(), &["--textfile", "metrics.prom"]);
    let settings = [ON, ("TICKLINE_MAX_DISK", "1MiB"), ("TICKLINE_RECLAIM", "1"), ("TICKLINE_JSON", "0")];
    for round in 1..=3 {
        let mut running = program.start(&settings);
        (0..100).for_each(|index| _ = running.tell(if index % 10 == 0 { "fail" } else { "" }));
        watch.await_sum("tickline_step_duration_seconds_count", 1000.0 * f64::from(round));
        if round == 2 {
            running.signal(libc::SIGKILL);
        }
        running.finish();
    }
    assert!(files(program.home.path(), "000000.tickline").len() < 3, "nothing has rolled");
    for (series, value) in [
        (r#"tickline_requests_total{outcome="finished"}"#, 270.0),
        (r#"tickline_requests_total{outcome="failed"}"#, 30.0),
        ("tickline_inter_token_latency_seconds_count", 270.0 * 9.0),
        ("tickline_span_duration_seconds_count", 3000.0),
        (r#"tickline_incidents_total{cause="death"}"#, 1.0),
        ("tickline_lost_events_total", 0.0),
        ("tickline_processes", 0.0),
    ] {
        watch.await_sum(series, value);
    }
    assert_eq!([get(&watch.address, "/health").unwrap().0, get(&watch.address, "/").unwrap().0], [200, 404]);
    let last = watch.metrics();
    watch.running.signal(libc::SIGTERM);
    watch.running.finish().succeeded();
    let sorted = |text: &str| std::collections::BTreeSet::from_iter(text.lines().map(String::from));
    assert_eq!(sorted(&std::fs::read_to_string(program.path("metrics.prom")).unwrap()), sorted(&last));
}

#[test]
fn labels_are_bounded_names_stay_text_and_excess_has_its_cause() {
    let program = Program::new(|_| {
        tickline::set_label("a \"quoted\"\nlabel\\");
        (0..2000).for_each(|index| drop(span!(format!("name {index}"))));
        (0..40).for_each(|number| (step!("decode", number), sleep_ms(if number == 30 { 1000 } else { 5 })).1);
    });
    let watch = Watch::start(program.home.path(), &[]);
    program.run(&[ON]);
    watch.await_sum("tickline_span_duration_seconds_count", 2000.0);
    assert!(eventually(|| watch.sum(r#"tickline_excess_seconds_total{cause="off_cpu"}"#) > 0.9), "{}", watch.metrics());
    let text = watch.metrics();
    assert!(text.matches("tickline_span_duration_seconds_count").count() <= 257);
    assert!(text.contains(r#"process="a \"quoted\"\nlabel\\""#), "{text}");
}

#[test]
fn prometheus_scrapes_it_beside_the_example_server_and_fires_for_a_stall() {
    if !has("Prometheus", works(&["promtool", "--version"]) && works(&["prometheus", "--version"])) {
        return;
    }
    let (folder, examples) = (tempfile::tempdir().unwrap(), repository().join("examples"));
    let (home, rules) = (folder.path(), examples.join("prometheus/alerts.yaml"));
    let watch = Watch::start(home, &[]);
    let config = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [{rules:?}]\n\
         scrape_configs: [{{job_name: tickline, static_configs: [{{targets: [{:?}]}}]}}]",
        watch.address
    );
    std::fs::write(home.join("prometheus.yml"), config).unwrap();
    let (address, port) = (format!("127.0.0.1:{}", free_port()), free_port().to_string());
    let mut prometheus = bare_command("prometheus", home);
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=.data", "--web.listen-address", &address]);
    let _prometheus = Running::start(prometheus);
    let query = |text: &str| -> Vec<f64> {
        let escaped: String = text.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = get(&address, &format!("/api/v1/query?query={escaped}"))
            .and_then(|(_, body)| serde_json::from_str::<Value>(&body).ok());
        let rows = answer.and_then(|mut answer| answer["data"]["result"].as_array_mut().map(std::mem::take));
        rows.unwrap_or_default().iter().map(|row| row["value"][1].as_str().unwrap().parse().unwrap()).collect()
    };
    let mut server = bare_command(example("server"), home);
    server.args(["--serve", "--port", &port]).env("TICKLINE", "1").env("TICKLINE_JSON", "0");
    let server = Running::start(server);
    assert!(eventually(|| query("up") == [1.0] && get(&format!("127.0.0.1:{port}"), "/").is_some()));
    for _ in 0..2 {
        let mut client = bare_command("python3", home);
        client
            .arg(examples.join("server/client.py"))
            .args([&format!("http://127.0.0.1:{port}/v1/completions"), "--requests=12"]);
        Running::start(client).finish().succeeded();
        sleep_ms(1500);
    }

    let report = report(home, &[]);
    let steps = report["spans"].as_array().unwrap().iter().filter(|row| row["is_step"] == true);
    for (text, expected) in [
        (r#"tickline_requests_total{outcome="finished"}"#, 24),
        ("tickline_time_to_first_token_seconds_count", report["serving"]["completed"].as_u64().unwrap()),
        ("tickline_output_tokens_total", report["serving"]["total_output_tokens"].as_u64().unwrap()),
        ("sum(tickline_step_duration_seconds_count)", steps.map(|row| row["count"].as_u64().unwrap()).sum()),
    ] {
        assert!(eventually(|| query(text) == [expected as f64]), "{text} is {:?} and not {expected}", query(text));
    }
    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(examples.join("prometheus/dashboard.json")).unwrap()).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let text = target["expr"].as_str().unwrap().replace("$instance", ".*").replace("$__rate_interval", "2m");
        assert!(query(&text).iter().any(|value| value.is_finite()), "{text} gives {:?}", query(&text));
    }
    std::fs::write(home.join("metrics"), watch.metrics()).unwrap();
    let mut check = bare_command("sh", home);
    check.args(["-c", "promtool check metrics < metrics && promtool check rules \"$0\""]).arg(&rules);
    Running::start(check).finish().succeeded();

    let firing = || query(r#"ALERTS{alertname="EngineStalled", alertstate="firing"}"#);
    assert!(firing().is_empty());
    server.signal(libc::SIGSTOP);
    assert!(eventually(|| firing() == [1.0]));
    assert_eq!(get(&watch.address, "/health").unwrap().0, 503);
}

#[test]
fn one_hang_of_two_ranks_and_one_kill_are_each_delivered_once_with_every_process() {
    let program = Program::new(serve);
    let watch = Watch::start(program.home.path(), &["--on-incident", COPY]);
    let mut ranks = ["rank 0", "rank 1"].map(|label| program.start(&[ON, ("TICKLINE_LABEL", label)]));
    ranks.iter_mut().for_each(|rank| _ = rank.tell(""));
    ranks.iter().for_each(hang);
    watch.await_sum("tickline_stalled", 2.0);
    watch.await_sum(r#"tickline_incidents_total{cause="hang"}"#, 2.0);
    watch.running.await_log("delivered incident-", 1);
    ranks[1].signal(libc::SIGKILL);
    watch.running.await_log("delivered", 2);

    let [death, hang] = &delivered(&program)[..] else { panic!("{:?}", delivered(&program)) };
    let summary = |folder: &Path| std::fs::read_to_string(folder.join("summary.txt")).unwrap();
    assert!(summary(death).starts_with("rank 1 on ") && summary(death).contains("it died"), "{}", summary(death));
    assert!(summary(hang).contains("hung for") && summary(hang).contains("`forward`"), "{}", summary(hang));
    for folder in [death, hang] {
        assert_eq!(Trace::load(&folder.join("chrome_tracing.json")).all("process_name").len(), 2);
        assert_eq!(report(folder, &["."])["findings"][0]["cause"], "hang");
    }
}

#[test]
fn a_death_just_before_the_pod_ends_is_delivered() {
    let program = Program::new(serve);
    let watch = Watch::start(program.home.path(), &["--on-incident", COPY]);
    let mut running = program.start(&[ON]);
    running.tell("");
    watch.await_sum("tickline_step_duration_seconds_count", 10.0);
    running.signal(libc::SIGKILL);
    running.finish();
    watch.running.signal(libc::SIGTERM);
    watch.running.finish().succeeded();
    assert_eq!(delivered(&program).len(), 1);
}

#[test]
fn delivery_is_retried_outlasts_a_restart_and_goes_past_a_command_that_hangs() {
    let program = Program::new(serve);
    let mut running = program.start(&[ON]);
    running.tell("snapshot");
    let failing = Watch::start(program.home.path(), &["--on-incident", "exit 3"]);
    failing.running.await_log("trying again in 2 s", 1);
    drop(failing);

    let first_hangs = format!("if mkdir first; then sleep 20; fi; {COPY}");
    let watch = Watch::start(program.home.path(), &["--on-incident", &first_hangs]);
    assert!(eventually(|| program.path("first").exists()));
    running.tell("snapshot");
    watch.running.await_log("delivered", 1);
    assert_eq!(delivered(&program).len(), 1);
    drop(watch);

    let watch = Watch::start(program.home.path(), &["--on-incident", COPY]);
    watch.running.await_log("delivered", 1);
    sleep_ms(1000);
    assert_eq!((delivered(&program).len(), watch.running.stderr().matches("delivered").count()), (2, 1));
    assert!(!program.path("injected").exists());
}

#[test]
fn a_sidecar_under_another_user_reads_only_with_group_access() {
    let program = Program::new(serve);
    if !has("root, to run as another user", rustix::process::geteuid().is_root()) {
        return;
    }
    let (home, group) = (program.home.path(), 4242);
    let set_mode =
        |path: &Path, mode| std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
    std::fs::copy(TICKLINE, program.path("tickline")).unwrap();
    std::fs::create_dir(program.path("tickline-out")).unwrap();
    std::os::unix::fs::chown(program.path("tickline-out"), None, Some(group)).unwrap();
    set_mode(home, 0o755);
    set_mode(&program.path("tickline-out"), 0o770);
    let mut sidecar = bare_command(program.path("tickline"), home);
    sidecar.args(["watch", "tickline-out", "--listen", "0", "--on-incident", "true"]).uid(65534).gid(group);
    let watch = Watch::of(sidecar);

    let mut shared = program.start(&[ON, ("TICKLINE_GROUP_ACCESS", "1")]);
    shared.tell("");
    let mut private = program.start(&[ON]);
    private.tell("");
    watch.running.await_log("needs TICKLINE_GROUP_ACCESS=1", 1);
    watch.await_sum("tickline_step_duration_seconds_count", 10.0);
    shared.signal(libc::SIGKILL);
    watch.running.await_log("delivered", 1);
    let modes = files(&program.path("tickline-out"), ".tickline")
        .into_iter()
        .map(|file| std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777);
    assert_eq!(std::collections::BTreeSet::from_iter(modes), [0o600, 0o640].into());
}
