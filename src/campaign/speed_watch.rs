//! Checks between cells that a server's speed stays the same, and that the server does not pause.
//!
//! A check sends one short request repeatedly, with no other load. Measuring a whole level again would take
//! minutes at a high load, and the noise from its lengths and arrivals would hide a change.

use super::server::Server;
use crate::analysis::pauses::pause_in;
use crate::model::cell::Cell;
use crate::model::results::distribution::median;
use crate::model::stability::{Pauses, SpeedChecks};
use crate::stats::change::is_a_change;
use crate::stats::estimate::Mean;
use crate::stats::policy::{
    MAX_CHANGES, MIN_BLOCKS, RESOLUTION, SHORTEST_SECONDS, SMALLEST_CHANGE, WATCH_SECONDS,
};
use crate::stats::quantile::Sample;
use anyhow::Result;

/// The result of comparing a server's speed with its earlier speed.
#[derive(Clone, Copy, PartialEq)]
pub enum SpeedVerdict {
    Same,
    Changed,
    CheckFailed,
}

/// Tracks a server's speed. Every speed here is the logarithm of a check's tokens per second.
#[derive(Default)]
pub struct SpeedWatch {
    /// The server's current speed, and the time in seconds at which that speed began.
    current: Option<(Mean, f64)>,
    /// Each speed that the server has had. Of several changes in the same direction, only the last is kept.
    history: Vec<f64>,
    pub pauses: Pauses,
    /// Whether the server failed some requests of a check, and answered others.
    pub fails_when_idle: bool,
    /// Whether the server has kept its current speed for long enough.
    is_watched: bool,
}

impl SpeedWatch {
    pub fn speed(&self) -> Option<Mean> {
        self.current.map(|(speed, _)| speed)
    }

    /// Whether an earlier speed is the same as the current speed, within the cell's tolerance.
    pub fn is_current(&self, earlier: Mean, cell: &Cell) -> bool {
        self.speed().is_none_or(|now| !is_a_change(now.minus(earlier), cell.load.smallest_change()))
    }

    pub fn summary(&self, is_current: bool) -> SpeedChecks {
        let speeds = self.history.iter().map(|speed| (speed - self.history[0]).exp()).collect();
        SpeedChecks { speeds, is_current: is_current && self.is_watched, pauses: self.pauses }
    }

    /// Clears the history for a new curve, which earlier changes do not affect.
    pub fn forget_changes(&mut self) {
        self.history = Vec::from_iter(self.speed().map(|speed| speed.value));
    }

    /// Whether the server has become faster again after slowing down. Its speed then depends on its load or
    /// on the time, so measuring a level again would not be more accurate.
    pub fn has_recovered(&self) -> bool {
        self.history.windows(3).any(|speeds| speeds[1] < speeds[0].min(speeds[2]))
    }

    /// Records a slowdown that happened during a cell and ended before the next check. `change` is a
    /// logarithm.
    pub fn note_passing_change(&mut self, change: f64) {
        self.history
            .extend(self.speed().into_iter().flat_map(|now| [now.value + change, now.value]));
    }

    /// Checks the speed. A change counts only if a second check confirms it, because any machine has slow
    /// moments.
    pub fn check(&mut self, server: &mut impl Server, cell: &Cell) -> Result<SpeedVerdict> {
        let start = server.now();
        let Some(speed) = self.measure(server, cell)? else { return Ok(SpeedVerdict::CheckFailed) };
        if self.current.is_none() {
            self.note(speed, start);
        }
        if self.is_current(speed, cell) {
            self.is_watched |= self.seconds_to_watch(server, cell) <= 0.0;
            return Ok(SpeedVerdict::Same);
        }
        let Some(again) = self.measure(server, cell)? else { return Ok(SpeedVerdict::CheckFailed) };
        if self.is_current(again, cell) {
            return Ok(SpeedVerdict::Same);
        }
        self.note(again, start);
        Ok(SpeedVerdict::Changed)
    }

    /// How much longer the speed must stay the same. With an explicit `--warmup` it is 0, because the user
    /// has said how long the server needs.
    fn seconds_to_watch(&self, server: &impl Server, cell: &Cell) -> f64 {
        let current = self.current.filter(|_| cell.load.warmup.is_none());
        current.map_or(0.0, |(_, since)| WATCH_SECONDS - (server.now() - since))
    }

    /// Checks until the server has kept one speed for long enough, or until it changes.
    pub fn watch(&mut self, server: &mut impl Server, cell: &Cell) -> Result<SpeedVerdict> {
        let left = self.seconds_to_watch(server, cell);
        if left > 0.0 {
            server.show(&format!("Checking that the server's speed is stable, for {left:.0} s"));
        }
        while self.seconds_to_watch(server, cell) > 0.0 {
            let finding = self.check(server, cell)?;
            if finding != SpeedVerdict::Same {
                return Ok(finding);
            }
        }
        self.is_watched = true;
        Ok(SpeedVerdict::Same)
    }

    /// Waits until the server's speed has stopped changing. Returns false if it keeps changing.
    pub fn settle(&mut self, server: &mut impl Server, cell: &Cell) -> Result<bool> {
        let give_up_at = server.now() + MAX_CHANGES as f64 * WATCH_SECONDS;
        while server.now() < give_up_at && !self.has_recovered() {
            if self.watch(server, cell)? != SpeedVerdict::Changed {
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
        self.is_watched = false;
    }

    fn measure(&mut self, server: &mut impl Server, cell: &Cell) -> Result<Option<Mean>> {
        let start = server.now();
        let mut replies = Vec::new();
        let mut failures = 0;
        while replies.len() < MIN_BLOCKS || server.now() - start < SHORTEST_SECONDS {
            match server.time_request(cell)? {
                Some(reply) => replies.push(reply),
                None if failures == replies.len() + MIN_BLOCKS => return Ok(None),
                None => failures += 1,
            }
        }
        self.fails_when_idle |= failures > 0;
        self.pauses.watched_s += server.now() - start;
        let usual_silence =
            median(replies.iter().map(|reply| reply.longest_silence)).unwrap_or(0.0);
        let mut speeds = Vec::new();
        for reply in &replies {
            let pause = pause_in(reply.longest_silence, usual_silence);
            self.pauses = self.pauses.plus(pause.map(Pauses::one).unwrap_or_default());
            // In a faster reply than this, the smallest change would be below the timing resolution.
            let seconds = (reply.seconds - pause.unwrap_or(0.0)).max(RESOLUTION / SMALLEST_CHANGE);
            speeds.push(f64::from(reply.tokens.max(1)) / seconds);
        }
        Ok(Sample::new(&speeds, 50.0, 0.0).map(|sample| sample.logarithm()))
    }
}
