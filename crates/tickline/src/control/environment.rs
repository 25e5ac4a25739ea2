//! A copy of the environment. It is taken on a thread of the host's, since reading the real one can race with `setenv`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::sys::host;

/// How `tickline run` marks the captures of its program.
pub const RUN_VARIABLE: &str = "TICKLINE_RUN";
/// How a process tells its children which program they belong to.
pub(crate) const PROGRAM_VARIABLE: &str = "TICKLINE_PROGRAM";
pub(crate) const PATH_VARIABLE: &str = "SERVICE_PROF_CONFIG_PATH";
const DIR_VARIABLE: &str = "TICKLINE_DIR";

/// What the processes of one program have in common.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Program {
    id: String,
    first_pid: u32,
    start_dir: PathBuf,
    /// The values of `TICKLINE_DIR` and of the file's variable. A child that is given others is a program of its own.
    paths: [Option<String>; 2],
}

pub(crate) struct Environment {
    variables: BTreeMap<String, String>,
    home: Option<String>,
    pub(crate) program: Program,
    /// What relative paths count from, wherever the program goes later.
    pub(crate) start_dir: PathBuf,
}

/// Whether a variable is one that Tickline reads its settings from.
fn is_setting(name: &str) -> bool {
    (name.starts_with("TICKLINE") && name != PROGRAM_VARIABLE) || name == PATH_VARIABLE
}

impl Environment {
    /// Whether any setting is given.
    pub(crate) fn has_settings() -> bool {
        std::env::vars_os().any(|(name, text)| name.to_str().is_some_and(is_setting) && !text.is_empty())
    }

    /// `at_load` is what an earlier copy gave as its program.
    pub(crate) fn read(at_load: Option<&Program>) -> Self {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let variables: BTreeMap<_, _> = std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
        let get = |name| variables.get(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let paths = [DIR_VARIABLE, PATH_VARIABLE].map(get);
        let inherited = at_load.cloned().or_else(|| serde_json::from_str(&get(PROGRAM_VARIABLE)?).ok());
        let program = inherited.filter(|program| program.paths == paths).unwrap_or_else(|| Program {
            id: format!("{:016x}", host::random()),
            first_pid: std::process::id(),
            start_dir: std::env::current_dir().unwrap_or_default(),
            paths,
        });
        // Container runtimes give a user whom they do not know the home `/`.
        let home = std::env::home_dir().filter(|home| home.parent().is_some() || host::user() == 0);
        let home = home.and_then(|home| home.into_os_string().into_string().ok());
        Self { variables, home, start_dir: program.start_dir.clone(), program }
    }

    /// Those that have a value, in order of their names.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().map(|(name, text)| (name.as_str(), text.trim())).filter(|(_, text)| !text.is_empty())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|text| text.trim()).filter(|text| !text.is_empty())
    }

    /// Whether both give the same settings, and the same label.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let matters = |&(name, _): &(&str, &str)| is_setting(name) || name == "RANK";
        self.variables().filter(matters).eq(other.variables().filter(matters))
    }

    /// Expands `~` and `${VAR}`. Returns `None` if one of them has no value.
    pub(crate) fn expand(&self, path: &str) -> Option<PathBuf> {
        if self.home.is_none() && (path == "~" || path.starts_with("~/")) {
            return None;
        }
        let variable = |name: &str| self.variables.get(name).map(Some).ok_or(());
        let expanded = shellexpand::full_with_context(path, || self.home.as_ref(), variable).ok()?;
        Some(expanded.into_owned().into())
    }
}

impl Program {
    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// Whether the program began with this process.
    pub(crate) fn began_here(&self) -> bool {
        self.first_pid == std::process::id()
    }

    /// The value of `PROGRAM_VARIABLE` for its children. `None` if its directory's name is not text.
    pub(crate) fn variable(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }
}
