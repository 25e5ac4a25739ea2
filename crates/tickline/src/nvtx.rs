//! Hands spans to an NVTX tool, by the handshake of NVTX 3: the tool's library fills a table of functions that it is shown.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use libloading::Library;

use crate::entry::kind;
use crate::local::{local, muted};
use crate::os;
use crate::site::Site;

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

#[inline(always)]
pub(crate) fn is_in_use() -> bool {
    WAS_WANTED.load(Relaxed)
}

/// Futures and the spans of asyncio tasks do not nest on their thread, and are left out.
#[cold]
pub(crate) fn began(span: u64, kind: u8, site: u32, name: Option<&str>) {
    if span == 0 || !matches!(kind, kind::BEGIN | kind::STEP) || local().strand() != 0 || !IS_WANTED.load(Relaxed) {
        return;
    }
    let push = || {
        let push = function(RANGE_PUSH)?;
        let name = format!("{}\0", Site::numbered(site)?.fixed_name().or(name)?);
        OPEN.try_with(|open| {
            open.try_borrow_mut().ok().filter(|open| open.len() < MAX_DEPTH).map(|mut open| open.push((span, false)))
        })
        .ok()??;
        // SAFETY: that slot holds `nvtxRangePushA`, and the name ends in NUL.
        Some(unsafe {
            std::mem::transmute::<*mut c_void, extern "C" fn(*const c_char) -> c_int>(push)(name.as_ptr().cast())
        })
    };
    muted(push);
}

#[cold]
pub(crate) fn ended(span: u64) {
    let take_ended = |open: &RefCell<Vec<(u64, bool)>>| {
        let mut open = open.try_borrow_mut().ok()?;
        open.iter_mut().rfind(|(id, _)| *id == span)?.1 = true;
        Some(std::iter::from_fn(|| open.pop_if(|&mut (_, has_ended)| has_ended)).count())
    };
    for _ in 0..OPEN.try_with(take_ended).ok().flatten().unwrap_or(0) {
        // SAFETY: that slot holds `nvtxRangePop`.
        function(RANGE_POP).map(|pop| unsafe { std::mem::transmute::<*mut c_void, extern "C" fn() -> c_int>(pop)() });
    }
}

/// `None` without a tool, and on other threads while the first is attaching to it.
fn function(slot: usize) -> Option<*mut c_void> {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    static IS_ATTACHED: AtomicBool = AtomicBool::new(false);
    if !HAS_TRIED.load(Relaxed) && !HAS_TRIED.swap(true, Relaxed) {
        // Release pairs with the Acquire below: the tool has filled the table.
        IS_ATTACHED
            .store(attach().map_err(|cause| os::log(format_args!("no spans go to NVTX: {cause}"))).is_ok(), Release);
    }
    IS_ATTACHED.load(Acquire).then(|| FUNCTIONS[CORE][slot].load(Relaxed)).filter(|function| !function.is_null())
}

fn attach() -> Result<(), Box<dyn std::error::Error>> {
    type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    let path = std::env::var_os(VARIABLE).ok_or_else(|| format!("no tool has set {VARIABLE}"))?;
    // SAFETY: the variable names a library with this entry point, as NVTX defines it, and the library is never closed.
    let status = unsafe {
        Box::leak(Box::new(Library::new(path)?)).get::<Initialize>("InitializeInjectionNvtx2")?(export_table)
    };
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
        table.inspect(|table| table.set(Box::leak(Box::new(functions.each_ref())).as_ptr()));
        size.inspect(|size| size.set(SLOTS as u32));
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
