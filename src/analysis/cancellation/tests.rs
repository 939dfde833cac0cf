//! The verdict from other requests alone, against the simulator's engine in virtual time.

use crate::model::folder::{CellFile, CellStatus};
use crate::model::load::Load;
use crate::model::record::{Asked, Record, Status};
use crate::sim::Settings;
use crate::sim::batch::{Batch, Request};
use crate::workload::hang_ups::{self, HangUp};
use clap::Parser;
use itertools::iproduct;

const TOKENS: u32 = 128;
const SHARE: f64 = 0.2;

fn records(settings: &Settings, streams: u32, seed: u64) -> Vec<Record> {
    let asked = Asked { output_tokens: Some(TOKENS), forced: true, ..Asked::default() };
    let mut batch = Batch::new(settings.clone(), seed, 1.0);
    let mut records: Vec<Record> = Vec::new();
    let (mut now, mut free) = (0, streams);
    loop {
        while free > 0 && records.len() < 40 + 4 * streams as usize {
            free -= 1;
            let (owner, blocks) = (records.len(), Vec::new());
            batch.submit(Request {
                owner,
                eligible: now,
                input_tokens: 512,
                output_tokens: TOKENS,
                blocks,
                reads_cache: false,
                seed,
            });
            let sent_us = Some(now / 1000);
            records.push(Record {
                index: owner as u64,
                sent_us,
                asked: asked.clone(),
                ..Record::default()
            });
        }
        let next = batch.advance(now, now, |&owner, progress| {
            let record = &mut records[owner];
            if record.status == Status::Ok {
                record.ended_us = now / 1000;
                record.events_us.push(record.ended_us - record.sent_us.unwrap());
                record.output_tokens = Some(progress.produced);
                match hang_ups::of_request(seed, SHARE, record.index, &asked) {
                    Some(HangUp::Reading(tokens)) if progress.produced < tokens => {}
                    Some(_) => record.status = Status::Cancelled,
                    None => {}
                }
                free +=
                    u32::from(record.status == Status::Cancelled || progress.produced == TOKENS);
            }
            record.status == Status::Ok || settings.ignore_hang_ups
        });
        match next {
            Some(next) => now = next,
            None if free == streams && records.len() >= 40 + 4 * streams as usize => {
                return records;
            }
            None => {}
        }
    }
}

fn freed(settings: &Settings, streams: u32, seed: u64, states_its_slots: bool) -> Option<bool> {
    let mut file = CellFile { status: CellStatus::Ok, ..CellFile::default() };
    file.settings.load = Load::closed(streams);
    file.settings.work.cancel = Some(SHARE);
    file.server.slots = states_its_slots.then_some(settings.slots.into());
    let records = records(settings, streams, seed);
    let replay = |each: &mut dyn FnMut(Record)| {
        records.iter().cloned().for_each(each);
        Ok(())
    };
    crate::analysis::cell(&file, Vec::new(), replay, &mut drop).unwrap().cancellation.unwrap().freed
}

#[test]
fn other_requests_mostly_tell_and_never_mislead() {
    let engines = [
        "--jitter 0.02",
        "--jitter 0.2 --step-per-request 1ms",
        "--jitter 0.05 --step-per-request 200us --batch-exponent 0.7 --prefill-chunk 256",
        "--jitter 0.05 --step-per-request 100us --step-per-context 50us",
        "--jitter 0.05 --slots 4",
    ];
    let (mut told, mut all) = (0, 0);
    for (engine, ignores, streams, seed) in iproduct!(engines, [false, true], [1, 4, 16], 0..2) {
        let mut settings = Settings::parse_from(["sim"].into_iter().chain(engine.split(' ')));
        settings.ignore_hang_ups = ignores;
        let verdict = freed(&settings, streams, seed, seed == 0);
        assert_ne!(verdict, Some(ignores), "{engine} at {streams}, seed {seed}");
        told += u32::from(verdict.is_some());
        // A lone stream that is never slowed shows nothing of what would slow it.
        all += u32::from(ignores || streams > 1);
    }
    assert!(told * 3 >= all * 2, "{told} of {all}");
}
