//! What the user has asked for: the settings, and the commands that change them while the process runs.

pub(crate) mod commands;
pub(crate) mod config;
pub(crate) mod environment;
pub(crate) mod file;
mod level;
pub(crate) mod settings;
pub(crate) mod table;

pub use level::Level;
