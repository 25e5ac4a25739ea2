//! This process's place in the output directory: its mailbox, and its claims on the disk budget.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::budget::{self, Claim, Grant, Wish};
use crate::control::{Folder, LOCK_FILE, MAILBOX_PREFIX};
use crate::os;
use crate::settings::Settings;

/// How long to wait for another process to finish with the budget. One that was stopped must not stop the rest.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);

/// The descriptor of the mailbox's lock, or -1. It is only a number, and orders nothing.
static LOCK_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

/// For the child of a `fork`, which would otherwise keep its parent looking alive.
pub(crate) fn drop_inherited_lock() {
    os::close_inherited(LOCK_DESCRIPTOR.swap(-1, Relaxed));
}

/// Six characters that tell apart names which are otherwise equal, such as those of two pods that are both pid 1.
pub(crate) fn random_part() -> String {
    format!("{:06x}", RandomState::new().hash_one((std::process::id(), Instant::now())) >> 40)
}

/// `20270102T153000Z-host-pid-random`.
pub(super) fn unique_name(wall_ns: u64) -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(wall_ns));
    let host = os::host_name().replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
    format!("{}-{host}-{}-{}", time.to_string().replace(['-', ':'], ""), std::process::id(), random_part())
}

/// A folder that someone has renamed is theirs.
pub(super) fn is_unique_name(name: &str) -> bool {
    let is_all =
        |text: &str, length, is_right: fn(&u8) -> bool| text.len() == length && text.as_bytes().iter().all(is_right);
    let parts =
        name.split_once('T').and_then(|(date, rest)| Some((date, rest.split_once("Z-")?.0, rest.rsplit_once('-')?)));
    parts.is_some_and(|(date, time, (before, random))| {
        let has_pid = before.rsplit_once('-').is_some_and(|(_, pid)| pid.parse::<u32>().is_ok());
        is_all(date, 8, u8::is_ascii_digit)
            && is_all(time, 6, u8::is_ascii_digit)
            && has_pid
            && is_all(random, 6, u8::is_ascii_hexdigit)
    })
}

/// Keeps a claim alive.
pub(super) type Lease = Arc<()>;

pub(super) struct Home {
    pub(super) directory: Folder,
    pub(super) mailbox: Folder,
    mailbox_name: String,
    /// Locked while this process lives. It lists the claims.
    lock: File,
    claims: Vec<(Claim, Weak<()>)>,
}

/// A home that is made when it is first needed, and again if it is deleted.
#[derive(Default)]
pub(super) struct HomeKeeper {
    dir: PathBuf,
    home: Option<Home>,
}

impl HomeKeeper {
    pub(super) fn get(&mut self, dir: &Path) -> io::Result<&mut Home> {
        let is_whole =
            |home: &Home| home.mailbox.is_in_place() && home.lock.metadata().is_ok_and(|lock| lock.nlink() > 0);
        let home = match self.home.take().filter(|home| self.dir == dir && is_whole(home)) {
            Some(home) => home,
            None => Home::make(dir)?,
        };
        dir.clone_into(&mut self.dir);
        Ok(self.home.insert(home))
    }

    /// One system call, which spares nearly every look into the mailbox. File times are coarse, so a recent one says nothing.
    pub(super) fn is_mailbox_quiet(&self, dir: &Path) -> bool {
        let changed =
            self.home.as_ref().filter(|_| self.dir == dir).and_then(|home| home.mailbox.handle.metadata().ok());
        let age =
            changed.filter(|mailbox| mailbox.nlink() > 0).and_then(|mailbox| mailbox.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age > Duration::from_secs(2))
    }

    pub(super) fn give_up(&mut self) -> Option<Home> {
        self.home.take()
    }
}

impl Home {
    fn make(dir: &Path) -> io::Result<Self> {
        let directory = Folder::open(dir, true)?;
        let mailbox_name = format!("{MAILBOX_PREFIX}{}", unique_name(crate::clock::reading().wall_ns));
        budget::remove_dead_mailboxes(&directory);
        let mailbox = directory.make_child(&mailbox_name)?;
        let lock = mailbox.create_file(LOCK_FILE, 0o600).inspect_err(|_| directory.remove_child(&mailbox_name))?;
        LOCK_DESCRIPTOR.store(lock.as_raw_fd(), Relaxed);
        // Where locks do not work, every process counts as alive.
        let _ = lock.lock();
        // Until it has text, others take it for one that is being made. A full disk shows at the first claim.
        let _ = publish(&lock, &[]);
        Ok(Self { directory, mailbox, mailbox_name, lock, claims: Vec::new() })
    }

    /// Claims room for the folder `name`, in place of an earlier claim for it, for as long as `lease` lives.
    pub(super) fn claim(&mut self, name: &str, wish: Wish, lease: &Lease, settings: &Settings) -> io::Result<Grant> {
        self.claims.retain(|(claim, lease)| claim.name != name && lease.strong_count() > 0);
        in_turn(&self.directory, || {
            let own = self.claims.iter().map(|(claim, _)| claim.clone());
            let claims: Vec<Claim> = budget::claims_of_others(&self.directory, &self.mailbox_name).chain(own).collect();
            let grant = budget::grant(&self.directory, &claims, name, wish, settings);
            let claim = Claim {
                name: name.to_owned(),
                bytes: grant.bytes,
                is_recording: matches!(wish, Wish::Recording { .. }),
            };
            self.claims.push((claim, Arc::downgrade(lease)));
            publish(&self.lock, &self.claims).map(|()| grant)
        })
    }

    /// Gives up the claims whose leases have ended.
    pub(super) fn tidy(&mut self) {
        if self.claims.extract_if(.., |(_, lease)| lease.strong_count() == 0).count() > 0 {
            let _ = in_turn(&self.directory, || publish(&self.lock, &self.claims));
        }
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = LOCK_DESCRIPTOR.compare_exchange(self.lock.as_raw_fd(), -1, Relaxed, Relaxed);
        budget::remove_mailbox(&self.directory, &self.mailbox_name, &self.mailbox);
    }
}

fn publish(lock: &File, claims: &[(Claim, Weak<()>)]) -> io::Result<()> {
    let text = serde_json::to_vec(&claims.iter().map(|(claim, _)| claim).collect::<Vec<_>>())?;
    lock.write_all_at(&text, 0)?;
    lock.set_len(text.len() as u64)
}

/// Runs `work` while no other process is at the budget.
fn in_turn<T>(directory: &Folder, work: impl FnOnce() -> T) -> T {
    let deadline = Instant::now() + LOCK_PATIENCE;
    while matches!(directory.handle.try_lock(), Err(std::fs::TryLockError::WouldBlock)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(500));
    }
    let result = work();
    let _ = directory.handle.unlock();
    result
}
