//! A scripted server with continuous batching, whose steps take as long as a GPU's would, under a load that comes and goes.

use std::collections::VecDeque;

use fastrand::Rng;

use super::serving::Engine;

const MS: f64 = 1e6;

pub(crate) struct GpuServer {
    pub(crate) engine: Engine,
    pub(crate) max_batch: usize,
    /// The mean number of requests that arrive in a second.
    pub(crate) rate: f64,
    /// The most tokens of prompts in one step.
    pub(crate) chunk: u32,
    /// With a number, it has a KV cache with so many blocks, of which each request takes one.
    pub(crate) blocks: Option<usize>,
    /// The standard deviation of a step's time, as a share of that.
    pub(crate) noise: f64,
    random: Rng,
    waiting: VecDeque<Request>,
    running: Vec<Request>,
    next_arrival: u64,
    arrivals: u64,
}

struct Request {
    id: String,
    prompt_left: u32,
    output_left: u32,
    context: u32,
}

impl GpuServer {
    pub(crate) fn new(seed: u64) -> Self {
        let (engine, random, waiting, running) = (Engine::new(), Rng::with_seed(seed), VecDeque::new(), Vec::new());
        Self {
            engine,
            max_batch: 128,
            rate: 6.0,
            chunk: 1024,
            blocks: None,
            noise: 0.025,
            random,
            waiting,
            running,
            next_arrival: 0,
            arrivals: 0,
        }
    }

    fn normal(&mut self) -> f64 {
        (0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0
    }

    fn admit(&mut self) {
        if self.running.is_empty() && self.waiting.is_empty() {
            self.engine.now = self.engine.now.max(self.next_arrival);
        }
        let now = self.engine.now;
        while self.next_arrival <= now {
            let id = format!("r{}", self.arrivals);
            let prompt_left = (300.0 * (0.8 * self.normal()).exp()).clamp(8.0, 6000.0) as u32;
            self.engine.now = self.next_arrival;
            self.engine.arrive(&id, prompt_left.into());
            self.waiting.push_back(Request { id, prompt_left, output_left: self.random.u32(20..300), context: 0 });
            let tide = 1.0 + 0.8 * (self.next_arrival as f64 / 5e9).sin();
            self.next_arrival += (-1e9 * self.random.f64().max(1e-9).ln() / (self.rate * tide)) as u64;
            self.arrivals += 1;
        }
        self.engine.now = now;
        while self.running.len() < self.max_batch.min(self.blocks.unwrap_or(usize::MAX))
            && self.running.iter().map(|it| it.prompt_left).sum::<u32>() < self.chunk
            && let Some(request) = self.waiting.pop_front()
        {
            self.running.push(request);
        }
        if let Some(blocks) = self.blocks {
            self.engine.counter("kv_total_blocks", blocks as f64);
            self.engine.counter("kv_free_blocks", (blocks - self.running.len()) as f64);
        }
    }

    /// Runs one step, whose `sample` span takes this share of the step's time more.
    pub(crate) fn step(&mut self, slower_by: f64) {
        self.admit();
        let (mut budget, mut members) = (self.chunk, Vec::new());
        for request in &mut self.running {
            let tokens = request.prompt_left.min(budget);
            budget -= tokens;
            request.prompt_left -= tokens;
            request.context += tokens.max(1);
            members.push((request.id.clone(), tokens.max(1)));
        }
        // Batches are padded to the size of a captured graph, and a step with a prefill runs without one. The contexts cost time
        // too, and are in no recording.
        let (prefill, size) = (f64::from(self.chunk - budget), self.running.len());
        let padded = if size <= 8 { size.next_power_of_two() } else { size.next_multiple_of(8) } as f64;
        let contexts: f64 = self.running.iter().map(|it| f64::from(it.context)).sum();
        let forward = 17.0
            + 0.11 * padded
            + 1.5e-4 * contexts
            + 1.5 * prefill.min(1.0)
            + 0.045 * prefill
            + 4e-6 * prefill * prefill;
        let (schedule, sample) = (0.3 + 0.01 * size as f64, 0.8 + 0.02 * size as f64);
        let tail = if self.random.u16(..100) == 0 { 2.0 } else { 1.0 };
        let noise = (tail * self.noise * self.normal()).exp();
        let excess = slower_by * (schedule + forward + sample);
        let parts = [("schedule", schedule), ("forward", forward), ("sample", sample + excess)];
        let members: Vec<_> = members.iter().map(|(id, tokens)| (id.as_str(), *tokens)).collect();
        self.engine.step("decode", &members, &parts.map(|(name, ms)| (name, (ms * noise * MS) as u64)));

        for request in &mut self.running {
            request.output_left -= u32::from(request.prompt_left == 0);
        }
        for request in self.running.extract_if(.., |request| request.output_left == 0) {
            self.engine.finish(&request.id);
        }
    }

    /// `slower_by` is as for `step`, by the step's number.
    pub(crate) fn run(mut self, steps: u64, mut slower_by: impl FnMut(u64) -> f64) -> tempfile::TempDir {
        (0..steps).for_each(|number| self.step(slower_by(number)));
        self.engine.save()
    }
}
