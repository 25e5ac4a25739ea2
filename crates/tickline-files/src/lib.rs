//! How Tickline opens folders and writes files, in a process and a directory that it shares with others.

#![forbid(unsafe_code)]

mod atomic_file;
mod descriptor;
mod folder;
mod thread_restrictions;

pub use atomic_file::{AtomicFile, Error, Watcher};
pub use descriptor::Descriptor;
pub use folder::{FileInfo, Folder, set_group_access};
pub use thread_restrictions::ThreadRestrictions;
