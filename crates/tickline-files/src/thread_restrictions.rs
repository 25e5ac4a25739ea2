//! What Linux's `/proc` says that a thread of this process may do.

/// From a thread's `status` file.
pub struct ThreadRestrictions {
    /// Its system calls are filtered. Nothing tells which are allowed, or whether a wrong one ends the process.
    pub has_filter: bool,
    /// Bit 0 stands for signal 1.
    pub blocked_signals: u64,
}

impl ThreadRestrictions {
    /// Those of the calling thread.
    pub fn own() -> Option<Self> {
        Self::read("/proc/thread-self/status")
    }

    /// Those of the thread with this id.
    pub fn of(tid: u32) -> Option<Self> {
        Self::read(&format!("/proc/self/task/{tid}/status"))
    }

    fn read(path: &str) -> Option<Self> {
        let text = std::fs::read(path).ok()?;
        let text = String::from_utf8_lossy(&text);
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        Some(Self {
            has_filter: value("Seccomp:").is_some_and(|mode| mode != "0"),
            blocked_signals: u64::from_str_radix(value("SigBlk:")?, 16).ok()?,
        })
    }
}
