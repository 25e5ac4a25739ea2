//! An output directory as one process uses it: its claims, and its turns at the totals that all processes share.
//!
//! No file lock is relied on here, since on many shared volumes a lock holds for one node only. A process writes what it wants
//! into its own mailbox and then reads the others'. Of two that do so at once, one at least sees the other, and backs off.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tickline_files::{AtomicFile, Folder};
use tickline_format::Incident;

use super::budget::{self, Claim, DiskRequest, Grant, Totals};
use super::eviction::Eviction;
use super::incident_admission::is_worth_saving;
use super::mailbox::{HEARTBEAT, Mailbox, Peer, State, USER_PREFIX, user_folders};
use super::scan::Stored;
use crate::control::settings::Settings;
use crate::sys::log::log;
use crate::sys::{host, thread};

const TOTALS_FILE: &str = "totals";
/// A directory with fewer entries takes a millisecond or two to scan.
const SMALL_DIRECTORY: usize = 128;
/// Files also come and go by hand. The totals are renewed this often, or so that it takes a 500th of a core at most.
const SCAN_PERIOD_MS: u64 = 2000;
const SCAN_PAUSE_FACTOR: u64 = 500;
/// How long to wait for another process's turn, and after how long that one counts as stopped.
const TURN_PATIENCE: Duration = Duration::from_secs(3);
const MAX_TURN: Duration = Duration::from_secs(30);

/// Keeps a claim alive.
pub(crate) type Lease = Arc<()>;

pub(crate) struct OutputDir {
    pub(crate) folder: Folder,
    /// It holds the mailboxes and the totals of this process's user.
    user: Arc<Folder>,
    pub(crate) mailbox: Mailbox,
    own: Mutex<Own>,
    /// Held by the thread that has, or is getting, this process's turn.
    turn: Mutex<()>,
}

struct Own {
    state: State,
    /// Those of `state.claims`.
    leases: Vec<Weak<()>>,
    published: Instant,
    is_sweeping: bool,
    has_said_traces_go: bool,
}

/// The right to change the totals and to delete.
struct Turn<'a> {
    dir: &'a OutputDir,
    _threads: MutexGuard<'a, ()>,
    /// The processes that had died, and this one's claims that had ended, when it began.
    dead: Vec<Peer>,
    ended: Vec<Claim>,
}

impl OutputDir {
    pub(crate) fn open(path: &Path) -> io::Result<Arc<Self>> {
        let folder = Folder::open_output(path, true)?;
        let user = Arc::new(folder.make_child(&format!("{USER_PREFIX}{}", host::user()))?);
        let mailbox = Mailbox::make(&user)?;
        let own = Own {
            state: State::default(),
            leases: Vec::new(),
            published: Instant::now(),
            is_sweeping: false,
            has_said_traces_go: false,
        };
        Ok(Arc::new(Self { folder, user, mailbox, own: Mutex::new(own), turn: Mutex::new(()) }))
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.mailbox.is_in_place()
    }

    /// Renews old totals before a capture begins, unless the directory is large: its first records must not wait for that.
    /// Of many processes that start at once, one does it for all.
    pub(super) fn scan_if_small(&self, name: &str, request: DiskRequest, settings: &Settings) {
        let is_small = self.folder.first_names(SMALL_DIRECTORY).is_ok_and(|names| names.len() < SMALL_DIRECTORY);
        let deadline = Instant::now() + TURN_PATIENCE;
        while is_small && self.totals().is_ok_and(|totals| are_old(&totals)) && Instant::now() < deadline {
            let looked_at = Instant::now();
            match self.take_turn(Duration::from_millis(20)) {
                Ok(turn) => return drop(self.sweep_in(turn, name, request, None, settings)),
                Err(error) if error.kind() == ErrorKind::ResourceBusy => pause_after(looked_at),
                Err(_) => return,
            }
        }
    }

    /// Claims what is free for the folder `name`, in place of an earlier claim for it, for as long as `lease` lives.
    pub(crate) fn claim(
        &self,
        name: &str,
        request: DiskRequest,
        lease: &Lease,
        settings: &Settings,
    ) -> io::Result<Grant> {
        let mut grant = self.offer(name, request, settings)?;
        if self.set_claim(name, request, grant.bytes, lease)? {
            let again = self.offer(name, request, settings)?;
            if again.free < grant.bytes {
                grant = Grant { bytes: again.bytes.min(grant.bytes), ..again };
                self.set_claim(name, request, grant.bytes, lease)?;
            }
        }
        Ok(grant)
    }

    /// As `claim`, but if that falls short, it first deletes what may go. That takes a scan of the whole directory.
    /// It also waits a little for traces that are being written, since those claim more than they come to need.
    pub(crate) fn claim_making_room(
        &self,
        name: &str,
        request: DiskRequest,
        lease: &Lease,
        settings: &Settings,
    ) -> io::Result<Grant> {
        let (deadline, mut tries) = (Instant::now() + request.patience(), 0);
        let mut grant = self.claim(name, request, lease, settings)?;
        while grant.is_short() {
            let looked_at = Instant::now();
            let after = self.sweep(name, request, None, settings)?;
            grant = self.claim(name, request, lease, settings)?;
            tries += 1;
            if grant.is_held_up && looked_at < deadline {
                // Two that wait must not hold each other up.
                self.set_claim(name, request, 0, lease)?;
                pause_after(looked_at);
            } else if tries >= 3 || after.is_none_or(|after| grant.bytes >= after.bytes) {
                // Otherwise another process has taken the room that was made.
                break;
            }
        }
        Ok(grant)
    }

    fn offer(&self, name: &str, request: DiskRequest, settings: &Settings) -> io::Result<Grant> {
        // A claim joins the totals before it is withdrawn, so in this order it cannot be missed.
        let mut claims = self.own.lock().state.claims.clone();
        claims.extend(self.mailbox.peers(&self.user)?.into_iter().flat_map(|peer| peer.state.claims));
        claims.retain(|claim| claim.name != name);
        Ok(budget::grant(&self.totals()?, &claims, request, settings))
    }

    /// Returns whether the claim has grown.
    fn set_claim(&self, name: &str, request: DiskRequest, bytes: u64, lease: &Lease) -> io::Result<bool> {
        let bytes = bytes.max(request.held());
        let claim = Claim {
            name: name.to_owned(),
            bytes,
            trace_bytes: if let DiskRequest::Trace { held, .. } = request { bytes - held } else { 0 },
            is_recording: matches!(request, DiskRequest::Recording { .. }),
        };
        let mut own = self.own.lock();
        let place = own.state.claims.iter().position(|earlier| earlier.name == name);
        let earlier = place.map(|place| {
            own.leases.remove(place);
            own.state.claims.remove(place)
        });
        own.state.claims.push(claim.clone());
        own.leases.push(Arc::downgrade(lease));
        self.publish(&mut own)?;
        Ok(earlier.is_none_or(|earlier| earlier.bytes < claim.bytes))
    }

    fn publish(&self, own: &mut Own) -> io::Result<()> {
        own.published = Instant::now();
        self.mailbox.publish(&own.state)
    }

    fn totals(&self) -> io::Result<Totals> {
        match self.user.read(TOTALS_FILE) {
            Ok(text) => Ok(serde_json::from_str(&text).unwrap_or_default()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Totals::default()),
            Err(error) => Err(error),
        }
    }

    /// Scans the directory, and deletes what may go for the sake of a request. Returns what that could get now, or `None`
    /// if it is for an incident that is not worth saving.
    pub(super) fn sweep(
        &self,
        name: &str,
        request: DiskRequest,
        incident: Option<&Incident>,
        settings: &Settings,
    ) -> io::Result<Option<Grant>> {
        self.sweep_in(self.take_turn(TURN_PATIENCE)?, name, request, incident, settings)
    }

    fn sweep_in(
        &self,
        turn: Turn<'_>,
        name: &str,
        request: DiskRequest,
        incident: Option<&Incident>,
        settings: &Settings,
    ) -> io::Result<Option<Grant>> {
        let (began, names, owner) = (Instant::now(), self.folder.names()?, self.mailbox.owner);
        let scan = |name: &String| Stored::scan(&self.folder, name, owner).transpose();
        let mut stored: Vec<Stored> = names.iter().filter_map(scan).collect::<io::Result<_>>()?;

        // Only now, so that the folders which were made meanwhile are among them.
        let mut claims = turn.lasting_claims()?;
        let mut other_users = Vec::new();
        for user in user_folders(&self.folder, &names).iter().filter(|user| user.path() != self.user.path()) {
            let (live, _) = self.mailbox.by_life(user, self.mailbox.peers(user)?)?;
            other_users.extend(live.into_iter().flat_map(|peer| peer.state.claims));
        }
        stored.retain(|it| !claims.iter().chain(&other_users).any(|claim| claim.name == it.name));
        stored.sort_by_key(|stored| stored.written);
        let own = claims.extract_if(.., |claim| claim.name == name).last();
        // A capture may have ended while its sweep waited.
        let is_outdated =
            matches!(request, DiskRequest::Recording { held: 1.., .. }) && own.is_none_or(|it| !it.is_recording);

        let is_wanted = !is_outdated && incident.is_none_or(|incident| is_worth_saving(incident, &stored, settings));
        let other_users_claims =
            other_users.iter().map(|claim| claim.bytes).fold(0, u64::saturating_add).min(settings.max_disk);
        let mut eviction =
            Eviction { directory: &self.folder, owner, stored, other_users_claims, claims: &claims, settings };
        let traces_before = eviction.totals().traces;
        if is_wanted {
            eviction.make_room(request);
        }
        let totals = Totals { scanned: Some((unix_ms(), began.elapsed().as_millis() as u64)), ..eviction.totals() };
        turn.finish(&totals)?;
        if totals.traces < traces_before && !std::mem::replace(&mut self.own.lock().has_said_traces_go, true) {
            log(format_args!(
                "deleting older traces in {} to keep to the disk budget; `tickline export` makes them again",
                self.folder.path().display()
            ));
        }
        Ok(is_wanted.then(|| budget::grant(&totals, &claims, request, settings)))
    }

    /// Starts a sweep on a thread of its own if the totals are old, or if `is_short` and they show something to delete.
    pub(super) fn sweep_if_due(
        self: &Arc<Self>,
        name: &str,
        request: DiskRequest,
        is_short: bool,
        settings: &Settings,
    ) {
        let Ok(totals) = self.totals() else { return };
        let could_help = is_short && (totals.traces + totals.rolled > 0 || (settings.reclaim && totals.captures > 0));
        let is_due = could_help || are_old(&totals);
        if !is_due || std::mem::replace(&mut self.own.lock().is_sweeping, true) {
            return;
        }
        let (dir, name, settings) = (Arc::clone(self), name.to_owned(), settings.clone());
        let sweep = move || {
            let _ = dir.sweep(&name, request, None, &settings);
            dir.own.lock().is_sweeping = false;
        };
        if thread::spawn(c"tickline-disk", sweep).is_err() {
            self.own.lock().is_sweeping = false;
        }
    }

    /// Adds the claims that have ended, and those of dead processes, to the totals. It looks at their folders only.
    pub(crate) fn settle_claims(&self, patience: Duration) -> io::Result<()> {
        if !self.has_ended_claims() && self.peers_by_life(|_| true)?.1.is_empty() {
            return Ok(());
        }
        let turn = self.take_turn(patience)?;
        let mut totals = self.totals()?;
        for claim in turn.dead.iter().flat_map(|peer| &peer.state.claims).chain(&turn.ended) {
            if let Some(stored) = Stored::scan(&self.folder, &claim.name, self.mailbox.owner)? {
                totals.add(&stored.totals);
            }
        }
        turn.finish(&totals)
    }

    /// Of the peers whose state is of interest, those that live and those that have died.
    fn peers_by_life(&self, is_of_interest: impl Fn(&State) -> bool) -> io::Result<(Vec<Peer>, Vec<Peer>)> {
        let mut peers = self.mailbox.peers(&self.user)?;
        peers.retain(|peer| is_of_interest(&peer.state));
        self.mailbox.by_life(&self.user, peers)
    }

    fn has_ended_claims(&self) -> bool {
        self.own.lock().leases.iter().any(|lease| lease.strong_count() == 0)
    }

    /// To be called every second or so.
    pub(crate) fn keep_up(&self) {
        if self.has_ended_claims() {
            let _ = self.settle_claims(Duration::ZERO);
        }
        let mut own = self.own.lock();
        if own.published.elapsed() >= HEARTBEAT {
            let _ = self.publish(&mut own);
        }
    }

    /// Removes the mailbox. If its claims cannot be settled now, it stays for another process to do that.
    pub(crate) fn close(&self) {
        let _ = self.settle_claims(Duration::from_millis(20));
        if self.own.lock().state.claims.is_empty() {
            self.mailbox.remove(&self.user);
        }
    }

    fn take_turn(&self, patience: Duration) -> io::Result<Turn<'_>> {
        let busy = || io::Error::new(ErrorKind::ResourceBusy, "another process is busy with the directory");
        let deadline = Instant::now() + patience;
        let threads = self.turn.try_lock_until(deadline).ok_or_else(busy)?;
        let mut turn = Turn { dir: self, _threads: threads, dead: Vec::new(), ended: Vec::new() };
        let (since, mut is_asking) = (SystemTime::now(), false);
        loop {
            let looked_at = Instant::now();
            let is_recent = |since: SystemTime| since.elapsed().unwrap_or_default() < MAX_TURN;
            let (asking, _) = self.peers_by_life(|state| state.turn_since.is_some_and(is_recent))?;
            let first_other = asking.iter().filter_map(|peer| peer.state.turn_since).min();
            if first_other.is_none() && is_asking {
                let (_, dead) = self.peers_by_life(|_| true)?;
                let own = self.own.lock();
                let ended = own.state.claims.iter().zip(&own.leases).filter(|(_, lease)| lease.strong_count() == 0);
                (turn.dead, turn.ended) = (dead, ended.map(|(claim, _)| claim.clone()).collect());
                return Ok(turn);
            }
            // The one that has waited longest keeps asking while the others stand back, so a crowd cannot block itself.
            let is_first = first_other.is_none_or(|other| since < other);
            if std::mem::replace(&mut is_asking, is_first) != is_first {
                self.set_turn(is_first.then_some(since))?;
            }
            if first_other.is_some() {
                if Instant::now() >= deadline {
                    return Err(busy());
                }
                pause_after(looked_at);
            }
        }
    }

    fn set_turn(&self, since: Option<SystemTime>) -> io::Result<()> {
        let mut own = self.own.lock();
        own.state.turn_since = since;
        self.publish(&mut own)
    }

    /// Tells the other processes that this one's capture will end at a limit in a settings file, or no longer will.
    pub(crate) fn set_limited_by(&self, file: Option<PathBuf>) {
        let mut own = self.own.lock();
        if own.state.limited_by != file {
            own.state.limited_by = file;
            let _ = self.publish(&mut own);
        }
    }

    pub(crate) fn is_another_limited_by(&self, file: &Path) -> bool {
        self.peers_by_life(|state| state.limited_by.as_deref() == Some(file)).is_ok_and(|(live, _)| !live.is_empty())
    }

    /// Leaves a small file for this user's other processes, later ones too.
    pub(crate) fn leave_note(&self, name: &str, text: &str) -> io::Result<()> {
        let mut file = AtomicFile::create_in(&self.user, name)?;
        file.append(text.as_bytes())?;
        file.publish()?;
        Ok(())
    }

    pub(crate) fn read_note(&self, name: &str) -> Option<String> {
        self.user.read(name).ok()
    }
}

impl Turn<'_> {
    /// All but those that `finish` withdraws.
    fn lasting_claims(&self) -> io::Result<Vec<Claim>> {
        let mut claims = self.dir.own.lock().state.claims.clone();
        claims.extend(self.dir.mailbox.peers(&self.dir.user)?.into_iter().flat_map(|peer| peer.state.claims));
        let is_withdrawn = |claim: &Claim| {
            self.ended.contains(claim) || self.dead.iter().any(|peer| peer.state.claims.contains(claim))
        };
        claims.retain(|claim| !is_withdrawn(claim));
        Ok(claims)
    }

    /// `totals` must count the folders of the dead processes and of the ended claims.
    fn finish(self, totals: &Totals) -> io::Result<()> {
        self.dir.leave_note(TOTALS_FILE, &serde_json::to_string(totals)?)?;
        for peer in &self.dead {
            peer.remove(&self.dir.user);
        }
        let own = &mut *self.dir.own.lock();
        for ended in &self.ended {
            if let Some(place) = own.state.claims.iter().position(|claim| claim == ended) {
                own.state.claims.remove(place);
                own.leases.remove(place);
            }
        }
        Ok(())
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.dir.set_turn(None);
    }
}

fn are_old(totals: &Totals) -> bool {
    let is_old = |(at, took): (u64, u64)| unix_ms().abs_diff(at) > SCAN_PERIOD_MS.max(took * SCAN_PAUSE_FACTOR);
    totals.scanned.is_none_or(is_old)
}

/// A look at the others takes longer in a crowd, which must then leave the cores to the one that has the turn.
fn pause_after(looked_at: Instant) {
    let most_us = (8 * looked_at.elapsed()).clamp(Duration::from_millis(1), Duration::from_millis(50)).as_micros();
    std::thread::sleep(Duration::from_micros(200 + host::random() % most_us as u64));
}

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// The output directory of the moment. It is opened when it is first needed, and again if it is deleted or the settings
/// name another.
#[derive(Default)]
pub(crate) struct CurrentDir(Option<Arc<OutputDir>>);

impl CurrentDir {
    pub(crate) fn get(&mut self, path: &Path) -> io::Result<Arc<OutputDir>> {
        if let Some(dir) = self.if_open(path).filter(|dir| dir.is_in_place()) {
            return Ok(Arc::clone(dir));
        }
        self.reopen(path)
    }

    /// Keeps the earlier one if this fails.
    pub(crate) fn reopen(&mut self, path: &Path) -> io::Result<Arc<OutputDir>> {
        let dir = OutputDir::open(path)?;
        if let Some(earlier) = self.0.replace(Arc::clone(&dir)) {
            earlier.close();
        }
        Ok(dir)
    }

    pub(crate) fn if_open(&self, path: &Path) -> Option<&Arc<OutputDir>> {
        self.0.as_ref().filter(|dir| dir.folder.path() == path)
    }

    pub(crate) fn take(&mut self) -> Option<Arc<OutputDir>> {
        self.0.take()
    }
}
