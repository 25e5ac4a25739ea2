//! `POST /v1/completions`, as OpenAI's API has it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tickline::{Request, profile_span};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower_http::trace::{DefaultMakeSpan, TraceLayer};

use crate::engine::{Output, Submission};
use crate::model::Tokenizer;
use crate::sampler::Sampling;

struct Server {
    tokenizer: Arc<dyn Tokenizer>,
    engine: std::sync::mpsc::Sender<Submission>,
    /// What the KV cache can hold of one sequence.
    max_length: usize,
    served: AtomicU64,
}

pub fn router(tokenizer: Arc<dyn Tokenizer>, engine: std::sync::mpsc::Sender<Submission>, max_length: usize) -> Router {
    let server = Arc::new(Server { tokenizer, engine, max_length, served: AtomicU64::new(0) });
    let spans = TraceLayer::new_for_http().make_span_with(DefaultMakeSpan::new().level(tracing::Level::INFO));
    Router::new().route("/v1/completions", post(completions)).layer(spans).route("/health", get(())).with_state(server)
}

#[derive(Deserialize)]
struct Completion {
    prompt: String,
    #[serde(default)]
    model: String,
    max_tokens: Option<usize>,
    #[serde(default)]
    stream: bool,
    stream_options: Option<StreamOptions>,
    #[serde(flatten)]
    sampling: Sampling,
}

#[derive(Deserialize)]
struct StreamOptions {
    #[serde(default)]
    include_usage: bool,
}

/// No argument is recorded, so prompts stay out of the trace.
#[profile_span(domain = "Request", fields(stream = asked.stream))]
async fn completions(State(server): State<Arc<Server>>, Json(asked): Json<Completion>) -> Result<Response, Refusal> {
    // The count orders nothing else.
    let id = format!("cmpl-{}", server.served.fetch_add(1, Ordering::Relaxed));
    let (prompt, max_tokens) = (tokenize(&server, &asked.prompt)?, asked.max_tokens.unwrap_or(16));
    // The client gets the same id, so a slow answer can be looked up with `tickline export --request`.
    let request = Request::new(&id);
    request.arrived(prompt.len());
    if prompt.is_empty() || max_tokens == 0 || prompt.len().saturating_add(max_tokens) > server.max_length {
        request.failed();
        let message =
            format!("the prompt and max_tokens must each be at least 1, and together at most {}", server.max_length);
        return Err(Refusal(StatusCode::BAD_REQUEST, message));
    }

    let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let envelope = json!({ "id": id, "object": "text_completion", "created": created, "model": asked.model });
    let (outputs, from_engine) = unbounded_channel();
    let reply =
        Reply { server: Arc::clone(&server), envelope, prompt_tokens: prompt.len(), tokens: Vec::new(), from_engine };
    request.state("WAITING");
    server
        .engine
        .send(Submission { request, prompt, max_tokens, sampling: asked.sampling, outputs })
        .map_err(anyhow::Error::from)?;

    if !asked.stream {
        return Ok(Json(reply.whole().await?).into_response());
    }
    let (events, to_client) = unbounded_channel();
    tokio::spawn(reply.stream(events, asked.stream_options.is_some_and(|options| options.include_usage)));
    Ok(Sse::new(UnboundedReceiverStream::new(to_client).map(Ok::<_, Infallible>)).into_response())
}

#[profile_span(domain = "Request", fields(bytes = text.len()))]
fn tokenize(server: &Server, text: &str) -> anyhow::Result<Vec<u32>> {
    server.tokenizer.encode(text)
}

struct Reply {
    server: Arc<Server>,
    envelope: Value,
    prompt_tokens: usize,
    tokens: Vec<u32>,
    from_engine: UnboundedReceiver<Output>,
}

impl Reply {
    /// The span of an `async fn` covers its waits too, and `busy_us` says how little of it was work. The request's own
    /// lane shows the same stretch, so this is a detail.
    #[profile_span(domain = "Request", level = Detail)]
    async fn stream(mut self, events: UnboundedSender<Event>, include_usage: bool) -> anyhow::Result<()> {
        let mut sent = 0;
        while let Some(Output { token, finish_reason }) = self.from_engine.recv().await {
            self.tokens.push(token);
            let text = self.detokenize()?;
            // A token can end inside a character, which then goes out with the next.
            let whole =
                if finish_reason.is_some() { &text } else { text.trim_end_matches(char::REPLACEMENT_CHARACTER) };
            let chunk = self.with(json!({ "choices": [choice(whole.get(sent..).unwrap_or(""), finish_reason)] }));
            sent = whole.len();
            events.send(Event::default().json_data(chunk)?)?;
        }
        if include_usage {
            events.send(Event::default().json_data(self.with(json!({ "choices": [], "usage": self.usage() })))?)?;
        }
        Ok(events.send(Event::default().data("[DONE]"))?)
    }

    #[profile_span(domain = "Request", level = Detail)]
    async fn whole(mut self) -> anyhow::Result<Value> {
        let mut reason = None;
        while let Some(output) = self.from_engine.recv().await {
            self.tokens.push(output.token);
            reason = output.finish_reason;
        }
        Ok(self.with(json!({ "choices": [choice(&self.detokenize()?, reason)], "usage": self.usage() })))
    }

    #[profile_span(domain = "Request")]
    fn detokenize(&self) -> anyhow::Result<String> {
        self.server.tokenizer.decode(&self.tokens)
    }

    fn usage(&self) -> Value {
        let (prompt, completion) = (self.prompt_tokens, self.tokens.len());
        json!({ "prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion })
    }

    fn with(&self, mut body: Value) -> Value {
        for (key, value) in self.envelope.as_object().into_iter().flatten() {
            body[key] = value.clone();
        }
        body
    }
}

fn choice(text: &str, finish_reason: Option<&str>) -> Value {
    json!({ "index": 0, "text": text, "logprobs": null, "finish_reason": finish_reason })
}

struct Refusal(StatusCode, String);

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": { "message": self.1 } }))).into_response()
    }
}
