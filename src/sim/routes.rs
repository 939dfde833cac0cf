//! The simulator's endpoints.

use super::batch::Request;
use super::driver::Engine;
use super::reply::{ReplyBody, Style};
use super::{Dialect, prompt};
use crate::model::time::Nanos;
use crate::random::Random;
use crate::transport::socket::Wire;
use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use std::convert::Infallible;
use std::rc::Rc;

pub const MODEL: &str = "sim";
const LARGEST_REQUEST: usize = 256 << 20;

type Answer = Response<Either<Full<Bytes>, ReplyBody>>;

fn page(status: StatusCode, body: &Value) -> Answer {
    let mut response = Response::new(Either::Left(body.to_string().into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn error(status: StatusCode, message: &str) -> Answer {
    page(status, &json!({ "error": { "message": message, "code": status.as_u16() } }))
}

pub async fn answer(
    request: http::Request<Incoming>,
    received: Nanos,
    wire: Rc<Wire>,
    engine: Rc<Engine>,
) -> Result<Answer, Infallible> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_REQUEST)
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let settings = &engine.settings;
    let version = concat!("sim-", env!("CARGO_PKG_VERSION"));
    let json = match (head.uri.path(), settings.dialect) {
        (path @ ("/v1/chat/completions" | "/v1/completions"), dialect) => {
            let id = head
                .headers
                .get("x-request-id")
                .and_then(|id| id.to_str().ok())
                .unwrap_or_default();
            let mut answer = complete(&body, path.contains("chat"), (id, received), wire, engine);
            if dialect == Dialect::LlamaCpp && head.version == Version::HTTP_11 {
                answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            return Ok(answer);
        }
        ("/tokenize", dialect) => {
            let text = &body[if dialect == Dialect::LlamaCpp { "content" } else { "prompt" }];
            json!({ "tokens": prompt::tokenize(text.as_str().unwrap_or_default()) })
        }
        ("/metrics", _) if !settings.no_metrics => {
            return Ok(Response::new(Either::Left(engine.metrics().into())));
        }
        ("/health", _) => json!({ "status": "ok" }),
        ("/v1/models", Dialect::Vllm) => {
            models(json!({ "id": MODEL, "owned_by": "vllm", "max_model_len": settings.context }))
        }
        ("/v1/models", Dialect::LlamaCpp) => models(
            json!({ "id": MODEL, "owned_by": "llamacpp", "meta": { "n_ctx": settings.context } }),
        ),
        ("/version", Dialect::Vllm) => json!({ "version": version }),
        ("/props", Dialect::LlamaCpp) => {
            json!({ "build_info": version, "total_slots": settings.slots })
        }
        _ => return Ok(error(StatusCode::NOT_FOUND, "Not Found")),
    };
    Ok(page(StatusCode::OK, &json))
}

fn models(model: Value) -> Value {
    json!({ "object": "list", "simulated": true, "data": [model] })
}

fn complete(
    body: &Value,
    chat: bool,
    (id, received): (&str, Nanos),
    wire: Rc<Wire>,
    engine: Rc<Engine>,
) -> Answer {
    let settings = &engine.settings;
    let llama = settings.dialect == Dialect::LlamaCpp;
    let Some(tokens) = prompt::tokens_of(body).filter(|tokens| !tokens.is_empty()) else {
        return error(StatusCode::BAD_REQUEST, "The body must be JSON with messages or a prompt.");
    };
    let (input_tokens, seed) = (tokens.len() as u32, prompt::fold(0, &tokens));
    let Some(room @ 1..) = settings.context.checked_sub(input_tokens) else {
        let message = format!(
            "The maximum context length is {} tokens, and the prompt has {input_tokens}.",
            settings.context
        );
        return error(StatusCode::BAD_REQUEST, &message);
    };
    if engine.is_full() {
        return error(StatusCode::TOO_MANY_REQUESTS, "The queue is full.");
    }
    let limit = body["max_completion_tokens"]
        .as_u64()
        .or(body["max_tokens"].as_u64())
        .unwrap_or(u64::MAX)
        .clamp(1, room.into());
    let natural = if body["ignore_eos"] == true {
        limit
    } else {
        32 + Random::new(seed, "length", 0).below(96)
    };
    let output_tokens = limit.min(natural) as u32;
    let (owner, steps) = tokio::sync::mpsc::unbounded_channel();
    engine.submit(Request {
        owner,
        eligible: received + settings.latency.0,
        input_tokens,
        output_tokens,
        blocks: prompt::blocks(
            &tokens,
            body["cache_salt"].as_str().filter(|_| !llama).unwrap_or_default(),
        ),
        reads_cache: !(llama && body["cache_prompt"] == false),
        seed,
    });
    let options = &body["stream_options"];
    let style = Style {
        llama,
        chat,
        stream: body["stream"] == true,
        usage: options["include_usage"] == true,
        running_counts: if llama {
            body["timings_per_token"] == true
        } else {
            options["continuous_usage_stats"] == true
        },
        finish_reason: if natural < limit { "stop" } else { "length" },
        input_tokens,
        output_tokens,
    };
    let kind = if style.stream { "text/event-stream" } else { "application/json" };
    let mut response = Response::new(Either::Right(ReplyBody::new(
        style,
        seed,
        steps,
        (id, received),
        wire,
        engine,
    )));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
