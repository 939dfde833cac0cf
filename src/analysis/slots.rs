//! Inferring a server's limit on running requests from how many streams make tokens at once.

use crate::record::{Record, Status};

#[derive(Default)]
pub struct Overlap {
    first_send: Option<u64>,
    /// Each request's first and last token event.
    firsts: Vec<u64>,
    lasts: Vec<u64>,
}

impl Overlap {
    pub fn add(&mut self, record: &Record) {
        if let (Some(sent), Some(first), Status::Ok | Status::CutOff) =
            (record.sent_us, record.ttft_us(), record.status)
        {
            self.first_send = Some(self.first_send.map_or(sent, |earliest| earliest.min(sent)));
            self.firsts.push(sent.saturating_add(first));
            self.lasts.push(sent.saturating_add(record.e2e_us().unwrap_or(first)));
        }
    }

    /// The limit, if `in_flight` requests were offered and the count kept to a lower ceiling.
    pub fn limit(mut self, in_flight: u64) -> Option<u64> {
        self.firsts.sort_unstable();
        self.lasts.sort_unstable();
        // The time spent at each count, for as long as requests were still to start.
        let (mut time_at, mut ended, mut now) =
            (vec![0; in_flight as usize + 2], 0, *self.firsts.first()?);
        let top = time_at.len() - 1;
        for (started, &first) in self.firsts.iter().enumerate() {
            while let Some(&last) =
                self.lasts.get(ended).filter(|&&last| last <= first && ended < started)
            {
                time_at[top.min(started - ended)] +=
                    last.saturating_sub(std::mem::replace(&mut now, last));
                ended += 1;
            }
            time_at[top.min(started - ended)] +=
                first.saturating_sub(std::mem::replace(&mut now, first));
        }
        let (total, from) = (time_at.iter().sum::<u64>() as f64, |count: usize| {
            time_at[count..].iter().sum::<u64>() as f64
        });
        // One stream's end and the next one's start can be stamped in either order.
        let mut above = 0.0;
        let ceiling = time_at.iter().rposition(|&time| {
            above += time as f64;
            above > 0.03 * total
        })?;
        let later =
            self.firsts.len().checked_sub(ceiling).filter(|&later| later > 0 && ceiling > 0)?;
        // A server bound by prefill also has few streams going, but it takes on its first
        // requests no faster than its later ones.
        let opened = self.firsts[ceiling - 1];
        let first_pace = opened.saturating_sub(self.first_send?) as f64 / ceiling as f64;
        let later_pace = (self.firsts.last()? - opened) as f64 / later as f64;
        let is_limit = (ceiling as f64) < 0.9 * in_flight as f64
            && from((ceiling * 9).div_ceil(10).min(ceiling - 1).max(1)) >= 0.6 * total
            && first_pace < 0.8 * later_pace;
        is_limit.then_some(ceiling as u64)
    }
}
