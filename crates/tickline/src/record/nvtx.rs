//! Hands spans to an NVTX tool, by the handshake of NVTX 3: the tool's library fills a table of functions that it is shown.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::entry::Kind;
use super::site::Site;
use crate::sys::library::Library;
use crate::sys::log::log;
use crate::sys::reentrancy::muted;

const VARIABLE: &str = "NVTX_INJECTION64_PATH";

/// From `nvtxTypes.h`. The modules are numbered from 1, and none has more than 15 functions.
const MODULES: usize = 7;
const SLOTS: usize = 16;
const CORE: usize = 1;
const RANGE_PUSH: usize = 9;
const RANGE_POP: usize = 11;
/// The most ranges that a thread has open.
const MAX_DEPTH: usize = 1024;

static FUNCTIONS: [[AtomicPtr<c_void>; SLOTS]; MODULES] =
    [const { [const { AtomicPtr::new(std::ptr::null_mut()) }; SLOTS] }; MODULES];

/// Both order nothing: a gate's Acquire comes first, and a range more or less at a change does no harm.
static IS_WANTED: AtomicBool = AtomicBool::new(false);
/// It stays set, so that the ranges which are open at a change still end.
static WAS_WANTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The ids of the spans that have a range, each with whether it has ended. One that ends before a range inside it waits
    /// for that, since ranges nest.
    static OPEN: RefCell<Vec<(u64, bool)>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn follow(is_wanted: bool) {
    IS_WANTED.store(is_wanted, Relaxed);
    WAS_WANTED.fetch_or(is_wanted, Relaxed);
}

#[inline]
pub(crate) fn is_in_use() -> bool {
    WAS_WANTED.load(Relaxed)
}

/// Futures do not nest on their thread, and are left out.
#[cold]
pub(crate) fn began(span: u64, kind: Kind, site: u32, name: Option<&str>) {
    if span == 0 || !matches!(kind, Kind::Begin | Kind::Step) || !IS_WANTED.load(Relaxed) {
        return;
    }
    muted(|| {
        let name = Site::numbered(site).and_then(Site::fixed_name).or(name);
        let (Some(push), Some(name)) = (function(RANGE_PUSH), name) else { return };
        let add = |open: &RefCell<Vec<(u64, bool)>>| match open.try_borrow_mut() {
            Ok(mut open) if open.len() < MAX_DEPTH => {
                open.push((span, false));
                true
            }
            _ => false,
        };
        if OPEN.try_with(add) == Ok(true) {
            // SAFETY: that slot holds `nvtxRangePushA`.
            let push = unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(*const c_char) -> c_int>(push) };
            push(format!("{name}\0").as_ptr().cast());
        }
    });
}

#[cold]
pub(crate) fn ended(span: u64) {
    let take_ended = |open: &RefCell<Vec<(u64, bool)>>| {
        let mut open = open.try_borrow_mut().ok()?;
        open.iter_mut().rfind(|(id, _)| *id == span)?.1 = true;
        Some(std::iter::from_fn(|| open.pop_if(|&mut (_, has_ended)| has_ended)).count())
    };
    for _ in 0..OPEN.try_with(take_ended).ok().flatten().unwrap_or(0) {
        if let Some(pop) = function(RANGE_POP) {
            // SAFETY: that slot holds `nvtxRangePop`.
            unsafe { std::mem::transmute::<*mut c_void, extern "C" fn() -> c_int>(pop)() };
        }
    }
}

/// `None` without a tool, and on other threads while the first is attaching to it.
fn function(slot: usize) -> Option<*mut c_void> {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    static IS_ATTACHED: AtomicBool = AtomicBool::new(false);
    if !HAS_TRIED.load(Relaxed) && !HAS_TRIED.swap(true, Relaxed) {
        match attach() {
            // Release pairs with the Acquire below: the tool has filled the table.
            Ok(()) => IS_ATTACHED.store(true, Release),
            Err(cause) => log(format_args!("no spans go to NVTX: {cause}")),
        }
    }
    IS_ATTACHED.load(Acquire).then(|| FUNCTIONS[CORE][slot].load(Relaxed)).filter(|function| !function.is_null())
}

fn attach() -> Result<(), String> {
    type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    let path = std::env::var_os(VARIABLE).ok_or_else(|| format!("no tool has set {VARIABLE}"))?;
    // SAFETY: the variable names a library with this entry point, as NVTX defines it.
    let status = unsafe { Library::open(&path)?.function::<Initialize>(c"InitializeInjectionNvtx2")?(export_table) };
    if status == 0 { Err("the tool refused".into()) } else { Ok(()) }
}

extern "C" fn export_table(id: u32) -> *const c_void {
    type Table = *const &'static AtomicPtr<c_void>;
    #[repr(C)]
    struct Callbacks(usize, extern "C" fn(u32, Option<&Cell<Table>>, Option<&Cell<u32>>) -> c_int);
    #[repr(C)]
    struct VersionInfo(usize, u32, u32, extern "C" fn(u32));

    extern "C" fn module_table(module: u32, table: Option<&Cell<Table>>, size: Option<&Cell<u32>>) -> c_int {
        let Some(functions) = FUNCTIONS.get(module as usize).filter(|_| module != 0) else { return 0 };
        if let Some(table) = table {
            table.set(Box::leak(Box::new(functions.each_ref())).as_ptr());
        }
        if let Some(size) = size {
            size.set(SLOTS as u32);
        }
        1
    }
    extern "C" fn take_version(_: u32) {}

    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module_table);
    static VERSION_INFO: VersionInfo = VersionInfo(size_of::<VersionInfo>(), 3, 0, take_version);
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION_INFO).cast(),
        _ => std::ptr::null(),
    }
}
