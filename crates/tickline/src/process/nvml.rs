//! Tracks of the memory and utilisation of NVIDIA GPUs. A call to the driver can take seconds, so they have their own thread.

use std::ffi::{c_int, c_void};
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

type Gpu = *mut c_void;

/// Each returns 0 on success.
struct Nvml {
    /// The total, the free and the used bytes.
    memory: unsafe extern "C" fn(Gpu, *mut [u64; 3]) -> c_int,
    /// The percentages of time in which a kernel ran, and in which memory was read or written.
    utilization: unsafe extern "C" fn(Gpu, *mut [u32; 2]) -> c_int,
    /// Each with the names of its two tracks.
    gpus: Vec<(Gpu, [String; 2])>,
}

/// `period` gives the time between samples, or `None` while none are wanted.
pub(super) fn start(period: impl Fn() -> Option<Duration> + Send + 'static) {
    let sample = move || match load() {
        Ok(nvml) => loop {
            let period = period();
            if period.is_some() {
                set_muted(false);
                nvml.sample();
                set_muted(true);
            }
            std::thread::sleep(period.unwrap_or(IDLE_PERIOD));
        },
        Err(error) => log(format_args!("accelerator usage is unavailable: {error}")),
    };
    if let Err(error) = thread::spawn(c"tickline-nvml", sample) {
        log(format_args!("cannot start a thread for accelerator usage: {error}"));
    }
}

fn load() -> Result<Nvml, String> {
    // SAFETY: the signatures are those of `nvml.h`, and each pointer is valid for its write.
    unsafe {
        let library = Library::open("libnvidia-ml.so.1".as_ref()).map_err(|_| "there is no libnvidia-ml.so.1")?;
        let check = |code: c_int| if code == 0 { Ok(()) } else { Err(format!("NVML gives error {code}")) };
        check(library.function::<unsafe extern "C" fn() -> c_int>(c"nvmlInit_v2")?())?;
        let mut count = 0;
        check(library.function::<unsafe extern "C" fn(*mut u32) -> c_int>(c"nvmlDeviceGetCount_v2")?(&mut count))?;
        let by_index =
            library.function::<unsafe extern "C" fn(u32, *mut Gpu) -> c_int>(c"nvmlDeviceGetHandleByIndex_v2")?;
        let gpu = |index| {
            let (mut gpu, names) =
                (null_mut(), ["memory, MiB", "utilisation, %"].map(|what| format!("GPU {index} {what}")));
            (by_index(index, &mut gpu) == 0).then_some((gpu, names))
        };
        let (memory, utilization) =
            (library.function(c"nvmlDeviceGetMemoryInfo")?, library.function(c"nvmlDeviceGetUtilizationRates")?);
        Ok(Nvml { memory, utilization, gpus: (0..count).filter_map(gpu).collect() })
    }
}

impl Nvml {
    /// What a GPU does not offer, as one in MIG mode does not its utilisation, gets no track.
    fn sample(&self) {
        for &(gpu, ref names) in &self.gpus {
            let (mut bytes, mut percent) = ([0; 3], [0; 2]);
            // SAFETY: the handle is NVML's, and each array has the layout of its structure.
            let codes = unsafe { [(self.memory)(gpu, &mut bytes), (self.utilization)(gpu, &mut percent)] };
            for ((name, value), code) in
                names.iter().zip([(bytes[2] as f64 / MIB).round(), percent[0].into()]).zip(codes)
            {
                if code == 0 {
                    local().begin(Kind::Moment, OWN_COUNTERS.register(), 0, &[Value::Text(name), Value::F64(value)]);
                }
            }
        }
    }
}
