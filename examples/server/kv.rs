//! The pool of KV cache blocks.

use tickline::counter;

pub const BLOCK_TOKENS: usize = 16;

pub struct BlockPool {
    total: usize,
    free: Vec<usize>,
}

impl BlockPool {
    pub fn new(blocks: usize) -> Self {
        Self { total: blocks, free: (0..blocks).collect() }
    }

    /// Adds to `blocks` until they hold `tokens`. Returns `false`, and adds none, if too few are free.
    pub fn reserve(&mut self, blocks: &mut Vec<usize>, tokens: usize) -> bool {
        let missing = tokens.div_ceil(BLOCK_TOKENS).saturating_sub(blocks.len());
        let Some(kept) = self.free.len().checked_sub(missing) else { return false };
        if missing > 0 {
            blocks.extend(self.free.drain(kept..));
            self.publish();
        }
        true
    }

    pub fn release(&mut self, blocks: &mut Vec<usize>) {
        self.free.append(blocks);
        self.publish();
    }

    /// A counter holds its value until the next, so it is set where it changes and not on every step.
    fn publish(&self) {
        counter!(domain: "KVCache", "kv_total_blocks", self.total);
        counter!(domain: "KVCache", "kv_free_blocks", self.free.len());
    }
}
