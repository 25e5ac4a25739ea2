//! Continuous batching: each step either prefills new requests or decodes one token for all that are running.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use anyhow::Result;
use tickline::{Member, Request, event, profile_span, span, step};
use tokio::sync::mpsc::UnboundedSender;

use crate::kv::{BLOCK_TOKENS, BlockPool};
use crate::model::{Input, Model};
use crate::sampler::Sampling;

const MAX_BATCH: usize = 8;

pub struct Output {
    pub token: u32,
    /// Set on the last one.
    pub finish_reason: Option<&'static str>,
}

/// A request on its way to the engine.
pub struct Submission {
    pub request: Request,
    pub prompt: Vec<u32>,
    pub max_tokens: usize,
    pub sampling: Sampling,
    pub outputs: UnboundedSender<Output>,
}

struct Sequence {
    request: Request,
    /// The prompt and the output so far.
    tokens: Vec<u32>,
    /// How many of them are in the KV cache.
    cached: usize,
    max_length: usize,
    blocks: Vec<usize>,
    sampling: Sampling,
    outputs: UnboundedSender<Output>,
}

impl Sequence {
    fn as_member(&self) -> Member {
        if self.cached == 0 { self.request.in_prefill(self.tokens.len()) } else { self.request.in_decode(1) }
    }
}

pub struct Engine {
    model: Box<dyn Model>,
    pool: BlockPool,
    waiting: VecDeque<Sequence>,
    /// Oldest first.
    running: Vec<Sequence>,
    random: fastrand::Rng,
}

impl Engine {
    pub fn new(model: Box<dyn Model>, kv_blocks: usize) -> Self {
        let (pool, random) = (BlockPool::new(kv_blocks), fastrand::Rng::with_seed(2));
        Self { model, pool, waiting: VecDeque::new(), running: Vec::new(), random }
    }

    pub fn run(mut self, inbox: &Receiver<Submission>) -> Result<()> {
        for number in 0.. {
            // Waiting for work is no part of a step, or an idle server would seem slow.
            if self.running.is_empty() && self.waiting.is_empty() {
                let Ok(submission) = inbox.recv() else { break };
                self.accept(submission);
            }
            inbox.try_iter().for_each(|submission| self.accept(submission));

            let mut batch = self.schedule();
            let is_prefill = batch.iter().any(|sequence| sequence.cached == 0);
            // Steps are told apart by name, so that each kind has statistics of its own.
            let step = step!(if is_prefill { "prefill" } else { "decode" }, number);
            // The batch is named once. Its size, the requests' lanes and the arrows to them all follow from this.
            step.requests(batch.iter().map(Sequence::as_member));
            let logits = self.forward(&batch)?;
            let tokens = self.sample(&batch, &logits);
            self.deliver(&mut batch, &tokens);
            self.running.append(&mut batch);
        }
        Ok(())
    }

    fn accept(&mut self, Submission { request, prompt, max_tokens, sampling, outputs }: Submission) {
        let max_length = prompt.len() + max_tokens;
        self.waiting.push_back(Sequence {
            request,
            tokens: prompt,
            cached: 0,
            max_length,
            blocks: Vec::new(),
            sampling,
            outputs,
        });
    }

    /// Takes the next batch: waiting sequences if any fit, and otherwise the running ones.
    #[profile_span(domain = "BatchSchedule", fields(waiting = self.waiting.len(), running = self.running.len()))]
    fn schedule(&mut self) -> Vec<Sequence> {
        let mut batch = Vec::new();
        // A newcomer must bring room to grow, or it would be preempted at once.
        let headroom = if self.running.is_empty() { 0 } else { BLOCK_TOKENS };
        while self.running.len() + batch.len() < MAX_BATCH
            && let Some(sequence) =
                self.waiting.pop_front_if(|next| self.pool.reserve(&mut next.blocks, next.tokens.len() + headroom))
        {
            sequence.request.state("RUNNING");
            batch.push(sequence);
        }
        if !batch.is_empty() {
            return batch;
        }

        let mut index = 0;
        while let Some(sequence) = self.running.get_mut(index) {
            if self.pool.reserve(&mut sequence.blocks, sequence.tokens.len()) {
                index += 1;
            } else if let Some(newest) = self.running.pop() {
                self.preempt(newest);
            }
        }
        std::mem::take(&mut self.running)
    }

    /// Frees a sequence's blocks. Its tokens are computed again when there is room.
    fn preempt(&mut self, mut sequence: Sequence) {
        event!(domain: "KVCache", "preempt", blocks = sequence.blocks.len());
        sequence.request.state("RECOMPUTE");
        self.pool.release(&mut sequence.blocks);
        self.waiting.push_front(Sequence { cached: 0, ..sequence });
    }

    // Fields are evaluated only while the span is on, so they may cost something.
    #[profile_span(domain = "ModelExecute", fields(tokens = batch.iter().map(|it| it.tokens.len() - it.cached).sum::<usize>()))]
    fn forward(&mut self, batch: &[Sequence]) -> Result<Vec<Vec<f32>>> {
        let inputs =
            batch.iter().map(|it| Input { tokens: &it.tokens[it.cached..], position: it.cached, blocks: &it.blocks });
        self.model.forward(&inputs.collect::<Vec<_>>())
    }

    #[profile_span(domain = "Sampler")]
    fn sample(&mut self, batch: &[Sequence], logits: &[Vec<f32>]) -> Vec<u32> {
        batch.iter().zip(logits).map(|(sequence, logits)| sequence.sampling.sample(logits, &mut self.random)).collect()
    }

    /// Sends each sequence its token, and takes those that are done out of the batch.
    fn deliver(&mut self, batch: &mut Vec<Sequence>, tokens: &[u32]) {
        let span = span!(domain: "BatchSchedule", "deliver");
        let mut tokens_left = tokens.iter();
        batch.retain_mut(|sequence| {
            let token = *tokens_left.next().expect("a token for each sequence");
            sequence.cached = sequence.tokens.len();
            sequence.tokens.push(token);
            let is_full = sequence.tokens.len() >= sequence.max_length;
            let finish_reason =
                if self.model.is_end_of_text(token) { Some("stop") } else { is_full.then_some("length") };
            // Before the send, after which another thread may run first.
            sequence.request.tokens(1);
            let is_heard = sequence.outputs.send(Output { token, finish_reason }).is_ok();
            match finish_reason {
                Some(_) => sequence.request.finished(),
                None if !is_heard => sequence.request.cancelled(),
                None => {}
            }
            let goes_on = is_heard && finish_reason.is_none();
            if !goes_on {
                self.pool.release(&mut sequence.blocks);
            }
            goes_on
        });
        span.record("finished", tokens.len() - batch.len());
    }
}
