//! HuggingFaceTB/SmolLM2-135M-Instruct on candle, on the CPU.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Error, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use tickline::{profile_span, span};
use tokenizers::{DecodeOptions, EncodeOptions};

use crate::model::{Input, Model, Tokenizer};

/// Downloads the model from Hugging Face, 260 MB, unless it is in the cache.
#[profile_span(name = "load model")]
pub fn load() -> Result<(Arc<dyn Tokenizer>, Box<dyn Model>)> {
    let repository = hf_hub::HFClientSync::new()?.model("HuggingFaceTB", "SmolLM2-135M-Instruct");
    let file = |name: &str| {
        repository.download_file().filename(name).send().with_context(|| format!("cannot download {name}"))
    };
    let config = serde_json::from_slice::<LlamaConfig>(&std::fs::read(file("config.json")?)?)?.into_config(false);
    let tokenizer = tokenizers::from_file(file("tokenizer.json")?).map_err(Error::msg)?;
    let weights =
        VarBuilder::from_buffered_safetensors(std::fs::read(file("model.safetensors")?)?, DType::F32, &Device::Cpu)?;
    let model = SmolLm {
        llama: Llama::load(weights, &config)?,
        empty_cache: Cache::new(true, DType::F32, &config, &Device::Cpu)?,
        caches: HashMap::new(),
        end_of_text: tokenizer.token_to_id("<|im_end|>").context("the tokenizer has no end of text")?,
    };
    Ok((Arc::new(Vocabulary(tokenizer)), Box::new(model)))
}

struct Vocabulary(tokenizers::Tokenizer);

impl Tokenizer for Vocabulary {
    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encodings = self.0.encode(text, &EncodeOptions::default()).wait().map_err(Error::msg)?;
        Ok(encodings[0].ids().to_vec())
    }

    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.decode(tokens, &DecodeOptions::default()).map_err(Error::msg)
    }
}

struct SmolLm {
    llama: Llama,
    empty_cache: Cache,
    /// candle has no paged attention, so each sequence has a cache of its own, under the number of its first block.
    caches: HashMap<usize, Cache>,
    end_of_text: u32,
}

impl Model for SmolLm {
    fn forward(&mut self, batch: &[Input<'_>]) -> Result<Vec<Vec<f32>>> {
        let forward = |input: &Input<'_>| {
            let _span =
                span!(domain: "ModelExecute", "sequence", tokens = input.tokens.len(), position = input.position);
            if input.position == 0 {
                self.caches.retain(|first, _| !input.blocks.contains(first));
            }
            let cache = self.caches.entry(input.blocks[0]).or_insert_with(|| self.empty_cache.clone());
            let tokens = Tensor::new(input.tokens, &Device::Cpu)?.unsqueeze(0)?;
            Ok(self.llama.forward(&tokens, input.position, cache)?.squeeze(0)?.to_vec1()?)
        };
        batch.iter().map(forward).collect()
    }

    fn is_end_of_text(&self, token: u32) -> bool {
        token == self.end_of_text
    }
}
