//! Takes the commands of `tickline` out of the mailbox, and puts the answers in.

use std::time::{Duration, Instant};

use tickline_format::ThreadStack;

use super::capture::Saving;
use crate::control::commands::{Answer, Command};
use crate::store::output_dir::OutputDir;

/// How long the answer to a snapshot waits to hear that it is saved. The command itself waits a little longer.
const SAVING_PATIENCE: Duration = Duration::from_secs(2);

/// What came of a command.
pub(super) enum Outcome {
    Obeyed,
    Refused(String),
    Stacks(Vec<ThreadStack>),
    Saving(Saving),
}

#[derive(Default)]
pub(super) struct Commands {
    /// Each with its id and its time. They are answered once the changes that they made have reached the capture.
    unanswered: Vec<(String, Instant, Outcome)>,
}

impl Commands {
    /// Each with its id.
    pub(super) fn take(&mut self, dir: &OutputDir) -> Vec<(String, Command)> {
        let mut commands = Vec::new();
        for (id, text) in dir.mailbox.take_commands() {
            match serde_json::from_str(&text) {
                Ok(command) => commands.push((id, command)),
                Err(_) => self.conclude(id, Outcome::Refused("it does not know this command".to_owned())),
            }
        }
        commands
    }

    pub(super) fn conclude(&mut self, id: String, outcome: Outcome) {
        self.unanswered.push((id, Instant::now(), outcome));
    }

    pub(super) fn is_answer_due(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// `status` gives all of an answer but the outcome.
    pub(super) fn answer(&mut self, dir: &OutputDir, status: impl Fn() -> Answer) {
        self.unanswered.retain(|(id, since, outcome)| {
            let answer = match outcome {
                Outcome::Obeyed => status(),
                Outcome::Refused(why) => Answer { refusal: Some(why.clone()), ..status() },
                Outcome::Stacks(stacks) => Answer { stacks: stacks.clone(), ..status() },
                Outcome::Saving(saving) => match saving.try_recv() {
                    Ok(Ok(path)) => Answer { snapshot: Some(path.to_string_lossy().into_owned()), ..status() },
                    Ok(Err(why)) => Answer { refusal: Some(why), ..status() },
                    Err(_) if since.elapsed() < SAVING_PATIENCE => return true,
                    Err(_) => status(),
                },
            };
            if let Ok(text) = serde_json::to_string(&answer) {
                let _ = dir.mailbox.answer(id, &text);
            }
            false
        });
    }
}
