use tickline::{counter, profile_span, span};

#[profile_span(fields(batch))]
fn forward(batch: Vec<u32>) {}

#[profile_span]
async fn wrong_body() -> u32 {
    "text"
}

fn main() {
    let _a = span!("sample", logits = [0.5, 0.25]);
    counter!("blocks", "many");
}
