//! The clients with which the server drives itself.

use anyhow::{Result, ensure};
use axum::http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::json;
use tokio::task::JoinSet;

/// More than fit into a batch, so that some have to wait.
const CLIENTS: u64 = 10;

const WORDS: [&str; 12] =
    ["the", "river", "keeps", "a", "slow", "clock", "under", "every", "bridge", "and", "counts", "boats"];

pub async fn send(url: &str, requests: u64) -> Result<()> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let mut clients = JoinSet::new();
    for first in 0..CLIENTS {
        let (client, url) = (client.clone(), url.to_owned());
        clients.spawn(async move {
            let mut chunks = 0;
            for seed in (first..requests).step_by(CLIENTS as usize) {
                let request = Request::post(&url).header("content-type", "application/json").body(body(seed))?;
                let response = client.request(request).await?;
                ensure!(response.status().is_success(), "the server answered {}", response.status());
                let events = response.into_body().collect().await?.to_bytes();
                chunks += str::from_utf8(&events)?.matches("data: {").count();
            }
            Ok(chunks)
        });
    }
    let tokens: usize = clients.join_all().await.into_iter().sum::<Result<_>>()?;
    println!("served {requests} requests and {tokens} tokens");
    Ok(())
}

fn body(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let prompt: Vec<_> = (0..random.usize(10..100)).map(|_| WORDS[random.usize(..WORDS.len())]).collect();
    json!({ "prompt": prompt.join(" "), "max_tokens": random.usize(20..140), "stream": true }).to_string()
}
