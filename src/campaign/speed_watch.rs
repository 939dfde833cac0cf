//! Checking, between cells, that a server's speed stays the same and that it does not pause.
//!
//! A check sends one short request again and again, alone. Measuring a whole level again would take
//! minutes at a high load, and its lengths and arrivals would hide a change in their noise.

use super::sequence::Server;
use crate::analysis::pauses::pause_in;
use crate::model::cell::Cell;
use crate::model::results::distribution::median;
use crate::model::stability::{Pauses, SpeedChecks};
use crate::stats::change::is_a_change;
use crate::stats::estimate::Mean;
use crate::stats::policy::{
    FEWEST_BLOCKS, MOST_CHANGES, RESOLUTION, SHORTEST_SECONDS, SMALLEST_CHANGE, WATCH_SECONDS,
};
use crate::stats::quantile::Sample;
use anyhow::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Finding {
    Same,
    Changed,
    CheckFailed,
}

/// A speed is the logarithm of a check's tokens per second.
#[derive(Default)]
pub struct SpeedWatch {
    /// The server's speed now, and the time since which it has had that speed.
    current: Option<(Mean, f64)>,
    /// Each speed that it has had. Of several changes in one direction, only the last is kept.
    history: Vec<f64>,
    pub pauses: Pauses,
    /// Whether the user has been told of a check that failed.
    has_failed: bool,
}

impl SpeedWatch {
    pub fn speed(&self) -> Option<Mean> {
        self.current.map(|(speed, _)| speed)
    }

    /// Whether a speed that the server had earlier is the one that it has now.
    pub fn is_current(&self, earlier: Mean, cell: &Cell) -> bool {
        self.speed().is_none_or(|now| !is_a_change(now.minus(earlier), cell.load.smallest_change()))
    }

    pub fn summary(&self, is_current: bool) -> SpeedChecks {
        let speeds = self.history.iter().map(|speed| (speed - self.history[0]).exp()).collect();
        SpeedChecks { speeds, is_current, pauses: self.pauses }
    }

    /// A change counts only if a second check finds it too, as any machine has slow moments.
    pub fn check(&mut self, server: &mut impl Server, cell: &Cell) -> Result<Finding> {
        let start = server.now();
        let Some(speed) = self.measure(server, cell)? else { return Ok(Finding::CheckFailed) };
        if self.current.is_none() {
            self.note(speed, start);
        }
        if self.is_current(speed, cell) {
            return Ok(Finding::Same);
        }
        let Some(again) = self.measure(server, cell)? else { return Ok(Finding::CheckFailed) };
        if self.is_current(again, cell) {
            return Ok(Finding::Same);
        }
        self.note(again, start);
        Ok(Finding::Changed)
    }

    /// Checks until the server has kept one speed for long enough, or until it changes. With an explicit
    /// `--warmup`, the user has said how long the server needs.
    pub fn watch(&mut self, server: &mut impl Server, cell: &Cell) -> Result<Finding> {
        while let Some((_, since)) = self.current
            && cell.load.warmup.is_none()
            && server.now() - since < WATCH_SECONDS
        {
            server.show(&format!(
                "Checking that the server's speed is stable: {:.0} s left",
                WATCH_SECONDS - (server.now() - since)
            ));
            let finding = self.check(server, cell)?;
            if finding != Finding::Same {
                return Ok(finding);
            }
        }
        Ok(Finding::Same)
    }

    /// Waits until the server's speed has stopped changing. Returns false if it does not.
    pub fn settle(&mut self, server: &mut impl Server, cell: &Cell) -> Result<bool> {
        let give_up_at = server.now() + MOST_CHANGES as f64 * WATCH_SECONDS;
        while server.now() < give_up_at {
            if self.watch(server, cell)? != Finding::Changed {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn note(&mut self, speed: Mean, since: f64) {
        if let [.., before, last] = self.history[..]
            && (last > before) == (speed.value > last)
        {
            self.history.pop();
        }
        self.history.push(speed.value);
        self.current = Some((speed, since));
    }

    fn measure(&mut self, server: &mut impl Server, cell: &Cell) -> Result<Option<Mean>> {
        let start = server.now();
        let mut replies = Vec::new();
        while replies.len() < FEWEST_BLOCKS || server.now() - start < SHORTEST_SECONDS {
            let Some(reply) = server.time_request(cell)? else {
                if !self.has_failed && !server.is_interrupted() && self.current.is_some() {
                    server.notify(
                        "A speed check failed, so a change in the server's speed may go unnoticed.",
                    );
                    self.has_failed = true;
                }
                return Ok(None);
            };
            replies.push(reply);
        }
        self.pauses.watched_s += server.now() - start;
        let usual_silence =
            median(replies.iter().map(|reply| reply.longest_silence)).unwrap_or(0.0);
        let mut speeds = Vec::new();
        for reply in &replies {
            let pause = pause_in(reply.longest_silence, usual_silence);
            self.pauses = self.pauses.plus(pause.map(Pauses::one).unwrap_or_default());
            // In a quicker reply than this, the smallest change would be under the clock's resolution.
            let seconds = (reply.seconds - pause.unwrap_or(0.0)).max(RESOLUTION / SMALLEST_CHANGE);
            speeds.push(f64::from(reply.tokens.max(1)) / seconds);
        }
        Ok(Sample::new(&speeds, 50.0, 0.0).map(|sample| sample.logarithm()))
    }
}
