//! Checks that the reply to a batch of texts has a result for each text.

use super::{QUOTED_CHARACTERS, Reply};
use crate::model::failure::{Failure, FailureKind};
use crate::model::text::{counted, shorten};
use crate::protocol::api::Pooling;
use crate::protocol::event::Event;
use crate::protocol::fault::{self, Complaint};
use itertools::Itertools;

impl Reply {
    pub(super) fn take_results(
        &mut self,
        Pooling { result, .. }: Pooling,
        cut: Option<Failure>,
    ) -> Result<(), Failure> {
        if let Some(Complaint::Error(error_text)) = fault::find(&self.body) {
            return Err(Failure::new(FailureKind::ErrorEvent, error_text));
        }
        cut.map_or(Ok(()), Err)?;
        let malformed = |message| Failure::new(FailureKind::Malformed, message);
        let text = String::from_utf8_lossy(&self.body);
        let mut event = Event::default();
        (self.api.decode)(&text, &mut event).map_err(|error| {
            let start = shorten(&text, QUOTED_CHARACTERS);
            malformed(format!("the reply is not a list of {result}s ({error}): {start}"))
        })?;
        if event.results.len() != self.inputs as usize {
            let results = counted(event.results.len() as u64, result);
            let texts = counted(self.inputs.into(), "text");
            return Err(malformed(format!("the reply has {results} for {texts}")));
        }
        if !event.results.iter().copied().sorted_unstable().eq(0..self.inputs) {
            return Err(malformed(format!(
                "the reply's indexes do not give each text one {result}"
            )));
        }
        if let Some((usual, found)) = self.dimensions.zip(event.dimensions)
            && found != usual
        {
            return Err(malformed(format!(
                "the vectors have {found} dimensions, and earlier ones had {usual}"
            )));
        }
        self.dimensions = event.dimensions;
        self.input_tokens =
            event.counts.and_then(|counts| counts.input).filter(|&tokens| tokens > 0);
        self.output_tokens = Some(0);
        Ok(())
    }
}
