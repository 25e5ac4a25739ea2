//! A two-layer transformer with paged attention and random weights. It talks nonsense, but the work is real.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use anyhow::Result;
use tickline::{span, then};

use crate::kv::BLOCK_TOKENS;
use crate::model::{Input, Model, Tokenizer};

const VOCABULARY: usize = 50_000;
const WIDTH: usize = 32;
const HIDDEN: usize = 4 * WIDTH;
const LAYERS: usize = 2;

type Vector = [f32; WIDTH];

pub fn load(kv_blocks: usize) -> (Arc<dyn Tokenizer>, Box<dyn Model>) {
    fn matrix<const COLUMNS: usize>(random: &mut fastrand::Rng, rows: usize) -> Vec<[f32; COLUMNS]> {
        (0..rows).map(|_| std::array::from_fn(|_| (random.f32() - 0.5) * 4.0 / (COLUMNS as f32).sqrt())).collect()
    }
    let random = &mut fastrand::Rng::with_seed(1);
    let layer = |_| Layer {
        query_key_value: std::array::from_fn(|_| matrix(random, WIDTH)),
        up: matrix(random, HIDDEN),
        down: matrix(random, WIDTH),
        cache: vec![([0.0; WIDTH], [0.0; WIDTH]); kv_blocks * BLOCK_TOKENS],
    };
    let layers = (0..LAYERS).map(layer).collect();
    (
        Arc::new(Syllables),
        Box::new(Toy { layers, embeddings: matrix(random, VOCABULARY), head: matrix(random, VOCABULARY) }),
    )
}

/// One token for each word, and a made-up word for each token.
struct Syllables;

impl Tokenizer for Syllables {
    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let token = |word: &str| {
            let mut hasher = DefaultHasher::new();
            word.hash(&mut hasher);
            (hasher.finish() % VOCABULARY as u64) as u32
        };
        Ok(text.split_whitespace().map(token).collect())
    }

    fn decode(&self, tokens: &[u32]) -> Result<String> {
        let syllable = |number: u32| [b"bdfgklmnprstvz"[number as usize % 14], b"aeiou"[number as usize / 14 % 5]];
        let word = |&token: &u32| {
            std::iter::once(b' ').chain([token, token / 70, token / 4900].into_iter().flat_map(syllable))
        };
        Ok(tokens.iter().flat_map(word).map(char::from).collect())
    }
}

struct Layer {
    query_key_value: [Vec<Vector>; 3],
    up: Vec<Vector>,
    down: Vec<[f32; HIDDEN]>,
    /// A key and a value for each token of each block.
    cache: Vec<(Vector, Vector)>,
}

struct Toy {
    embeddings: Vec<Vector>,
    layers: Vec<Layer>,
    head: Vec<Vector>,
}

impl Model for Toy {
    fn forward(&mut self, batch: &[Input<'_>]) -> Result<Vec<Vec<f32>>> {
        let phase = span!(domain: "ModelExecute", "layers");
        let embed = |input: &Input<'_>| input.tokens.iter().map(|&token| self.embeddings[token as usize]).collect();
        let mut states: Vec<Vec<Vector>> = batch.iter().map(embed).collect();
        for (index, layer) in self.layers.iter_mut().enumerate() {
            // Inner parts get a higher level: they cost nothing until someone asks for TICKLINE_LEVEL=L2.
            let _layer = span!(domain: "ModelExecute", level: Detail, "layer", index);
            for (input, states) in batch.iter().zip(&mut states) {
                states.iter_mut().zip(input.position..).for_each(|(state, at)| layer.apply(state, at, input.blocks));
            }
        }

        let _phase = then!(phase, domain: "ModelExecute", "lm_head");
        let logits = |last: Vector| self.head.iter().map(|row| 2.0 * dot(row, &last)).collect();
        Ok(states.iter().filter_map(|states| states.last()).map(normalise).map(logits).collect())
    }

    fn is_end_of_text(&self, token: u32) -> bool {
        token == 0
    }
}

impl Layer {
    fn apply(&mut self, state: &mut Vector, position: usize, blocks: &[usize]) {
        let slot = |position: usize| blocks[position / BLOCK_TOKENS] * BLOCK_TOKENS + position % BLOCK_TOKENS;
        let input = normalise(state);
        let [query, key, value] = self.query_key_value.each_ref().map(|weights| multiply(weights, &input));
        self.cache[slot(position)] = (key, value);

        let (mut mixed, mut total) = ([0.0; WIDTH], 0.0);
        for (key, value) in (0..=position).map(|earlier| &self.cache[slot(earlier)]) {
            let weight = (dot(&query, key) / (WIDTH as f32).sqrt()).exp();
            add(&mut mixed, value, weight);
            total += weight;
        }
        add(state, &mixed, 1.0 / total);

        let hidden: [f32; HIDDEN] = multiply(&self.up, &normalise(state));
        add(state, &multiply(&self.down, &hidden.map(|value| value.max(0.0))), 1.0);
    }
}

/// Eight sums side by side, so that the compiler can use vector instructions.
fn dot<const N: usize>(a: &[f32; N], b: &[f32; N]) -> f32 {
    let mut sums = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.iter().sum()
}

fn multiply<const IN: usize, const OUT: usize>(weights: &[[f32; IN]], input: &[f32; IN]) -> [f32; OUT] {
    std::array::from_fn(|row| dot(&weights[row], input))
}

fn add(sum: &mut Vector, other: &Vector, scale: f32) {
    sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += scale * other);
}

fn normalise(vector: &Vector) -> Vector {
    let scale = (dot(vector, vector) / WIDTH as f32 + 1e-6).sqrt();
    vector.map(|value| value / scale)
}
