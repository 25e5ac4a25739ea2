//! Puts what a device did on Tickline's timeline, without waiting for it.
//!
//! A span around a GPU call measures only the enqueue. Hand it to a timer, and the device's own time for that work is drawn
//! on a lane of its stream:
//!
//! ```
//! # let stream = std::ptr::null_mut();
//! // `stream` must be a live CUDA stream.
//! let forward = unsafe { tickline_device::cuda::time(tickline::span!("forward"), stream) };
//! // Enqueue the kernels.
//! drop(forward);
//! ```
//!
//! A span that is off calls no driver. Drivers are loaded at the first span that is on, so one binary runs with or without
//! them. For other devices, implement [`Timer`] or give a [`Device`] your own timestamps.

mod collector;
pub mod cuda;
mod device;
mod driver;
pub mod opencl;
mod table;
mod timed;

pub use device::{ClockPair, Device, Launch};
pub use timed::{DeviceSpan, Refusal, TimedDevice, Timer};
