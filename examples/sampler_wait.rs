//! A sampler that looks slow, and is waiting for the forward pass. The kernels are real, on the first OpenCL device.
//!
//! Run it, and then `tickline report`. Without a GPU, install `pocl-opencl-icd`.

mod recording;

use std::ptr::null_mut;

use anyhow::{Context as _, Result, anyhow};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use tickline::{Span, span, step};
use tickline_device::DeviceSpan;

const WIDTH: usize = 1024;
const LAYERS: usize = 4;
const STEPS: u64 = 50;

const SOURCE: &str = "
kernel void layer(global const float *weights, global const float *in, global float *out) {
    size_t row = get_global_id(0), width = get_global_size(0);
    float sum = 0;
    for (size_t column = 0; column < width; column++) sum += weights[row * width + column] * in[column];
    out[row] = tanh(sum);
}";

struct Model {
    queue: CommandQueue,
    layer: Kernel,
    weights: Buffer<f32>,
    /// The layers take turns with them, and end in the first.
    states: [Buffer<f32>; 2],
}

impl Model {
    fn new() -> Result<Self> {
        let devices = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
        let context =
            Context::from_device(&Device::new(*devices.first().context("no OpenCL device; install pocl-opencl-icd")?))?;
        let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
        let program = Program::create_and_build_from_source(&context, SOURCE, "").map_err(|log| anyhow!(log))?;
        let random = |count: usize| {
            let values: Vec<f32> = std::iter::repeat_with(|| (fastrand::f32() - 0.5) / 4.0).take(count).collect();
            // SAFETY: the buffer has as many values as are written, and the write ends before the call does.
            unsafe {
                let mut buffer = Buffer::create(&context, CL_MEM_READ_WRITE, count, null_mut())?;
                queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, &values, &[]).map(|_| buffer)
            }
        };
        let (weights, states) = (random(WIDTH * WIDTH)?, [random(WIDTH)?, random(WIDTH)?]);
        Ok(Self { layer: Kernel::create(&program, "layer")?, queue, weights, states })
    }

    fn on_device(&self, span: Span) -> DeviceSpan {
        // SAFETY: the queue lives as long as the model, which outlives its spans.
        unsafe { tickline_device::opencl::time(span, self.queue.get()) }
    }

    /// It returns as soon as the kernels are enqueued.
    fn forward(&self) -> Result<()> {
        let _forward = self.on_device(span!("forward"));
        for index in 0..LAYERS {
            let _layer = self.on_device(span!("layer", index));
            let (from, to) = (&self.states[index % 2], &self.states[1 - index % 2]);
            // SAFETY: the arguments are the kernel's, and the buffers have the sizes that it reads and writes.
            unsafe {
                let mut call = ExecuteKernel::new(&self.layer);
                call.set_arg(&self.weights)
                    .set_arg(from)
                    .set_arg(to)
                    .set_global_work_size(WIDTH)
                    .enqueue_nd_range(&self.queue)?;
            }
        }
        Ok(())
    }

    /// The read cannot begin until the kernels are done.
    fn sample(&self) -> Result<usize> {
        let (_span, mut logits) = (span!("sample"), [0.0; WIDTH]);
        // SAFETY: the buffer has as many values as are read, and the read ends before the call does.
        unsafe { self.queue.enqueue_read_buffer(&self.states[0], CL_BLOCKING, 0, &mut logits, &[])? };
        Ok((0..WIDTH).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap_or(0))
    }
}

fn main() -> Result<()> {
    let model = Model::new()?;
    // The first launch compiles the kernel.
    model.forward().and_then(|()| model.sample())?;
    recording::start_unless_configured();
    let decode = |number| {
        let _step = step!("decode", number);
        model.forward().and_then(|()| model.sample())
    };
    let tokens = (0..STEPS).map(decode).collect::<Result<Vec<_>>>()?;
    println!("sampled {} tokens; `tickline report` says what `sample` was waiting for", tokens.len());
    Ok(())
}
