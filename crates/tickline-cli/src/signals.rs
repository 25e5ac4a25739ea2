//! Stands between a program and whoever signals it, so that it gets each signal as it would have without `tickline run`.
//!
//! A signal that is sent to this process alone has to be passed on. One that is sent to the whole group, or to every process of
//! a service, has reached the program already, and many servers take a second one as an order to stop at once. Nothing in a
//! signal says which it is. So an idle process waits in the same group, and a signal that it got too is not passed on.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::mem::zeroed;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGPIPE, sigset_t};
use rustix::process::{self, Pid, WaitOptions};

/// A service manager signals the main process first, and the others one by one.
const GROUP_DELAY: Duration = Duration::from_millis(20);

/// Job control has to stop and continue this process itself, and a fault is its own.
const NOT_PASSED_ON: [c_int; 9] = [
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGCONT,
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSYS,
];
const INTERRUPTING: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// Rust's runtime ignores this signal before `main`. It is set before there is a second thread.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// It must be called before `main`.
pub(crate) fn remember_dispositions() {
    WAS_SIGPIPE_IGNORED.store(is_ignored(SIGPIPE), Relaxed);
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and the call only writes it.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null_mut(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// The signals that this process holds back, to take them when it chooses.
pub(crate) struct Signals {
    held: sigset_t,
    mask_before: sigset_t,
    was_sigchld_ignored: bool,
}

impl Signals {
    /// The process must have no other thread.
    pub(crate) fn hold() -> Self {
        let was_sigchld_ignored = is_ignored(SIGCHLD);
        // Otherwise the program's exit status would be thrown away.
        set_ignored(SIGCHLD, false);
        // SAFETY: all zeros are a valid set, and each pointer is valid for its call.
        unsafe {
            let (mut held, mut mask_before) = (zeroed(), zeroed());
            libc::sigfillset(&mut held);
            for signal in NOT_PASSED_ON {
                libc::sigdelset(&mut held, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut mask_before);
            Self { held, mask_before, was_sigchld_ignored }
        }
    }

    /// Runs a program to its end. Only an error in starting it is returned as the inner one.
    pub(crate) fn run(&self, mut command: Command) -> io::Result<io::Result<ExitStatus>> {
        let mut witness = Witness::start(self)?;
        let (mask, was_sigchld_ignored) = (self.mask_before, self.was_sigchld_ignored);
        let restore = move || {
            set_ignored(SIGPIPE, WAS_SIGPIPE_IGNORED.load(Relaxed));
            set_ignored(SIGCHLD, was_sigchld_ignored);
            // SIGKILL cannot be passed on in any other way.
            #[cfg(target_os = "linux")]
            process::set_parent_process_death_signal(Some(process::Signal::KILL))?;
            // SAFETY: the set is valid.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut()) };
            Ok(())
        };
        // SAFETY: `restore` makes only calls that are safe between `fork` and `exec`.
        let program = match unsafe { command.pre_exec(restore) }.spawn() {
            Ok(child) => Pid::from_child(&child),
            Err(error) => return Ok(Err(error)),
        };
        loop {
            let signal = self.wait();
            if signal == SIGCHLD {
                // As a container's first process, it inherits every orphan too.
                while let Ok(Some((ended, status))) = process::wait(WaitOptions::NOHANG) {
                    if ended == program {
                        return Ok(Ok(ExitStatus::from_raw(status.as_raw())));
                    }
                }
            } else if !witness.got(signal) || process::getpgid(Some(program)).ok() != Some(process::getpgrp()) {
                // SAFETY: the call takes only numbers. The program is not reaped yet, so its pid is still its own.
                unsafe { libc::kill(program.as_raw_pid(), signal) };
            }
        }
    }

    fn wait(&self) -> c_int {
        let mut signal = 0;
        // SAFETY: both pointers are valid.
        unsafe { libc::sigwait(&self.held, &mut signal) };
        signal
    }

    /// Takes a signal if it is pending.
    fn take(signal: c_int) -> bool {
        // SAFETY: all zeros are a valid set, and each pointer is valid for its call. It waits only for what has come.
        unsafe {
            let (mut pending, mut only, mut taken) = (zeroed(), zeroed(), 0);
            libc::sigpending(&mut pending);
            libc::sigemptyset(&mut only);
            libc::sigaddset(&mut only, signal);
            libc::sigismember(&pending, signal) == 1 && libc::sigwait(&only, &mut taken) == 0
        }
    }

    /// Forgets the signals that were meant for the program. What it returns says whether someone has asked this process to
    /// stop since then. Any thread may call that.
    pub(crate) fn interruptions(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let signals: Vec<c_int> = INTERRUPTING.into_iter().filter(|&signal| !is_ignored(signal)).collect();
        let has_come = move || signals.iter().filter(|&&signal| Self::take(signal)).count() > 0;
        has_come();
        let is_interrupted = std::sync::Mutex::new(false);
        move || {
            let mut is_interrupted = is_interrupted.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            *is_interrupted |= has_come();
            *is_interrupted
        }
    }
}

/// The idle process. It ends when its socket is closed.
struct Witness(UnixStream);

impl Witness {
    /// It inherits the signals being held.
    fn start(_: &Signals) -> io::Result<Self> {
        let (ours, mut theirs) = UnixStream::pair()?;
        // SAFETY: the process has one thread, so the child may do anything. It never returns from here.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(ours);
                // `pkill tickline` must not look like a signal to the group.
                #[cfg(target_os = "linux")]
                let _ = rustix::thread::set_name(c"signal-witness");
                let mut asked = [0];
                while theirs.read_exact(&mut asked).is_ok()
                    && theirs.write_all(&[Signals::take(asked[0].into()).into()]).is_ok()
                {}
                // SAFETY: it ends the child at once, which has nothing of its own to clean up.
                unsafe { libc::_exit(0) }
            }
            _ => Ok(Self(ours)),
        }
    }

    /// Whether it has had this signal too.
    fn got(&mut self, signal: c_int) -> bool {
        let deadline = Instant::now() + GROUP_DELAY;
        let mut answer = [0];
        while self.0.write_all(&[signal as u8]).is_ok() && self.0.read_exact(&mut answer).is_ok() {
            if answer == [1] || Instant::now() >= deadline {
                return answer == [1];
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        false
    }
}
