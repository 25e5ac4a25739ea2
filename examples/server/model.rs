//! What the server needs of a model.

use anyhow::Result;

pub trait Tokenizer: Send + Sync {
    fn encode(&self, text: &str) -> Result<Vec<u32>>;

    fn decode(&self, tokens: &[u32]) -> Result<String>;
}

/// One sequence's share of a forward pass.
pub struct Input<'a> {
    /// The tokens that are not in the KV cache yet.
    pub tokens: &'a [u32],
    /// How many are.
    pub position: usize,
    /// The sequence's blocks of the cache, in order.
    pub blocks: &'a [usize],
}

pub trait Model: Send {
    /// The logits of each sequence's next token.
    fn forward(&mut self, batch: &[Input<'_>]) -> Result<Vec<Vec<f32>>>;

    fn is_end_of_text(&self, token: u32) -> bool;
}
