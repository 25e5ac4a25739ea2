//! `tickline top`, in a real terminal.

use tickline::{Request, counter, span, step};

use crate::support::*;

#[test]
fn it_shows_each_process_in_a_wide_and_a_narrow_terminal_and_quits() {
    let program = Program::new(|_| {
        tickline::set_label("engine\u{1b}[2J");
        counter!("kv_total_blocks", 100);
        counter!("kv_free_blocks", 25);
        let [running, queued] = ["running", "queued"].map(Request::new);
        [running, queued].iter().for_each(|request| request.arrived(4));
        for number in 0..100_000 {
            let step = step!("decode", number);
            step.requests([running.in_decode(1)]);
            let _span = span!("forward");
            sleep_ms(if number == 20 { 700 } else { 10 });
            running.tokens(1);
        }
    });
    if !has("tmux", works(&["tmux", "-V"])) {
        return;
    }
    let _running = program.start(&[ON]);
    assert!(program.tickline(&["top"]).stderr.contains("needs a terminal"));
    let tmux = |arguments: &[&str]| {
        let mut command = bare_command("tmux", program.home.path());
        command
            .args(["-u", "-S", "socket"])
            .args(arguments)
            .output()
            .map(|it| String::from_utf8(it.stdout).unwrap())
            .unwrap()
    };
    let shows = |words: &[&str]| {
        let screen = || tmux(&["capture-pane", "-p"]);
        assert!(eventually(|| words.iter().all(|word| screen().contains(word))), "{words:?} in\n{}", screen());
        println!("{}", screen());
    };
    tmux(&[
        "new-session",
        "-d",
        "-x",
        "130",
        "-y",
        "24",
        &format!("timeout --foreground 90 {TICKLINE} top; echo ended with $?; sleep 5"),
    ]);
    let all = ["engine\\u{1b}", "steps/s", "1.00", "75%", "ITL ms", "forward", "sleep_ms", "`decode` 20"];
    shows(&all);
    tmux(&["resize-window", "-x", "48", "-y", "30"]);
    shows(&all[1..7]);
    tmux(&["send-keys", "q"]);
    shows(&["ended with 0"]);
    tmux(&["kill-server"]);
}
