//! Obeys the `tickline` command.

use super::{Drain, Kind};
use crate::control::{ANSWER_SUFFIX, ASK_SUFFIX, Answer, Ask};
use crate::settings::Source;
use crate::{clock, os};

#[derive(Default)]
pub(super) struct Mail {
    /// Each with its id. They are answered once the changes that they made have reached the capture.
    obeyed: Vec<(String, Answer)>,
    has_complained: bool,
    polls: u64,
}

impl Drain<'_> {
    pub(super) fn read_mail(&mut self) {
        let config = std::sync::Arc::clone(&self.process.config());
        self.mail.polls += 1;
        // Now and then it looks anyway, since a file server's clock may be off.
        if !self.mail.polls.is_multiple_of(6) && self.home.borrow().is_mailbox_quiet(&config.settings.dir) {
            return;
        }
        let asks: Vec<_> = match self.home.borrow_mut().get(&config.settings.dir) {
            Ok(home) => {
                home.tidy();
                // Someone may have put a folder of theirs in the mailbox's place as it was made.
                let names = home.mailbox.entries().filter(|_| home.mailbox.is_own());
                let take = |(name, _): (String, _)| {
                    let (id, text) = (name.strip_suffix(ASK_SUFFIX)?.to_owned(), home.mailbox.read(&name));
                    home.mailbox.remove_file(&name).then_some((id, text.ok()?))
                };
                names.filter_map(take).collect()
            }
            // A capture says so itself.
            Err(error) if self.process.recorder().is_none() && !self.mail.has_complained => {
                self.mail.has_complained = true;
                return os::log(format_args!(
                    "cannot listen for `tickline start` in {}: {error}",
                    config.settings.dir.display()
                ));
            }
            Err(_) => return,
        };
        for (id, text) in asks {
            let ask = serde_json::from_str(&text).map_err(|_| "it does not know this command".to_owned());
            let answer = match ask.and_then(|ask| self.obey(ask)) {
                Ok(snapshot) => Answer { snapshot, ..Answer::default() },
                Err(refusal) => Answer { refusal: Some(refusal), ..Answer::default() },
            };
            self.mail.obeyed.push((id, answer));
            self.process.wake_drain();
        }
    }

    /// Returns where a snapshot goes.
    fn obey(&mut self, ask: Ask) -> Result<Option<String>, String> {
        match ask {
            Ask::Status => {}
            Ask::Start(assignments) => {
                let mut refusal = None;
                self.process.change(|config, _| refusal = config.start(&assignments).err());
                refusal.map_or(Ok(()), Err)?;
            }
            Ask::Stop => self.process.set("enable", "0", Source::Command),
            Ask::Snapshot(why) => {
                self.capture.as_ref().ok_or("it is not recording")?;
                self.raise(Kind::Snapshot, format!("snapshot: {why}"), clock::reading());
                let saved = self
                    .capture
                    .as_mut()
                    .and_then(|capture| capture.save_incidents(|kind| kind == Kind::Snapshot, &mut self.traces));
                let path = saved.ok_or("it has saved many snapshots, and saves this one within a minute")??;
                return Ok(Some(path.to_string_lossy().into_owned()));
            }
        }
        Ok(None)
    }

    pub(super) fn answer_mail(&mut self) {
        for (id, answer) in std::mem::take(&mut self.mail.obeyed) {
            let config = self.process.config();
            let answer = Answer {
                label: config.settings.label.clone(),
                host: os::host_name(),
                pid: std::process::id(),
                settings: config.status(),
                capture: self
                    .capture
                    .as_ref()
                    .filter(|capture| capture.paused_at.is_none())
                    .map(|capture| capture.status(&self.streams)),
                ..answer
            };
            if let (Ok(home), Ok(text)) =
                (self.home.borrow_mut().get(&config.settings.dir), serde_json::to_string(&answer))
            {
                let _ = home.mailbox.post(&format!("{id}{ANSWER_SUFFIX}"), &text);
            }
        }
    }
}
