//! Keeps a large export from filling the system's page cache.
//!
//! Gigabytes of output would push out what a server on the same host has cached, and the kernel takes longer to find a new
//! page than to use one again.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;

use tickline_timeline::Watcher;

/// So much stays cached, so a trace that a viewer can open is not written to the disk and read back.
const KEPT_BYTES: u64 = 256 << 20;

/// Writers wait when so many stretches are still on their way to the disk.
const MAX_WAITING: usize = 4;

/// Has what is written sent to the disk and dropped from the cache, by a thread that ends with the watcher.
pub(crate) fn limiter() -> Watcher {
    let (stretches, inbox) = mpsc::sync_channel(MAX_WAITING);
    std::thread::spawn(|| inbox.into_iter().for_each(evict));
    let total = AtomicU64::new(0);
    Arc::new(move |file, bytes| {
        if total.fetch_add(bytes, Relaxed) >= KEPT_BYTES
            && let Ok(file) = file.try_clone()
        {
            let _ = stretches.send(file);
        }
    })
}

/// It is only advice, so a failure changes nothing.
#[cfg(target_os = "linux")]
fn evict(file: File) {
    if file.sync_data().is_ok() {
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
    }
}

#[cfg(not(target_os = "linux"))]
fn evict(_: File) {}
