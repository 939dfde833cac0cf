//! The body of a simulated reply: the engine's steps, written out as they come.

use super::batch::Advance;
use super::driver::Engine;
use super::format::{Format, State};
use super::truth::Entry;
use crate::model::time::Nanos;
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

/// Where a request came from.
pub struct Caller {
    /// The request's `x-request-id`.
    pub id: String,
    pub received: Nanos,
    pub wire: Rc<Wire>,
}

pub struct ReplyBody {
    format: &'static dyn Format,
    state: State,
    steps: UnboundedReceiver<Advance>,
    words: Random,
    caller: Caller,
    writes: Vec<WriteMark>,
    engine: Rc<Engine>,
}

impl ReplyBody {
    pub fn new(
        format: &'static dyn Format,
        state: State,
        steps: UnboundedReceiver<Advance>,
        caller: Caller,
        engine: Rc<Engine>,
    ) -> Self {
        let words = Random::new(state.seed, "words", 0);
        Self { format, state, steps, words, caller, writes: Vec::new(), engine }
    }

    fn text(&mut self, tokens: u32) -> String {
        (0..tokens).map(|_| *self.words.pick(&WORDS)).collect()
    }

    /// The events of one step. vLLM sends one event per step, and llama.cpp sends one event per token.
    fn step(&mut self, before: u32) -> String {
        let produced = self.state.progress.produced;
        let mut events = if before == 0 { self.format.opening(&self.state) } else { String::new() };
        let size = if self.state.is_llama { 1 } else { produced - before };
        for count in (before + size..=produced).step_by(size as usize) {
            let text = self.text(size);
            events += &self.format.tokens(&self.state, &text, count);
            if self.engine.truth.is_some() {
                self.writes.push(self.caller.wire.next_write());
            }
        }
        if self.state.is_finished() {
            events += &self.format.ending(&self.state, &|| self.whole_text());
        }
        events
    }

    /// The reply's text so far. It is generated again from the seed, so that no stream has to store it.
    fn whole_text(&self) -> String {
        let mut words = Random::new(self.state.seed, "words", 0);
        (0..self.state.progress.produced).map(|_| *words.pick(&WORDS)).collect()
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
            let before = std::mem::replace(&mut self.state.progress, progress).produced;
            let text = if self.state.is_streamed {
                self.step(before)
            } else if self.state.is_finished() {
                self.format.whole(&self.state, &self.whole_text())
            } else {
                continue;
            };
            return Poll::Ready(Some(Ok(Frame::data(text.into()))));
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.state.is_finished()
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        if let Some(truth) = &self.engine.truth {
            truth.add(Entry {
                id: std::mem::take(&mut self.caller.id),
                received: self.caller.received,
                writes: std::mem::take(&mut self.writes),
            });
        }
    }
}
