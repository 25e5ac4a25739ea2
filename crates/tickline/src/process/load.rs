//! What happens as Tickline's code is loaded and unloaded. With no setting given, it only notes the process's cores.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::state::{IS_UNLOADING, PROGRAM_AT_LOAD, Process, read_environment};
use crate::control::environment::{Environment, PROGRAM_VARIABLE};
use crate::sys::reentrancy::muted;
use crate::sys::thread::catch_panic;
use crate::sys::{host, scheduling};

/// This is the `tickline` command, which has its server's variables and must not take them for its own. It is set before
/// there is a second thread.
pub(super) static IS_COMMAND: AtomicBool = AtomicBool::new(false);

#[cfg(not(any(feature = "disabled", test)))]
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static AT_LOAD: extern "C" fn() = at_load;

/// The C library runs these from the last that was linked, so this comes before the destructors of a plugin that links
/// Tickline. macOS never unloads a library that has thread-locals.
#[cfg(all(target_os = "linux", not(feature = "disabled")))]
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = at_unload;

#[cfg_attr(any(feature = "disabled", test), expect(dead_code))]
extern "C" fn at_load() {
    scheduling::remember_at_load();
    let prepare = || {
        if IS_COMMAND.load(Relaxed) || !Environment::has_settings() {
            return;
        }
        let program = PROGRAM_AT_LOAD.get_or_init(|| Box::new(read_environment().program));
        if let Some(value) = program.variable() {
            host::set_variable_if_alone(PROGRAM_VARIABLE, value.as_ref());
        }
        Process::listen_if_in_standby();
    };
    let _ = catch_panic(|| muted(prepare));
}

/// A first use from here on is too late to keep the library loaded.
#[cfg_attr(any(feature = "disabled", not(target_os = "linux")), expect(dead_code))]
extern "C" fn at_unload() {
    IS_UNLOADING.store(true, Relaxed);
}
