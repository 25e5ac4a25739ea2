//! Who has assigned what to each setting, and what comes of it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::commands::SettingStatus;
use super::environment::{Environment, PATH_VARIABLE, PROGRAM_VARIABLE, RUN_VARIABLE};
use super::file;
use super::settings::{Settings, Source};
use super::table::{self, SETTINGS, Setting};

const DEFAULT_DIR: &str = "tickline-out";
const DEFAULT_DIR_UNDER_FILE: &str = "~/.ms_server_profiler";

#[derive(Clone)]
struct Assignment {
    setting: &'static Setting,
    text: String,
    source: Source,
}

/// The settings with their history, as far as it still matters.
#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) settings: Settings,
    /// Rises with each change.
    pub(crate) version: u64,
    /// Rises with each start, from which the limits count anew.
    pub(crate) starts: u64,
    /// `tickline start` found it recording, so it goes on as it did once the command's limit is reached.
    pub(crate) was_on_before_command: bool,
    pub(crate) environment: Arc<Environment>,
    pub(crate) path: Option<PathBuf>,
    /// What the file held, or why it could not be read, when it was last looked at.
    pub(crate) file_seen: file::Contents,
    /// Its keys and values when it last parsed.
    file_values: BTreeMap<String, String>,
    /// Oldest first, so the latest wins.
    assignments: Vec<Assignment>,
    /// The label, unless one is assigned.
    program: String,
    /// The drain is gone, so nothing can be recorded whatever is assigned.
    pub(crate) is_shut_down: bool,
}

impl Config {
    pub(crate) fn new(environment: Environment, program: String, complaints: &mut Vec<String>) -> Self {
        let environment = Arc::new(environment);
        let mut config = Self {
            settings: Settings::default(),
            version: 0,
            starts: 0,
            was_on_before_command: false,
            environment: Arc::clone(&environment),
            path: None,
            file_seen: file::Contents::Missing,
            file_values: BTreeMap::new(),
            assignments: Vec::new(),
            program,
            is_shut_down: false,
        };
        if let Some(path) = environment.get(PATH_VARIABLE) {
            let path = environment.start_dir.join(environment.expand(path).unwrap_or_else(|| path.into()));
            config.path = Some(path.clone());
            // The drain creates a missing file. Starting from its text keeps that from counting as a change.
            let contents = match file::Contents::read(&path) {
                file::Contents::Missing => file::Contents::Bytes(file::template(&config.default_dir()).into_bytes()),
                contents => contents,
            };
            config.follow_file(contents, complaints);
        }
        // The order of the names puts `TICKLINE` before the narrower gates.
        for (name, text) in environment.variables() {
            config.follow_variable(name, text, complaints);
        }
        config.settle();
        config
    }

    /// Starts again from variables that the program has changed since Tickline was loaded. Commands still hold.
    pub(crate) fn follow_environment(&mut self, environment: Environment, complaints: &mut Vec<String>) {
        let mut fresh = Self::new(environment, self.program.clone(), complaints);
        fresh.assignments.extend(self.assignments.iter().filter(|it| it.source == Source::Command).cloned());
        *self = Self { version: self.version, starts: self.starts, is_shut_down: self.is_shut_down, ..fresh };
        self.settle();
    }

    pub(crate) fn name_program(&mut self, program: String) {
        self.program = program;
        self.settle();
    }

    pub(crate) fn shut_down(&mut self) {
        self.is_shut_down = true;
        self.settle();
    }

    /// Whether the file, and nothing after it, says if the process records.
    pub(crate) fn is_switched_by_file(&self) -> bool {
        let latest = self.assignments.iter().rfind(|assignment| assignment.setting.key == "enable");
        latest.is_some_and(|assignment| assignment.source == Source::File)
    }

    pub(crate) fn has_steps_by_command(&self) -> bool {
        let latest = self.assignments.iter().rfind(|assignment| assignment.setting.key == "profiler_step_num");
        latest.is_some_and(|assignment| assignment.source == Source::Command)
    }

    pub(crate) fn create_file(&self) -> io::Result<()> {
        self.path.as_ref().map_or(Ok(()), |path| file::create(path, &self.default_dir()))
    }

    /// Without a home, it is the same under a file as elsewhere.
    fn default_dir(&self) -> PathBuf {
        let under_file = self.path.as_ref().and_then(|_| self.environment.expand(DEFAULT_DIR_UNDER_FILE));
        under_file.unwrap_or_else(|| DEFAULT_DIR.into())
    }

    pub(crate) fn needs_drain(&self) -> bool {
        !self.is_shut_down && (self.settings.recording || self.settings.standby || self.path.is_some())
    }

    pub(crate) fn set(&mut self, key: &str, text: &str, source: Source, complaints: &mut Vec<String>) {
        if let Some(setting) = table::by_key(key) {
            self.assign(setting, text, source, key, complaints);
            self.settle();
        }
    }

    /// For `tickline start`. Changes nothing if a value makes no sense.
    pub(crate) fn start(&mut self, assignments: &[(String, String)]) -> Result<(), String> {
        let (mut started, mut complaints) = (self.clone(), Vec::new());
        let has_limit = assignments.iter().any(|(key, _)| ["timelimit", "profiler_step_num"].contains(&key.as_str()));
        let is_commanded = self.assignments.iter().any(|earlier| earlier.source == Source::Command);
        started.was_on_before_command =
            has_limit && self.settings.recording && (self.was_on_before_command || !is_commanded);
        started.assignments.retain(|earlier| earlier.source != Source::Command);
        for (key, text) in assignments.iter().map(|(key, text)| (key.as_str(), text.as_str())).chain([("enable", "1")])
        {
            started.set(key, text, Source::Command, &mut complaints);
        }
        started.starts += 1;
        if let Some(complaint) = complaints.pop() {
            return Err(complaint.replacen(": ignoring", " cannot be", 1));
        }
        *self = started;
        Ok(())
    }

    /// Lifts a limit that has just been reached.
    pub(crate) fn resume(&mut self, complaints: &mut Vec<String>) {
        self.assignments.retain(|assignment| assignment.source != Source::Limit);
        self.settle();
        if !self.settings.recording {
            self.set("enable", "1", Source::Api, complaints);
        }
    }

    /// Each setting that has a value, with where the latest came from.
    pub(crate) fn status(&self) -> Vec<SettingStatus> {
        let status = |setting: &Setting| {
            let assigned: Vec<_> =
                self.assignments.iter().filter(|assignment| assignment.setting.key == setting.key).collect();
            let source = assigned.last().map(|latest| latest.source);
            let value = match setting.key {
                "prof_dir" => self.settings.dir.to_string_lossy().into_owned(),
                "enable" => if self.settings.recording { "on" } else { "standby" }.to_owned(),
                _ if source.is_none() => setting.default?.to_owned(),
                // The variables of a family add up.
                _ => assigned
                    .iter()
                    .filter(|it| Some(it.source) == source)
                    .map(|it| &*it.text)
                    .collect::<Vec<_>>()
                    .join(";"),
            };
            let source = source.map_or("default".to_owned(), |source| format!("{source:?}").to_lowercase());
            Some(SettingStatus { key: setting.key.to_owned(), value, source })
        };
        SETTINGS.iter().filter_map(status).collect()
    }

    /// Takes over the keys that have changed since the file last parsed.
    pub(crate) fn follow_file(&mut self, contents: file::Contents, complaints: &mut Vec<String>) {
        let path = self.path.clone().unwrap_or_default();
        let path = path.display();
        self.file_seen = contents;
        let values = match self.file_seen.values() {
            None => return,
            Some(Ok(values)) => values,
            Some(Err(cause)) => return complaints.push(format!("{path}: {cause}; keeping the last good settings")),
        };
        let earlier = std::mem::replace(&mut self.file_values, values.clone());
        self.assignments.retain(|assignment| match assignment.source {
            Source::Limit => false,
            Source::File => values.get(assignment.setting.key).is_some_and(|text| !text.is_empty()),
            _ => true,
        });

        let mut unsupported = Vec::new();
        for (key, text) in values.iter().filter(|&(key, text)| earlier.get(key) != Some(text)) {
            match table::by_key(key) {
                // An empty list of gates is a value: it clears those of the environment.
                Some(setting) if text.is_empty() && !setting.is_family() => {}
                Some(setting) => self.assign(setting, text, Source::File, &format!("{path}: {key}"), complaints),
                None if table::is_unsupported(key) => unsupported.push(key.as_str()),
                None => {
                    let nearest = nearest(key, SETTINGS.iter().map(|setting| setting.key));
                    complaints.push(format!("{path}: ignoring the unknown key {key:?}; the nearest is {nearest:?}"));
                }
            }
        }
        unsupported.retain(|key| !table::asks_for_nothing(&values[*key]) || key.starts_with("acl"));
        if !unsupported.is_empty() {
            complaints.push(format!("{path}: ignoring {}, which Tickline cannot honour", unsupported.join(", ")));
        }
        self.settle();
    }

    fn follow_variable(&mut self, name: &str, text: &str, complaints: &mut Vec<String>) {
        match table::by_variable(name) {
            Some((setting, None)) => self.assign(setting, text, Source::Environment, name, complaints),
            Some((setting, Some(member))) => match table::switch(text) {
                Ok(on) => self.assign(setting, &format!("{member}={on}"), Source::Environment, name, complaints),
                Err(accepted) => complaints.push(format!("{name}: ignoring {text:?}; expected {accepted}")),
            },
            None if name.starts_with("TICKLINE_") && ![RUN_VARIABLE, PROGRAM_VARIABLE].contains(&name) => {
                let nearest = nearest(name, SETTINGS.iter().map(|setting| setting.variable));
                complaints.push(format!("ignoring the unknown variable {name}; the nearest is {nearest}"));
            }
            None => {}
        }
    }

    fn assign(
        &mut self,
        setting: &'static Setting,
        text: &str,
        source: Source,
        place: &str,
        complaints: &mut Vec<String>,
    ) {
        let text = match setting.key {
            "prof_dir" => match self.environment.expand(text) {
                Some(path) => &*path.to_string_lossy().into_owned(),
                None => {
                    let accepted = "a path whose variables are all set, and HOME too if it starts with ~";
                    return complaints.push(format!("{place}: ignoring {text:?}; expected {accepted}"));
                }
            },
            _ => text,
        };
        if let Err(accepted) = (setting.apply)(&mut Settings::default(), text, source) {
            return complaints.push(format!("{place}: ignoring {text:?}; expected {accepted}"));
        }
        if source != Source::Environment {
            self.assignments.retain(|earlier| (earlier.setting.key, earlier.source) != (setting.key, source));
        }
        // What was given for one capture ends with it, and an earlier start must not come back when a limit is lifted.
        if setting.key == "enable" && table::switch(text) == Ok(false) {
            let is_spent = |earlier: &Assignment| {
                earlier.source == Source::Command || (earlier.source, earlier.setting.key) == (Source::Api, "enable")
            };
            self.assignments.retain(|earlier| !is_spent(earlier));
            self.was_on_before_command = false;
        }
        self.assignments.push(Assignment { setting, text: text.to_owned(), source });
    }

    /// It does where no `enable` is given, or only one in the file that the environment overrides at the start.
    fn slow_implies_on(&self) -> bool {
        let latest = |key| self.assignments.iter().enumerate().rfind(|(_, assignment)| assignment.setting.key == key);
        latest("enable").zip(latest("slow")).is_none_or(|(enable, slow)| {
            enable.0 < slow.0 && slow.1.source == Source::Environment && enable.1.source == Source::File
        })
    }

    /// Works the settings out from the defaults and the assignments.
    fn settle(&mut self) {
        let mut settings = Settings { label: self.program.clone(), dir: self.default_dir(), ..Settings::default() };
        let defaults = SETTINGS.iter().filter_map(|setting| Some((setting, setting.default?, Source::File)));
        let assigned = self.assignments.iter().map(|it| (it.setting, it.text.as_str(), it.source));
        for (setting, text, source) in defaults.chain(assigned) {
            // `assign` has checked the text.
            let _ = (setting.apply)(&mut settings, text, source);
        }
        if settings.slow.any() && self.slow_implies_on() {
            (settings.recording, settings.everything) = (true, settings.everything || !settings.recording);
        }
        settings.recording &= !self.is_shut_down;
        settings.dir = self.environment.start_dir.join(&settings.dir).components().collect();
        if let Some(rank) = self.environment.get("RANK") {
            settings.label = format!("{} rank {rank}", settings.label);
        }
        settings.label.truncate(settings.label.floor_char_boundary(256));
        self.settings = settings;
    }
}

/// The name that shares the most pairs of letters with `unknown`, for its length.
fn nearest<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let likeness = |known: &&str| {
        let is_shared = |pair: &&[u8]| unknown.as_bytes().windows(2).any(|other| other == *pair);
        1000 * known.as_bytes().windows(2).filter(is_shared).count() / (known.len() + unknown.len())
    };
    known.filter(|known| !known.is_empty()).max_by_key(likeness).unwrap_or_default()
}
