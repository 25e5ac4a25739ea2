//! A line for each stack: its frames from the outermost, with semicolons between them, and then the count.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use tickline_timeline::{AtomicFile, Error, printable};

use super::Profile;

const OPENING: &str = "process ";

impl Profile<'_> {
    /// Each stack starts with its process and its thread, and ends with what the thread waited for.
    pub fn write_folded(&self, path: &Path) -> Result<(), Error> {
        let mut lines = BTreeMap::<String, u64>::new();
        for ((process, stack), &(count, _)) in &self.counts {
            let owners = [format!("{OPENING}{process}"), format!("thread {}", stack.thread_name)];
            let frames = stack.frames.iter().map(|frame| format!("{} ({})", frame.function, frame.location()));
            let names = owners.into_iter().chain(frames).chain(stack.remark());
            // The format has no way to escape its separator.
            let names: Vec<_> = names.map(|name| printable(&name).replace(';', ",")).collect();
            *lines.entry(names.join(";")).or_default() += count;
        }
        let text: String = lines.iter().map(|(stack, count)| format!("{stack} {count}\n")).collect();
        let mut file = AtomicFile::create(path, None)?;
        file.append(text.as_bytes())?;
        file.publish()?;
        Ok(())
    }
}

/// Whether Tickline wrote these folded stacks.
pub fn is_folded_export(path: &Path) -> bool {
    let mut start = Vec::new();
    let is_read = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).is_ok();
    is_read && start.starts_with(OPENING.as_bytes()) && String::from_utf8_lossy(&start).contains(";thread ")
}
