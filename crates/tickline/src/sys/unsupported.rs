//! What the span path needs in order to compile on a system that Tickline does not run on. No gate opens there, so none of
//! it is ever called.

pub(crate) mod rate_limit;
pub(crate) mod reentrancy;
#[path = "no_stacks.rs"]
pub(crate) mod stacks;

pub(crate) mod clock {
    pub(crate) fn ticks() -> u64 {
        0
    }

    pub(crate) fn thread_cpu_ns() -> u64 {
        0
    }
}

pub(crate) mod library {
    pub(crate) struct Library;

    impl Library {
        pub(crate) fn open(_: &std::ffi::OsStr) -> Result<Self, String> {
            Err(String::new())
        }

        pub(crate) unsafe fn function<F>(&self, _: &std::ffi::CStr) -> Result<F, String> {
            Err(String::new())
        }
    }
}

pub(crate) mod log {
    pub(crate) fn log(_: impl std::fmt::Display) {}
}

pub(crate) mod memory {
    pub(crate) struct Mapping;

    impl Mapping {
        pub(crate) fn new(_: usize) -> std::io::Result<Self> {
            Err(std::io::ErrorKind::Unsupported.into())
        }

        pub(crate) fn start(&self) -> *mut u8 {
            std::ptr::null_mut()
        }

        pub(crate) unsafe fn release(&self, _: std::ops::Range<usize>) {}
    }

    pub(crate) fn shared_counter() -> Option<&'static std::sync::atomic::AtomicU64> {
        None
    }
}

pub(crate) mod thread {
    pub(crate) const NAME_BYTES: usize = 0;

    pub(crate) fn id() -> u32 {
        0
    }

    pub(crate) fn name(buffer: &mut [u8; NAME_BYTES]) -> &[u8] {
        buffer
    }

    pub(crate) fn counts() -> [u64; 4] {
        [0; 4]
    }

    pub(crate) struct ExitHook;

    impl ExitHook {
        pub(crate) fn new(_: extern "C" fn(*mut std::ffi::c_void)) -> std::io::Result<Self> {
            Ok(Self)
        }

        pub(crate) fn ask(&self) {}
    }
}
