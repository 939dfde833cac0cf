//! A simulated reply's bytes, in vLLM's or llama.cpp's shape.

use super::batch::Advance;
use super::driver::Engine;
use super::routes::MODEL;
use super::truth::Entry;
use crate::model::time::{MILLISECOND, Nanos};
use crate::random::Random;
use crate::transport::socket::{Wire, WriteMark};
use bytes::Bytes;
use hyper::body::{Body, Frame};
use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use tokio::sync::mpsc::UnboundedReceiver;

const WORDS: [&str; 16] = [
    " the", " river", " ran", " past", " an", " old", " mill", " and", " into", " town", " where",
    " people", " waited", " for", " news", ".\\n",
];

#[derive(Clone, Copy)]
pub struct Style {
    pub llama: bool,
    pub chat: bool,
    pub stream: bool,
    pub usage: bool,
    pub running_counts: bool,
    pub finish_reason: &'static str,
    pub input_tokens: u32,
    pub output_tokens: u32,
}

pub struct ReplyBody {
    style: Style,
    steps: UnboundedReceiver<Advance>,
    progress: Advance,
    words: Random,
    /// The fields that every chunk starts with.
    envelope: String,
    id: String,
    received: Nanos,
    writes: Vec<WriteMark>,
    wire: Rc<Wire>,
    engine: Rc<Engine>,
}

impl ReplyBody {
    pub fn new(
        style: Style,
        seed: u64,
        steps: UnboundedReceiver<Advance>,
        (id, received): (&str, Nanos),
        wire: Rc<Wire>,
        engine: Rc<Engine>,
    ) -> Self {
        let object = match (style.chat, style.stream) {
            (true, true) => "chat.completion.chunk",
            (true, false) => "chat.completion",
            (false, _) => "text_completion",
        };
        let created = jiff::Timestamp::now().as_second();
        let envelope = format!(
            r#""id":"chatcmpl-{seed:016x}","object":"{object}","created":{created},"model":"{MODEL}""#
        );
        let words = Random::new(seed, "words", 0);
        Self {
            style,
            steps,
            progress: Advance::default(),
            words,
            envelope,
            id: id.to_owned(),
            received,
            writes: Vec::new(),
            wire,
            engine,
        }
    }

    fn text(&mut self, tokens: u32) -> String {
        (0..tokens).map(|_| *self.words.pick(&WORDS)).collect()
    }

    fn choice(&self, text: &str, finished: bool) -> String {
        let reason =
            if finished { format!("\"{}\"", self.style.finish_reason) } else { "null".to_owned() };
        let text = match (self.style.chat, self.style.stream) {
            (true, true) => format!(r#""delta":{{"content":"{text}"}}"#),
            (true, false) => format!(r#""message":{{"role":"assistant","content":"{text}"}}"#),
            (false, _) => format!(r#""text":"{text}""#),
        };
        format!(r#"{{"index":0,{text},"logprobs":null,"finish_reason":{reason}}}"#)
    }

    fn usage(&self) -> String {
        let (input, Advance { produced, cached, .. }) = (self.style.input_tokens, self.progress);
        let total = input + produced;
        format!(
            r#","usage":{{"prompt_tokens":{input},"total_tokens":{total},"completion_tokens":{produced},"prompt_tokens_details":{{"cached_tokens":{cached}}}}}"#
        )
    }

    /// Empty on vLLM.
    fn timings(&self, produced: u32) -> String {
        let Advance { cached, drafted, accepted, prefill, decode, .. } = self.progress;
        if !self.style.llama {
            return String::new();
        }
        let (fresh, [prefill, decode]) = (
            self.style.input_tokens - cached,
            [prefill, decode].map(|time| time as f64 / MILLISECOND as f64),
        );
        let drafts = if drafted > 0 {
            format!(r#","draft_n":{drafted},"draft_n_accepted":{accepted}"#)
        } else {
            String::new()
        };
        format!(
            r#","timings":{{"cache_n":{cached},"prompt_n":{fresh},"prompt_ms":{prefill},"predicted_n":{produced},"predicted_ms":{decode}{drafts}}}"#
        )
    }

    fn event(&self, choice: &str, rest: &str) -> String {
        format!("data: {{{},\"choices\":[{choice}]{rest}}}\n\n", self.envelope)
    }

    /// The events of one step. vLLM sends one for the step, and llama.cpp one for each token.
    fn step(&mut self, before: u32, finished: bool) -> String {
        let (produced, Style { llama, chat, running_counts, .. }) =
            (self.progress.produced, self.style);
        let mut events = String::new();
        if before == 0 && chat {
            events += &self.event(r#"{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}"#, "");
        }
        let size = if llama { 1 } else { produced - before };
        for count in (before + size..=produced).step_by(size as usize) {
            let text = self.text(size);
            let counts = match (running_counts, llama) {
                (false, _) => String::new(),
                (true, false) => self.usage(),
                (true, true) => self.timings(count),
            };
            events += &self.event(&self.choice(&text, finished && !llama), &counts);
            self.writes.extend(self.engine.truth.as_ref().map(|_| self.wire.next_write()));
        }
        if finished { events + &self.ending() } else { events }
    }

    fn ending(&self) -> String {
        let (style, timings) = (&self.style, self.timings(self.progress.produced));
        let totals = self.usage() + &timings;
        let events = match (style.llama, style.chat, style.usage) {
            (true, false, _) => self.event(&self.choice("", true), &totals),
            (true, true, false) => self.event(&self.choice("", true), &timings),
            (true, true, true) => self.event(&self.choice("", true), "") + &self.event("", &totals),
            (false, _, true) => self.event("", &totals),
            (false, _, false) => String::new(),
        };
        events + "data: [DONE]\n\n"
    }

    fn whole(&mut self) -> String {
        let text = self.text(self.progress.produced);
        format!(
            "{{{},\"choices\":[{}]{}{}}}",
            self.envelope,
            self.choice(&text, true),
            self.usage(),
            self.timings(self.progress.produced)
        )
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        while let Some(progress) = ready!(self.steps.poll_recv(cx)) {
            let before = std::mem::replace(&mut self.progress, progress).produced;
            let finished = self.is_end_stream();
            if self.style.stream || finished {
                let text =
                    if self.style.stream { self.step(before, finished) } else { self.whole() };
                return Poll::Ready(Some(Ok(Frame::data(text.into()))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.progress.produced == self.style.output_tokens
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        if let Some(truth) = &self.engine.truth {
            truth.add(Entry {
                id: std::mem::take(&mut self.id),
                received: self.received,
                writes: std::mem::take(&mut self.writes),
            });
        }
    }
}
