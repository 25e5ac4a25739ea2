//! Settings: who has assigned what, and what comes of it.

pub(crate) mod file;
mod gates;
mod table;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use gates::Gate;
pub(crate) use gates::SlowRules;
pub(crate) use table::level;
use table::{SETTINGS, Setting};
pub use table::{duration, settings_table};

use crate::Level;
use crate::control::SettingStatus;

/// How `tickline run` marks the captures of its program.
pub const RUN_VARIABLE: &str = "TICKLINE_RUN";
const PATH_VARIABLE: &str = "SERVICE_PROF_CONFIG_PATH";
const DEFAULT_DIR: &str = "tickline-out";
const DEFAULT_DIR_UNDER_FILE: &str = "~/.ms_server_profiler";

/// What an interpreter is running, which says more than its own name does.
pub(crate) static PROGRAM: ArcSwapOption<String> = ArcSwapOption::const_empty();

/// The values in force.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// A capture is running.
    pub(crate) recording: bool,
    /// What no narrower gate names is on.
    everything: bool,
    standby: bool,
    pub(crate) dir: PathBuf,
    /// If it has any, other domains are off.
    listed_domains: Vec<String>,
    domain_gates: Vec<Gate>,
    span_gates: Vec<Gate>,
    level: Level,
    op_detail: bool,
    pub(crate) verbose: bool,
    pub(crate) every_steps: u64,
    pub(crate) timelimit: Option<Duration>,
    pub(crate) steps: Option<u64>,
    /// The time between samples of CPU and memory use.
    pub(crate) usage_period: Option<Duration>,
    /// The same, of accelerators.
    pub(crate) device_usage_period: Option<Duration>,
    pub(crate) nvtx: bool,
    pub(crate) max_memory: u64,
    pub(crate) max_disk: u64,
    pub(crate) reclaim: bool,
    pub(crate) slow: SlowRules,
    pub(crate) json: bool,
    pub(crate) label: String,
    pub(crate) cpu_counter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    Environment,
    File,
    Api,
    /// `tickline start` or `tickline stop`.
    Command,
    /// A limit ended the capture. This holds until the file changes.
    Limit,
}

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
    pub(crate) run: String,
    pub(crate) path: Option<PathBuf>,
    /// What the file held, or why it could not be read, when it was last looked at.
    pub(crate) file_seen: file::Contents,
    /// Its keys and values when it last parsed.
    file_values: BTreeMap<String, String>,
    /// Oldest first, so the latest wins.
    assignments: Vec<Assignment>,
    /// Relative paths keep their meaning if the program changes its directory.
    start_dir: PathBuf,
    program: String,
    rank: Option<String>,
}

/// Where a process with this environment puts its captures.
pub fn output_directory() -> PathBuf {
    Config::from_environment(&mut Vec::new()).settings.dir
}

impl Config {
    pub(crate) fn from_environment(complaints: &mut Vec<String>) -> Self {
        let variables: BTreeMap<String, String> = std::env::vars_os()
            .map(|(name, text)| (name.to_string_lossy().into_owned(), text.to_string_lossy().trim().to_owned()))
            .filter(|(_, text)| !text.is_empty())
            .collect();
        let start_dir = std::env::current_dir().unwrap_or_default();
        let mut config = Self {
            settings: Settings::default(),
            version: 0,
            starts: 0,
            was_on_before_command: false,
            run: variables.get(RUN_VARIABLE).cloned().unwrap_or_default(),
            path: None,
            file_seen: file::Contents::Missing,
            file_values: BTreeMap::new(),
            assignments: Vec::new(),
            program: PROGRAM.load().as_deref().cloned().unwrap_or_else(crate::os::program),
            rank: variables.get("RANK").cloned(),
            start_dir,
        };
        if let Some(path) = variables.get(PATH_VARIABLE) {
            let path = config.start_dir.join(table::expand(path).unwrap_or_else(|_| path.into()));
            // The drain creates a missing file. Starting from its text keeps that from counting as a change.
            let contents = match file::Contents::read(&path) {
                file::Contents::Missing => file::Contents::Bytes(file::template().into_bytes()),
                contents => contents,
            };
            config.path = Some(path);
            config.follow_file(contents, complaints);
        }
        // The order of the names puts `TICKLINE` before the narrower gates.
        for (name, text) in &variables {
            config.follow_variable(name, text, complaints);
        }
        config.settle();
        config
    }

    pub(crate) fn needs_drain(&self) -> bool {
        self.settings.recording || self.settings.standby || self.path.is_some()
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
        complaints.pop().map_or(Ok(()), |complaint| Err(complaint.replacen(": ignoring", " cannot be", 1)))?;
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
            None if name.starts_with("TICKLINE_") && name != RUN_VARIABLE => {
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
        let mut settings = Settings { label: self.program.clone(), ..Settings::default() };
        let under_file = self.path.as_ref().and_then(|_| table::expand(DEFAULT_DIR_UNDER_FILE).ok());
        settings.dir = under_file.unwrap_or(DEFAULT_DIR.into());
        let defaults = SETTINGS.iter().filter_map(|setting| Some((setting, setting.default?, Source::File)));
        let assigned = self.assignments.iter().map(|it| (it.setting, it.text.as_str(), it.source));
        for (setting, text, source) in defaults.chain(assigned) {
            // `assign` has checked the text.
            let _ = (setting.apply)(&mut settings, text, source);
        }
        if settings.slow.any() && self.slow_implies_on() {
            (settings.recording, settings.everything) = (true, settings.everything || !settings.recording);
        }
        settings.dir = self.start_dir.join(&settings.dir).components().collect();
        if let Some(rank) = &self.rank {
            settings.label = format!("{} rank {rank}", settings.label);
        }
        settings.label.truncate(settings.label.floor_char_boundary(256));
        self.settings = settings;
    }
}

fn nearest<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let likeness = |known: &&str| strsim::sorensen_dice(unknown, known) + strsim::jaro(unknown, known);
    known.filter(|known| !known.is_empty()).max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}
