//! What the user has asked for: the settings, and the commands that change them while the process runs.

mod level;
pub use level::Level;

supported! {
    pub(crate) mod commands;
    pub(crate) mod config;
    pub(crate) mod environment;
    pub(crate) mod file;
    pub(crate) mod settings;
    pub(crate) mod table;
}
