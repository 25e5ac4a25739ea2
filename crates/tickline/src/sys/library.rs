//! Shared libraries: those of others, and the one that holds this code.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A library that stays loaded.
pub(crate) struct Library(*mut c_void);

impl Library {
    pub(crate) fn open(name: &OsStr) -> Result<Self, String> {
        let name = CString::new(name.as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the name ends in NUL. The library is one that the user's settings ask for.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        if handle.is_null() { Err(take_error()) } else { Ok(Self(handle)) }
    }

    /// `None` unless the program has loaded it.
    pub(crate) fn if_loaded(name: &CStr) -> Option<Self> {
        // SAFETY: the name ends in NUL, and nothing is loaded.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if handle.is_null() {
            take_error();
            return None;
        }
        Some(Self(handle))
    }

    /// # Safety
    ///
    /// `F` must be a pointer to a function with the symbol's signature.
    pub(crate) unsafe fn function<F>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the handle is open and the name ends in NUL. The caller vouches for the type.
        unsafe {
            let address = libc::dlsym(self.0, name.as_ptr());
            if address.is_null() { Err(take_error()) } else { Ok(std::mem::transmute_copy(&address)) }
        }
    }
}

/// Makes `dlclose` leave this code in memory, since threads and hooks are about to depend on it.
///
/// It is done once, and so is best done before any `fork`. The loader ends a child that calls it if another thread of the parent
/// was inside it at that moment.
pub fn stay_loaded() {
    // Threads that race here both do it, so it orders nothing.
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.load(Relaxed) {
        return;
    }
    if let Some(own) = file_of(stay_loaded as *const c_void).filter(|own| !is_program(own)) {
        // SAFETY: the name that `dladdr` gives ends in NUL. Nothing is loaded.
        if unsafe { libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) }.is_null() {
            take_error();
        }
    }
    IS_DONE.store(true, Relaxed);
}

fn file_of(code: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: all zeros are a valid `Dl_info`, and the address is only looked up.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(code, &mut found) != 0 && !found.dli_fname.is_null()).then_some(found)
    }
}

#[cfg(target_os = "linux")]
fn is_program(file: &libc::Dl_info) -> bool {
    // SAFETY: the call has no condition.
    let entry = unsafe { libc::getauxval(libc::AT_ENTRY) };
    file_of(entry as *const c_void).is_some_and(|program| program.dli_fbase == file.dli_fbase)
}

#[cfg(not(target_os = "linux"))]
fn is_program(_: &libc::Dl_info) -> bool {
    false
}

/// The host must not find an error of ours when it next asks for its own.
fn take_error() -> String {
    // SAFETY: the result is null, or text that lasts until this thread's next such call.
    unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned()) }
        .unwrap_or_default()
}
