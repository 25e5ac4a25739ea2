//! Tracks of the memory and utilisation of NVIDIA GPUs. A call to the driver can take seconds, so they have their own thread.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use tickline_format::fields::Value;

use crate::record::entry::Kind;
use crate::record::local::local;
use crate::record::site::OWN_COUNTERS;
use crate::sys::library::Library;
use crate::sys::log::log;
use crate::sys::reentrancy::set_muted;
use crate::sys::thread;

/// How often it looks at the settings while they have it off.
const IDLE_PERIOD: Duration = Duration::from_millis(250);
const MIB: f64 = 1024.0 * 1024.0;

/// `nvmlMemory_v2`: the structure's size, and its version in the top byte.
const MEMORY_VERSION: u32 = size_of::<Memory>() as u32 | 2 << 24;

type Handle = *mut c_void;

/// In bytes. Unlike in the first version, `used` is without what the driver reserves.
#[repr(C)]
#[derive(Default)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

/// Each function returns 0 on success.
struct Nvml {
    memory: unsafe extern "C" fn(Handle, *mut Memory) -> c_int,
    /// The percentages of time in which a kernel ran, and in which memory was read or written.
    utilization: unsafe extern "C" fn(Handle, *mut [u32; 2]) -> c_int,
    by_bus_id: unsafe extern "C" fn(*const c_char, *mut Handle) -> c_int,
    /// Each with the names of its two tracks.
    gpus: Vec<(Handle, [String; 2])>,
}

/// None of these starts CUDA. Until the program has, they give an error.
struct Cuda {
    device: unsafe extern "C" fn(*mut c_int, c_int) -> c_int,
    primary_context_state: unsafe extern "C" fn(c_int, *mut u32, *mut c_int) -> c_int,
    bus_id: unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int,
}

/// `period` gives the time between samples, or `None` while none are wanted. A process samples the GPUs that it uses, so that
/// ranks do not repeat each other. While the first process of a program uses none, it samples all.
pub(super) fn start(period: impl Fn() -> Option<Duration> + Send + 'static, is_first_process: bool) {
    let sample = move || match Nvml::load() {
        Ok(nvml) => {
            let mut cuda = None;
            loop {
                let period = period();
                if period.is_some() {
                    cuda = cuda.or_else(Cuda::find);
                    let used = cuda.as_ref().map(|cuda| cuda.used_gpus(&nvml)).unwrap_or_default();
                    set_muted(false);
                    nvml.sample(|gpu| used.contains(&gpu) || (used.is_empty() && is_first_process));
                    set_muted(true);
                }
                std::thread::sleep(period.unwrap_or(IDLE_PERIOD));
            }
        }
        Err(error) => log(format_args!("accelerator usage is unavailable: {error}")),
    };
    if let Err(error) = thread::spawn(c"tickline-nvml", sample) {
        log(format_args!("cannot start a thread for accelerator usage: {error}"));
    }
}

impl Nvml {
    fn load() -> Result<Self, String> {
        // SAFETY: the signatures are those of `nvml.h`, and each pointer is valid for its write.
        unsafe {
            let library = Library::open("libnvidia-ml.so.1".as_ref()).map_err(|_| "there is no libnvidia-ml.so.1")?;
            let check = |code: c_int| if code == 0 { Ok(()) } else { Err(format!("NVML gives error {code}")) };
            check(library.function::<unsafe extern "C" fn() -> c_int>(c"nvmlInit_v2")?())?;
            let mut count = 0;
            check(library.function::<unsafe extern "C" fn(*mut u32) -> c_int>(c"nvmlDeviceGetCount_v2")?(&mut count))?;
            let by_index = library
                .function::<unsafe extern "C" fn(u32, *mut Handle) -> c_int>(c"nvmlDeviceGetHandleByIndex_v2")?;
            let gpu = |index| {
                let (mut gpu, names) =
                    (null_mut(), ["memory, MiB", "utilisation, %"].map(|what| format!("GPU {index} {what}")));
                (by_index(index, &mut gpu) == 0).then_some((gpu, names))
            };
            Ok(Self {
                memory: library.function(c"nvmlDeviceGetMemoryInfo_v2")?,
                utilization: library.function(c"nvmlDeviceGetUtilizationRates")?,
                by_bus_id: library.function(c"nvmlDeviceGetHandleByPciBusId_v2")?,
                gpus: (0..count).filter_map(gpu).collect(),
            })
        }
    }

    /// What a GPU does not offer, as one in MIG mode does not its utilisation, gets no track.
    fn sample(&self, is_wanted: impl Fn(Handle) -> bool) {
        for &(gpu, ref names) in self.gpus.iter().filter(|&&(gpu, _)| is_wanted(gpu)) {
            let (mut memory, mut percent) = (Memory { version: MEMORY_VERSION, ..Memory::default() }, [0; 2]);
            // SAFETY: the handle is NVML's, and each output has the layout of its structure.
            let codes = unsafe { [(self.memory)(gpu, &mut memory), (self.utilization)(gpu, &mut percent)] };
            let values = [(memory.used as f64 / MIB).round(), percent[0].into()];
            for ((name, value), code) in names.iter().zip(values).zip(codes) {
                if code == 0 {
                    local().begin(Kind::Moment, OWN_COUNTERS.register(), 0, &[Value::Text(name), Value::F64(value)]);
                }
            }
        }
    }
}

impl Cuda {
    fn find() -> Option<Self> {
        let library = Library::if_loaded(c"libcuda.so.1")?;
        // SAFETY: the signatures are those of `cuda.h`.
        unsafe {
            Some(Self {
                device: library.function(c"cuDeviceGet").ok()?,
                primary_context_state: library.function(c"cuDevicePrimaryCtxGetState").ok()?,
                bus_id: library.function(c"cuDeviceGetPCIBusId").ok()?,
            })
        }
    }

    /// Those on which the process has a context. CUDA and NVML number them differently, and agree on their places on the bus.
    fn used_gpus(&self, nvml: &Nvml) -> Vec<Handle> {
        let device = |ordinal| {
            let mut device = 0;
            // SAFETY: the call only writes its output.
            (unsafe { (self.device)(&mut device, ordinal) } == 0).then_some(device)
        };
        let if_used = |device| {
            let (mut is_active, mut bus_id, mut gpu) = (0, [0; 32], null_mut());
            // SAFETY: the calls only write their outputs, and the id ends in NUL within the length that it is given.
            let is_used = unsafe {
                (self.primary_context_state)(device, &mut 0, &mut is_active) == 0
                    && is_active != 0
                    && (self.bus_id)(bus_id.as_mut_ptr(), bus_id.len() as c_int, device) == 0
                    && (nvml.by_bus_id)(bus_id.as_ptr(), &mut gpu) == 0
            };
            is_used.then_some(gpu)
        };
        (0..).map_while(device).filter_map(if_used).collect()
    }
}
