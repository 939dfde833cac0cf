//! The simulator's endpoints.

use super::batch::{Advance, Request};
use super::driver::Engine;
use super::format::{self, Format, State};
use super::reply::{Caller, ReplyBody};
use super::settings::{Dialect, MODEL};
use super::{pooling, prompt};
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
use std::ops::Range;
use std::rc::Rc;

const LARGEST_REQUEST: usize = 256 << 20;
/// The range of token counts for a reply that ends by itself. Any range works if it lets replies differ in
/// length.
const NATURAL_LENGTHS: Range<u64> = 32..128;

type HttpReply = Response<Either<Full<Bytes>, ReplyBody>>;

fn page(status: StatusCode, body: impl ToString) -> HttpReply {
    let mut response = Response::new(Either::Left(body.to_string().into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn error(status: StatusCode, message: &str) -> HttpReply {
    page(status, json!({ "error": { "message": message, "code": status.as_u16() } }))
}

pub async fn answer(
    request: http::Request<Incoming>,
    received: Nanos,
    wire: Rc<Wire>,
    engine: Rc<Engine>,
) -> Result<HttpReply, Infallible> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_REQUEST)
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let settings = &engine.settings;
    let version = concat!("sim-", env!("CARGO_PKG_VERSION"));
    if let Some(format) = format::at(head.uri.path()) {
        let id = head.headers.get("x-request-id").and_then(|id| id.to_str().ok());
        let caller = Caller { id: id.unwrap_or_default().to_owned(), received, wire };
        let mut answer = complete(format, &body, caller, &engine);
        // llama.cpp closes the connection after a stream.
        if settings.dialect == Dialect::LlamaCpp && head.version == Version::HTTP_11 {
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        return Ok(answer);
    }
    if let Some(task) = pooling::at(head.uri.path()) {
        return Ok(match pooling::answer(task, &body, received, &engine).await {
            Ok(json) => page(StatusCode::OK, json),
            Err((status, message)) => error(status, &message),
        });
    }
    let json = match (head.uri.path(), settings.dialect) {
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
    Ok(page(StatusCode::OK, json))
}

fn models(model: Value) -> Value {
    json!({ "object": "list", "simulated": true, "data": [model] })
}

fn complete(
    format: &'static dyn Format,
    body: &Value,
    caller: Caller,
    engine: &Rc<Engine>,
) -> HttpReply {
    let settings = &engine.settings;
    let is_llama = settings.dialect == Dialect::LlamaCpp;
    let Some(tokens) = format.prompt(body).filter(|tokens| !tokens.is_empty()) else {
        return error(StatusCode::BAD_REQUEST, "The body must be JSON with messages or a prompt.");
    };
    let input_tokens = tokens.len() as u32;
    let Some(context_left @ 1..) = settings.context.checked_sub(input_tokens) else {
        let message = format!(
            "The maximum context length is {} tokens, and the prompt has {input_tokens}.",
            settings.context
        );
        return error(StatusCode::BAD_REQUEST, &message);
    };
    if engine.is_full() {
        return error(StatusCode::TOO_MANY_REQUESTS, "The queue is full.");
    }
    let seed = prompt::fold(0, &tokens);
    let limit = format.limit(body).unwrap_or(u64::MAX).clamp(1, context_left.into());
    let Range { start, end } = NATURAL_LENGTHS;
    let random = &mut Random::new(seed, "length", 0);
    let usual = start + random.below(end - start);
    let factor = libm::exp(settings.length_spread.unwrap_or(0.0) * random.normal());
    let natural = (usual as f64 * factor).ceil() as u64;
    let reaches_limit = format.is_forced(body, is_llama) || natural >= limit;
    let output_tokens = if reaches_limit { limit } else { natural } as u32;
    let salt = if is_llama { "" } else { body["cache_salt"].as_str().unwrap_or_default() };

    let (owner, steps) = tokio::sync::mpsc::unbounded_channel();
    engine.submit(Request {
        owner,
        eligible: caller.received + settings.latency.0,
        input_tokens,
        output_tokens,
        blocks: prompt::blocks(&tokens, salt),
        reads_cache: !(is_llama && body["cache_prompt"] == false),
        seed,
    });
    let options = &body["stream_options"];
    let running_counts =
        if is_llama { &body["timings_per_token"] } else { &options["continuous_usage_stats"] };
    let state = State {
        is_llama,
        is_streamed: body["stream"] == true,
        wants_usage: options["include_usage"] == true,
        wants_running_counts: *running_counts == true,
        seed,
        created: jiff::Timestamp::now().as_second(),
        input_tokens,
        output_tokens,
        reaches_limit,
        progress: Advance::default(),
    };
    let kind = if state.is_streamed { "text/event-stream" } else { "application/json" };
    let reply = ReplyBody::new(format, state, steps, caller, engine.clone());
    let mut response = Response::new(Either::Right(reply));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
