//! Each running process's place in the output directory.
//!
//! A mailbox is a folder that only its user can write to. It holds a lock that is taken while the process lives, and a file
//! with the process's claims on the disk. The `tickline` command posts `ID.command` there, and the process replaces that with
//! `ID.answer`. A new process makes a new mailbox, so it never sees an old command.

use std::fs::TryLockError;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tickline_files::{AtomicFile, Descriptor, Folder};

use super::budget::Claim;
use super::folder_names::{is_unique_name, unique_name};
use super::scan::is_out_of_reach;
use crate::sys::{clock, descriptors, host};

/// With a user's id, the folder that holds the mailboxes of that user.
pub(super) const USER_PREFIX: &str = ".tickline-";
/// How the name of a command ends.
pub const COMMAND_SUFFIX: &str = ".command";
/// How the name of an answer ends.
pub const ANSWER_SUFFIX: &str = ".answer";
/// Far more than any process has claims for.
const MAX_STATE_BYTES: u64 = 1 << 20;
const LOCK_FILE: &str = "lock";
const STATE_FILE: &str = "state";

/// How often a process writes its state again, to show that it lives to those who cannot see its lock.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long they wait for a heartbeat. Its recording may be deleted after that, so it is far more than a pause.
const PATIENCE: Duration = Duration::from_secs(600);
/// The same for the command, which only has to know whom to expect an answer from.
const COMMAND_PATIENCE: Duration = Duration::from_secs(30);

/// The descriptor, the device and the inode of this process's lock. They are only numbers, and order nothing.
static LOCK: (AtomicI32, AtomicU64, AtomicU64) = (AtomicI32::new(-1), AtomicU64::new(0), AtomicU64::new(0));

/// For the child of a `fork`. If it has inherited the lock, it would keep its parent looking alive.
pub(crate) fn drop_inherited_lock() {
    descriptors::close_inherited(LOCK.0.swap(-1, Relaxed), (LOCK.1.load(Relaxed), LOCK.2.load(Relaxed)));
}

/// What a process tells the others.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct State {
    /// Who can see its lock: those with the same kernel and mount. `None` where locks do nothing.
    lock_scope: Option<String>,
    pub(super) claims: Vec<Claim>,
    /// When it took the turn to change the directory's totals.
    pub(super) turn_since: Option<SystemTime>,
    /// The settings file whose limit its capture is running towards.
    pub(super) limited_by: Option<PathBuf>,
}

pub(crate) struct Mailbox {
    folder: Arc<Folder>,
    name: String,
    lock: Descriptor,
    lock_scope: Option<String>,
    /// Who owns the files that this process makes. A file server may give them to another user than the process's.
    pub(super) owner: u32,
}

/// Another process's mailbox.
pub(super) struct Peer {
    name: String,
    pub(super) state: State,
}

impl Mailbox {
    /// `user` is the folder of this user's mailboxes.
    pub(super) fn make(user: &Folder) -> io::Result<Self> {
        let name = unique_name(clock::reading().wall_ns);
        let folder = Arc::new(user.make_child(&name)?);
        let made = Self::lock(user, Arc::clone(&folder), name.clone());
        if made.is_err() {
            remove(user, &name, &folder);
        }
        made
    }

    fn lock(user: &Folder, folder: Arc<Folder>, name: String) -> io::Result<Self> {
        let lock = folder.create_file(LOCK_FILE)?;
        let owner = lock.get()?.metadata()?.uid();
        if [user, &folder].iter().any(|folder| !folder.metadata().is_ok_and(|found| found.uid() == owner)) {
            return Err(io::Error::other(format!("{} belongs to another user", user.path().display())));
        }
        LOCK.0.store(lock.get()?.as_raw_fd(), Relaxed);
        LOCK.1.store(lock.identity().0, Relaxed);
        LOCK.2.store(lock.identity().1, Relaxed);
        let locks_work = lock.get()?.lock().is_ok() && is_locked(&folder)?;
        let lock_scope = lock_scope(&folder, &host::boot_id()).filter(|_| locks_work);
        let mailbox = Self { folder, name, lock, lock_scope, owner };
        mailbox.publish(&State::default())?;
        Ok(mailbox)
    }

    pub(super) fn is_in_place(&self) -> bool {
        let is_linked = self.lock.get().and_then(|lock| lock.metadata()).is_ok_and(|lock| lock.nlink() > 0);
        is_linked && self.folder.is_in_place()
    }

    /// The file is opened and closed each time, which is when a file server passes a change on. It never gets shorter, so a
    /// full disk seldom keeps it from being written.
    pub(super) fn publish(&self, state: &State) -> io::Result<()> {
        let mut text = serde_json::to_vec(&State { lock_scope: self.lock_scope.clone(), ..state.clone() })?;
        let file = self.folder.edit_file(STATE_FILE)?;
        text.resize(text.len().max(file.get()?.metadata()?.len() as usize), b' ');
        file.get()?.write_all_at(&text, 0)
    }

    /// The other mailboxes in a user's folder.
    pub(super) fn peers(&self, user: &Folder) -> io::Result<Vec<Peer>> {
        peers(user, &self.name)
    }

    /// Splits peers into those that live and those that have died.
    pub(super) fn by_life(&self, user: &Folder, peers: Vec<Peer>) -> io::Result<(Vec<Peer>, Vec<Peer>)> {
        // The time on the machine that keeps the files, to within a heartbeat.
        let now = self.folder.info(STATE_FILE)?.modified;
        by_life(user, peers, self.lock_scope.as_deref(), now.checked_sub(PATIENCE))
    }

    /// One system call, which spares nearly every look for commands. File times are coarse, so a recent one says nothing.
    pub(crate) fn is_quiet(&self) -> bool {
        let changed = self.folder.metadata().ok().filter(|folder| folder.nlink() > 0);
        changed.and_then(|folder| folder.modified().ok()?.elapsed().ok()).is_some_and(|age| age.as_secs() >= 2)
    }

    /// Takes the commands that are waiting, each with its id. An id begins with a time, and the oldest comes first.
    pub(crate) fn take_commands(&self) -> Vec<(String, String)> {
        let take = |name: String| {
            let (id, text) = (name.strip_suffix(COMMAND_SUFFIX)?, self.folder.read(&name));
            self.folder.remove_file(&name).ok()?;
            Some((id.to_owned(), text.ok()?))
        };
        let mut names = self.folder.names().unwrap_or_default();
        names.sort();
        names.into_iter().filter_map(take).collect()
    }

    pub(crate) fn answer(&self, id: &str, text: &str) -> io::Result<()> {
        post(&self.folder, &format!("{id}{ANSWER_SUFFIX}"), text)
    }

    pub(super) fn remove(&self, user: &Folder) {
        remove(user, &self.name, &self.folder);
    }
}

impl Peer {
    pub(super) fn remove(&self, user: &Folder) {
        if let Ok(folder) = user.child(&self.name) {
            remove(user, &self.name, &folder);
        }
    }
}

fn peers(user: &Folder, own: &str) -> io::Result<Vec<Peer>> {
    let names = user.names()?.into_iter().filter(|name| name != own && is_unique_name(name));
    names.map(|name| Ok(Peer { state: read_state(user, &name)?, name })).collect()
}

/// A process that nobody can show to be dead counts as live, unless it has been silent since before `silent_since`.
fn by_life(
    user: &Folder,
    peers: Vec<Peer>,
    lock_scope: Option<&str>,
    silent_since: Option<SystemTime>,
) -> io::Result<(Vec<Peer>, Vec<Peer>)> {
    let is_live = |peer: &Peer| {
        let folder = user.child(&peer.name)?;
        if is_locked(&folder)? {
            return Ok(true);
        }
        // A process takes its lock before it writes a state, so one that was read earlier shows that the lock was taken.
        if lock_scope.is_some() && peer.state.lock_scope.as_deref() == lock_scope {
            return Ok(false);
        }
        let heard = folder.info(STATE_FILE).map_or(folder.metadata()?.modified()?, |state| state.modified);
        Ok(Some(heard) >= silent_since)
    };
    let (mut live, mut dead) = (Vec::new(), Vec::new());
    for peer in peers {
        match is_live(&peer) {
            Ok(true) => live.push(peer),
            Ok(false) => dead.push(Peer { state: read_state(user, &peer.name)?, ..peer }),
            Err(error) if is_out_of_reach(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok((live, dead))
}

/// It is empty while the mailbox is being made. The file is written in place, so only two equal readings can be trusted.
fn read_state(user: &Folder, mailbox: &str) -> io::Result<State> {
    let file = match user.open_file(Path::new(mailbox).join(STATE_FILE)) {
        Err(error) if is_out_of_reach(&error) => return Ok(State::default()),
        file => file?,
    };
    let (file, mut last) = (file.get()?, None);
    for _ in 0..100 {
        let mut text = vec![0; file.metadata()?.len().min(MAX_STATE_BYTES) as usize];
        file.read_exact_at(&mut text, 0)?;
        if last.as_ref() == Some(&text) {
            return Ok(serde_json::from_slice(&text).unwrap_or_default());
        }
        last = Some(text);
    }
    Err(io::Error::other("another process's claims keep changing"))
}

fn is_locked(mailbox: &Folder) -> io::Result<bool> {
    match mailbox.open_file(LOCK_FILE) {
        Ok(lock) => Ok(matches!(lock.get()?.try_lock_shared(), Err(TryLockError::WouldBlock))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

/// NFS with `nolock`, and FUSE without locks of its own, grant a lock on each node and each mount apart.
fn lock_scope(folder: &Folder, boot_id: &str) -> Option<String> {
    let machine = if boot_id.is_empty() { host::name() } else { boot_id.to_owned() };
    Some(format!("{machine} {}", folder.metadata().ok()?.dev()))
}

fn remove(user: &Folder, name: &str, mailbox: &Folder) {
    let is_own = |name: &String| {
        [LOCK_FILE, STATE_FILE].contains(&name.as_str())
            || [COMMAND_SUFFIX, ANSWER_SUFFIX].iter().any(|suffix| name.ends_with(suffix))
            || AtomicFile::is_partial(name)
    };
    for name in mailbox.names().unwrap_or_default().into_iter().filter(is_own) {
        let _ = mailbox.remove_file(&name);
    }
    let _ = user.remove_child(name);
}

/// Puts a file into a mailbox, whole. The folder keeps others out, so the file is left readable for its owner's sake: root
/// may be the one who writes it.
pub fn post(mailbox: &Arc<Folder>, name: &str, text: &str) -> io::Result<()> {
    let mut file = AtomicFile::create_in(mailbox, name)?;
    let _ = file.file()?.set_permissions(PermissionsExt::from_mode(0o644));
    file.append(text.as_bytes())?;
    file.publish()?;
    Ok(())
}

/// The folders of mailboxes in an output directory that this user can enter.
pub(super) fn user_folders(directory: &Folder, names: &[String]) -> Vec<Folder> {
    let open = |name: &String| directory.child(name).ok().filter(|user| user.first_names(0).is_ok());
    names.iter().filter(|name| name.starts_with(USER_PREFIX)).filter_map(open).collect()
}

/// The mailboxes of the running processes in an output directory that this user can reach.
pub fn listening(directory: &Path) -> io::Result<Vec<Arc<Folder>>> {
    Ok(live_peers(directory)?.into_iter().map(|(mailbox, _)| Arc::new(mailbox)).collect())
}

/// The names of the folders that those processes are writing to.
pub fn claimed_folders(directory: &Path) -> io::Result<Vec<String>> {
    Ok(live_peers(directory)?.into_iter().flat_map(|(_, state)| state.claims).map(|claim| claim.name).collect())
}

fn live_peers(directory: &Path) -> io::Result<Vec<(Folder, State)>> {
    let directory = Folder::open_output(directory, false)?;
    let mut live = Vec::new();
    for user in user_folders(&directory, &directory.names()?) {
        let (scope, silent_since) = (lock_scope(&user, &host::boot_id()), SystemTime::now() - COMMAND_PATIENCE);
        let (peers, _) = by_life(&user, peers(&user, "")?, scope.as_deref(), Some(silent_since))?;
        live.extend(peers.into_iter().filter_map(|peer| Some((user.child(&peer.name).ok()?, peer.state))));
    }
    Ok(live)
}
