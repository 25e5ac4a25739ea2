//! The thread that starts the drain, does for it what needs the host's descriptors, and notices if it dies.

use std::io;
use std::time::Duration;

use crossbeam_channel::Sender;

use crate::sys::descriptors::{self, Job};
use crate::sys::log::log;
use crate::sys::{library, thread};

/// How often it looks whether the drain is still there. A system-call filter can end a thread without a word.
const PERIOD: Duration = Duration::from_secs(2);

/// `first` runs on the supervisor. `failed` does too, with the cause, if `drain` ends in any way but by returning.
pub(super) fn start(
    first: impl FnOnce() + Send + 'static,
    drain: impl FnOnce() + Send + 'static,
    failed: impl FnOnce(&str) + Send + 'static,
) -> io::Result<()> {
    library::stay_loaded();
    let (jobs, inbox) = crossbeam_channel::unbounded::<Job>();
    let jobs: &'static Sender<Job> = Box::leak(Box::new(jobs));
    let (tell, ending) = crossbeam_channel::bounded(1);
    let drain = move || {
        descriptors::leave_host_table(jobs);
        let _ = tell.send(thread::catch_panic(drain));
        // It only wakes the supervisor.
        let _ = jobs.send(Box::new(|| {}));
    };
    let run = |job: Job| {
        if let Err(cause) = thread::catch_panic(job) {
            log(format_args!("the program's code panicked on Tickline's thread: {cause}"));
        }
    };
    let supervise = move || {
        let mut running = match thread::spawn(c"tickline-drain", drain) {
            Ok(drain) => Some(drain),
            Err(error) => return failed(&format!("cannot start a thread ({error})")),
        };
        run(Box::new(first));
        let ending = loop {
            if let Ok(job) = inbox.recv_timeout(PERIOD) {
                run(job);
            }
            running = running.and_then(thread::Handle::try_join);
            match ending.try_recv() {
                Ok(ending) => break ending,
                Err(_) if running.is_none() => break Err("the system ended it".to_owned()),
                Err(_) => {}
            }
        };
        if let Err(cause) = ending {
            failed(&format!("the drain thread failed ({cause})"));
        }
        // Traces may still be being written.
        for job in inbox {
            run(job);
        }
    };
    thread::spawn(c"tickline", supervise).map(drop)
}
