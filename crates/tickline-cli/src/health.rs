//! `tickline health`.

use std::time::Duration;

use anyhow::Result;
use tickline::__private::command::{Answer, Command};
use tickline_format::StallKind;
use tickline_timeline::printable;

use crate::control::{Target, who};
use crate::terminal;

const STALLED: u8 = 1;
const NOBODY_LISTENS: u8 = 2;

#[derive(clap::Args)]
pub(crate) struct Health {
    #[command(flatten)]
    target: Target,
    /// Pass until a stall has lasted this long: seconds, or such as 2m [default: as soon as it is noticed]
    #[arg(long, value_name = "TIME", value_parser = time)]
    stalled_for: Option<Duration>,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    tickline::__private::command::duration(text).ok_or("expected seconds, or a time such as 2m")
}

impl Health {
    pub(crate) fn run(self) -> Result<u8> {
        let (answers, silent) = match self.target.ask(&Command::Status) {
            Ok(asked) => asked,
            Err(error) => {
                terminal::note(format_args!("error: {error:#}"));
                return Ok(NOBODY_LISTENS);
            }
        };
        let mut lines: Vec<_> = answers.iter().map(|answer| format!("{}: {}", who(answer), state(answer))).collect();
        lines.extend(silent.iter().map(|name| format!("{name}: does not answer, and so stopped first")));
        lines.extend(
            stopped_first(&answers).filter(|_| silent.is_empty()).map(|it| format!("{} stopped first", who(it))),
        );
        terminal::print(lines.iter().map(|line| printable(line).into_owned() + "\n").collect::<String>())?;

        let least = self.stalled_for.unwrap_or_default().as_secs_f64();
        let mut stalls = answers.iter().filter_map(|answer| answer.capture.as_ref()?.stall.as_ref());
        Ok(if stalls.any(|stall| stall.seconds >= least) || !silent.is_empty() { STALLED } else { 0 })
    }
}

pub(crate) fn state(answer: &Answer) -> String {
    let Some(capture) = &answer.capture else { return "not recording, so a stall would not be seen".to_owned() };
    let Some(status) = &capture.stall else { return "idle or making progress".to_owned() };
    let stall = &status.stall;
    let span = if stall.span.is_empty() {
        String::new()
    } else {
        format!(", in `{}` ({}:{})", stall.span, stall.file, stall.line)
    };
    format!("{}{span}", stall.words(&format!("{:.1} s", status.seconds)))
}

/// Of several processes of which one or more have stalled, the one that the others wait for.
fn stopped_first(answers: &[Answer]) -> Option<&Answer> {
    let (stalled, stalls): (Vec<_>, Vec<_>) =
        answers.iter().filter_map(|answer| Some((answer, &answer.capture.as_ref()?.stall.as_ref()?.stall))).unzip();
    // A rank that is stuck between two steps has no request to show that it has work.
    let has_not_begun = |answer: &&Answer| {
        let next = answer
            .capture
            .as_ref()
            .filter(|capture| capture.stall.is_none())
            .and_then(|it| it.last_step?.checked_add(1));
        stalls.iter().any(|stall| stall.kind == StallKind::InStep && Some(stall.number) == next)
    };
    answers
        .iter()
        .find(has_not_begun)
        .or_else(|| (stalls.len() > 1).then_some(stalled[tickline_report::stopped_first(&stalls)?]))
}
