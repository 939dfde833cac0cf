//! What to send: request *i* as a function of the seed, the salt and *i*.

mod prose;

use crate::plan::cell::{Cell, fingerprint};
use crate::plan::units::Length;
use crate::protocol::body::{Ask, Template};
use crate::random::Random;
use crate::record::{Asked, Phase};
use bytes::Bytes;
use prose::Prose;

/// One request, ready to send.
pub struct Job {
    pub id: String,
    pub body: Bytes,
    pub asked: Asked,
}

pub struct Workload {
    cell: Cell,
    template: Template,
    /// The run's salt and the cell's settings together, so that no two cells share it.
    salt: String,
    prose: Prose,
}

impl Workload {
    pub fn new(cell: &Cell, template: Template, run_salt: &str) -> Self {
        Self {
            cell: cell.clone(),
            template,
            salt: fingerprint(&(run_salt, cell)),
            prose: Prose::new(),
        }
    }

    pub fn id(&self, phase: Phase, index: u64) -> String {
        format!("{}-{}{index}", self.salt, if phase == Phase::Warmup { "w" } else { "" })
    }

    pub fn job(&self, phase: Phase, index: u64) -> Job {
        let (work, id) = (&self.cell.work, self.id(phase, index));
        let random =
            |purpose: &str| Random::new(work.seed, &format!("{purpose} {}", phase as u8), index);
        let draw =
            |length: &Option<Length>, purpose| Some(length.as_ref()?.draw(&mut random(purpose)));
        let input_tokens = draw(&work.input_tokens, "input");
        let output_tokens =
            draw(&work.output_tokens, "output").map(|tokens| self.stagger(tokens, phase, index));
        let mut tag = random(if self.template.salts_outside_text() { "tag" } else { &self.salt });
        let prompt = self.prose.write(input_tokens.unwrap_or(1), &mut tag, &mut random("text"));
        let body = self.template.body(Ask {
            prompt,
            max_tokens: output_tokens,
            forced: true,
            salt: Some(id.clone()),
        });
        Job { id, body, asked: Asked { input_tokens, output_tokens, forced: true } }
    }

    /// A closed loop of equal requests moves in waves. Giving slot *i* of *c* a first request of
    /// *i*/*c* of the length spreads them out for good.
    fn stagger(&self, tokens: u32, phase: Phase, index: u64) -> u32 {
        match (phase, self.cell.load.rate, self.cell.load.concurrency.map(u64::from)) {
            (Phase::Warmup, None, Some(slots)) if index < slots => {
                (u64::from(tokens) * (index + 1)).div_ceil(slots) as u32
            }
            _ => tokens,
        }
    }
}
