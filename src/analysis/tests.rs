//! Figures from records made on a simulated clock.

use crate::model::account::Account;
use crate::model::failure::{Failure, FailureKind};
use crate::model::folder::{CellFile, CellStatus};
use crate::model::load::{Arrival, Load, Pacing};
use crate::model::metric::{E2E, E2E_PLANNED, TPOT, TTFT};
use crate::model::record::{Phase, Record, Requested, ServerFigures, Status};
use crate::model::results::cell::{CellResult, Verdicts};
use crate::model::results::figures::Steady;
use crate::model::results::headline::Headline;
use crate::model::results::missing::Missing;
use crate::model::results::point::Point;
use crate::model::results::verdict::{Reason, Validity, Verdict};
use crate::model::results::warning::Code;
use crate::model::span::Span;
use crate::model::time::{MILLISECOND, SECOND};
use crate::schedule::Schedule;
use crate::sim::Settings;
use crate::sim::batch::{Batch, Request};
use crate::stats::estimate::Mean;
use crate::stats::policy::MIN_MARGIN;
use std::mem;

/// A successful request with one token in each event. Times are in milliseconds.
pub fn request(sent: u64, events: impl IntoIterator<Item = u64>) -> Record {
    let events_us: Vec<u64> = events.into_iter().map(|ms| ms * 1000).collect();
    Record {
        planned_us: sent * 1000,
        ready_us: sent * 1000,
        sent_us: Some(sent * 1000),
        ended_us: sent * 1000 + events_us.last().unwrap(),
        answer_us: Some(events_us[0]),
        input_tokens: Some(10),
        output_tokens: Some(events_us.len() as u32),
        events_us,
        ..Record::default()
    }
}

/// `tokens` tokens, one every `gap` milliseconds.
pub fn even(sent: u64, tokens: u64, gap: u64) -> Record {
    request(sent, (1..=tokens).map(|token| token * gap))
}

pub fn analyse_at(load: Load, records: &[Record]) -> CellResult {
    let mut file = CellFile { status: CellStatus::Ok, ..CellFile::default() };
    if let Some(streams) = load.concurrency() {
        file.account = Some(Account { peak_in_flight: streams.into(), ..Account::default() });
    }
    file.settings.load = load;
    file.id = file.settings.id();
    let replay = |each: &mut dyn FnMut(Record)| {
        records.iter().cloned().for_each(each);
        Ok(())
    };
    super::cell(&file, Vec::new(), replay, &mut drop).unwrap()
}

impl CellResult {
    /// A valid cell of a hundred requests with this steady throughput.
    pub fn serving(streams: u32, output_tokens_per_s: f64) -> Self {
        let mut cell = Self {
            status: CellStatus::Ok,
            verdicts: Verdicts { validity: Validity::Valid, ..Verdicts::default() },
            point: Point { concurrency: Some(streams), rate: None },
            steady: Some(Steady { output_tokens_per_s, ..Steady::default() }),
            ..Self::default()
        };
        cell.settings.load = Load::closed(streams);
        cell.figures.requests.ok = 100;
        cell.estimates.steady.clone_from(&cell.steady);
        cell.estimates.throughput = Some(Mean::with_margin(output_tokens_per_s.ln(), MIN_MARGIN));
        cell.headline = Headline::of(&cell);
        cell
    }
}

fn analyse(records: &[Record]) -> CellResult {
    analyse_at(Load::default(), records)
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64, share: f64) {
    assert!((value / expected - 1.0).abs() <= share, "{value} is not within {share} of {expected}");
}

#[test]
fn tokens_per_event_change_itl_and_nothing_else() {
    let counted =
        Record { output_tokens: Some(400), event_tokens: Some(vec![4; 100]), ..even(0, 100, 40) };
    let uncounted = Record { event_tokens: None, ..counted.clone() };
    for (record, itl) in [(even(0, 400, 10), 10.0), (counted, 40.0), (uncounted, 40.0)] {
        let figures = analyse(&[record]).figures;
        assert_eq!(figures.rates.output_tokens_per_s, Some(100.0));
        assert_near(figures.of(&TPOT).unwrap().p50, 10.0, 0.01);
        assert_near(figures.stream.itl_ms.unwrap().p50, itl, 0.001);
    }
}

/// 50 steps of four tokens as llama.cpp sends them: a burst 0.3 ms apart, every `gap` ms.
fn bursts(gap: u64) -> Record {
    let steps =
        (1..=50).flat_map(|step| (0..4).map(move |token| (step + 1) * gap * 1000 + token * 300));
    let server = ServerFigures { steps: Some(50), ..ServerFigures::default() };
    Record {
        events_us: [gap * 1000].into_iter().chain(steps).collect(),
        output_tokens: Some(201),
        server,
        ..even(0, 51, gap)
    }
}

#[test]
fn a_step_is_the_same_as_one_event_or_as_a_burst() {
    for record in [Record { output_tokens: Some(201), ..even(0, 51, 40) }, bursts(40)] {
        let figures = analyse(&[record]).figures;
        assert_eq!(figures.stream.step_ms.unwrap().mean, 40.0);
        assert_eq!(figures.stream.tokens_per_step.unwrap().mean, 4.0);
    }
}

#[test]
fn bursts_lower_the_median_itl_but_not_tpot() {
    let off = analyse(&[even(0, 201, 23)]).figures;
    let on = analyse(&[bursts(92)]).figures;
    assert_eq!(on.stream.itl_ms.unwrap().p50, 0.3);
    assert_near(on.of(&TPOT).unwrap().p50, off.of(&TPOT).unwrap().p50, 0.01);
}

#[test]
fn steps_hidden_inside_characters_are_not_speculation() {
    let server = ServerFigures { steps: Some(39), ..ServerFigures::default() };
    let figures = analyse(&[Record { output_tokens: Some(40), server, ..even(0, 14, 30) }]).figures;
    assert_eq!(figures.stream.tokens_per_step.unwrap().mean, 1.0);
    assert_eq!(figures.stream.step_ms.unwrap().mean, 10.0);
}

#[test]
fn a_reply_delivered_at_once_has_no_decode_rate() {
    let cell = analyse(&[request(0, [900; 50])]);
    assert!(cell.warns(Code::Buffered) && cell.missing["tpot_ms"] == Missing::Buffered);
    assert_eq!(cell.figures.of(&TPOT), None);
    assert_eq!(cell.figures.phases.decode_tokens_per_s, None);
    assert_eq!(cell.figures.stream.itl_ms, None);
    assert!(!analyse(&[request(0, (0..16).map(|token| 30_000 + token * 2))]).warns(Code::Buffered));
}

#[test]
fn a_straggler_lowers_the_whole_cell_rate_but_not_the_steady_rate() {
    let records: Vec<Record> = (0..80)
        .map(|index| even(index / 8 * 2000, if index == 79 { 2000 } else { 100 }, 20))
        .collect();
    let load = Load::closed(8);
    let cell = analyse_at(load.clone(), &records);
    let steady = cell.steady.unwrap();
    assert_near(steady.output_tokens_per_s, 400.0, 0.01);
    // If the load went on, one request in eighty would be a straggler.
    assert_near(steady.requests_per_s, 400.0 / 123.75, 0.01);
    assert_near(cell.figures.rates.output_tokens_per_s.unwrap(), 170.0, 0.01);
    assert!(analyse_at(load, &records[..8]).steady.is_none());
}

#[test]
fn cut_off_requests_count_their_tokens_and_are_no_errors() {
    let mut records = vec![even(0, 400, 20); 4];
    records.extend(vec![Record { status: Status::CutOff, ..even(8000, 100, 20) }; 4]);
    let cell = analyse(&records);
    let figures = &cell.figures;
    let requests = figures.requests;
    assert_eq!(figures.rates.output_tokens_per_s, Some(200.0));
    assert_eq!(requests.ok, 4);
    assert_eq!(requests.cut_off, 4);
    assert_eq!(requests.failed, 0);
    assert_eq!(figures.of(&TTFT).unwrap().count, 8);
    assert_eq!(figures.of(&E2E).unwrap().count, 4);
    assert_eq!(figures.totals.output, 1600);
    assert!(cell.warns(Code::Censored));
}

#[test]
fn a_cut_off_reply_is_scaled_to_tokens_only_if_its_events_were_not_counted() {
    // After the first token, four tokens every 40 ms: for four seconds, and then for one more.
    let finished = Record { output_tokens: Some(397), ..even(0, 100, 40) };
    let uncounted = Record { status: Status::CutOff, ..even(4000, 25, 40) };
    let counted = Record {
        output_tokens: Some(97),
        event_tokens: Some([vec![1], vec![4; 24]].concat()),
        ..uncounted.clone()
    };
    for cut_off in [uncounted, counted] {
        let rates = analyse(&[finished.clone(), cut_off]).figures.rates;
        assert_eq!(rates.output_tokens_per_s, Some((397.0 + 97.0) / 5.0));
    }
}

#[test]
fn failures_are_grouped_by_their_words_in_a_bounded_list() {
    let counts = |messages: &[String]| {
        let failed = |message: &String| Record {
            status: Status::Failed,
            error: Some(Failure::new(FailureKind::Http, message)),
            ..even(0, 1, 1)
        };
        let records: Vec<Record> = messages.iter().map(failed).collect();
        analyse(&records).figures.errors.iter().map(|group| group.count).collect::<Vec<_>>()
    };
    let few = ["slot 1 is busy", "too long", "slot 2 is busy"].map(str::to_owned);
    assert_eq!(counts(&few), [2, 1]);

    let distinct: Vec<String> = (1..=80).map(|length| "x".repeat(length)).collect();
    let groups = counts(&distinct);
    assert_eq!(groups.len(), 51);
    assert_eq!(groups[0], 30);
}

#[test]
fn failures_stay_out_of_latencies_and_never_read_as_zero() {
    let failed = Record { status: Status::Failed, ..even(0, 5, 1) };
    let figures = analyse(&[failed.clone(), even(0, 10, 100)]).figures;
    assert_eq!(figures.of(&TTFT).unwrap().mean, 100.0);
    assert_eq!(figures.rates.output_tokens_per_s, Some(10.0));
    let figures = analyse(&[failed]).figures;
    assert_eq!(figures.rates.output_tokens_per_s, None);
    assert_eq!(figures.rates.requests_per_s, None);
    assert_eq!(figures.of(&TTFT), None);
}

#[test]
fn one_stall_is_the_longest_gap() {
    let stall = |token: u64| if token > 250 { 1990 } else { 0 };
    let cell = analyse(&[request(0, (1..=500).map(|token| token * 10 + stall(token)))]);
    assert_eq!(cell.figures.stream.itl_ms.unwrap().max, 2000.0);
}

#[test]
fn waiting_behind_a_limit_shows_from_planned() {
    let waited = |index: u64| Record { planned_us: index * 100_000, ..even(index * 500, 5, 100) };
    let pacing = Pacing::Open { rate: 10.0, arrival: Arrival::Poisson, most: Some(1) };
    let records: Vec<Record> = (0..8).map(waited).collect();
    let cell = analyse_at(Load { pacing, ..Load::default() }, &records);
    assert_eq!(cell.figures.of(&E2E).unwrap().max, 500.0);
    assert_eq!(cell.figures.of(&E2E_PLANNED).unwrap().max, 3300.0);
    assert!(cell.warns(Code::Backlog) && !cell.warns(Code::ClientBound));
}

#[test]
fn a_limit_that_held_nothing_back_is_no_backlog_however_late_the_client_was() {
    let pacing = Pacing::Open { rate: 1.0, arrival: Arrival::Poisson, most: Some(1) };
    for lag_ms in [0, 200] {
        let sent_late = |second: u64| Record {
            planned_us: second * 1_000_000,
            ready_us: second * 1_000_000,
            ..even(second * 1000 + lag_ms, 5, 100)
        };
        let records: Vec<Record> = (0..8).map(sent_late).collect();
        assert!(!analyse_at(Load { pacing, ..Load::default() }, &records).warns(Code::Backlog));
    }
}

/// The verdict for one request every 500 ms on a server with one slot. Each reply is (tokens, step in ms).
fn sustained_by_one_slot(replies: impl IntoIterator<Item = (u64, u64)>) -> Option<Verdict> {
    let mut records = Vec::new();
    let mut free_at = 0;
    for (index, (tokens, step)) in (0..).zip(replies) {
        let sent = index * 500;
        let wait = u64::saturating_sub(free_at, sent);
        records.push(request(sent, (1..=tokens).map(|token| wait + token * step)));
        free_at = sent + wait + tokens * step;
    }
    let pacing = Pacing::Open { rate: 2.0, arrival: Arrival::Constant, most: None };
    analyse_at(Load { pacing, ..Load::default() }, &records).verdicts.sustained
}

#[test]
fn an_overload_that_the_order_of_the_lengths_could_explain_is_inconclusive() {
    // Both take 550 ms for a request, on average.
    assert_eq!(sustained_by_one_slot([(55, 10); 40]), Some(Verdict::No));
    let uneven = [[(10, 10); 5], [(100, 10); 5]].concat().repeat(4);
    assert_eq!(sustained_by_one_slot(uneven), Some(Verdict::Unknown(Reason::QueueMayGrow)));
}

#[test]
fn a_backlog_that_begins_late_in_a_cell_is_seen() {
    assert_eq!(sustained_by_one_slot([(40, 10); 100]), Some(Verdict::Yes));
    let slowing = (0..100).map(|index| (40, if index < 70 { 10 } else { 15 }));
    assert_eq!(sustained_by_one_slot(slowing), Some(Verdict::No));
}

#[test]
fn the_uncertainty_of_a_mean_length_is_its_margin_of_error() {
    // A mean of 200 with a standard error of 25.82. Student's t for sixteen replies is 2.131.
    let records: Vec<Record> =
        [100, 300].repeat(8).iter().map(|&tokens| even(0, tokens, 10)).collect();
    assert_near(analyse(&records).jobs.reply_length_margin, 2.131 * 25.82 / 200.0, 0.001);
}

#[test]
fn a_stall_is_never_longer_than_the_prefill_that_the_server_reports() {
    // Two streams start in turn, and every step in which a stream starts is slow by chance.
    let stall_share = |prefill_ms| {
        let records = (0..40).map(|index| Record {
            server: ServerFigures { prefill_ms: Some(prefill_ms), ..ServerFigures::default() },
            ..request(index * 70, [30, 40, 50, 60, 70, 100, 110, 120, 130, 140])
        });
        analyse_at(Load::closed(2), &Vec::from_iter(records)).stall_share.unwrap()
    };
    assert!(stall_share(20.0) > 0.15);
    assert_near(stall_share(1.0), 1.0 / 110.0, 0.05);
}

#[test]
fn a_long_prefill_is_no_pause_even_beside_a_cached_prompt_that_was_cut_off() {
    // One stream is silent from 1 s to 1.5 s, while another request's prompt is read.
    let pauses = |input_tokens| {
        let stream = request(0, (1..=100).chain(150..=300).map(|step| step * 10));
        let quick = Record { input_tokens: Some(1000), ..even(100, 5, 10) };
        let long = Record { input_tokens: Some(input_tokens), ..request(1000, [500, 510]) };
        let cut_off =
            Record { status: Status::CutOff, input_tokens: Some(50_000), ..even(2000, 5, 10) };
        analyse(&[stream, quick, long, cut_off]).pauses.map(|pauses| pauses.count)
    };
    assert_eq!([50_000, 1000].map(pauses), [None, Some(1)]);
}

#[test]
fn few_requests_and_short_replies_raise_warnings() {
    assert!(analyse(&vec![even(0, 5, 10); 20]).warns(Code::FewSamples));
    assert!(analyse(&vec![even(0, 5, 10); 100]).warnings.is_empty());
    let requested = Requested { output_tokens: Some(512), forced: true, ..Requested::default() };
    let cell = analyse(&[Record { requested, ..even(0, 24, 10) }]);
    assert!(cell.warns(Code::ShortOutput) && cell.figures.totals.output == 24);
}

/// A closed loop of 1,000 tokens in and 128 out against the simulator's engine, with the
/// staggered warm-up that the workload gives it.
fn closed_loop(settings: Settings, load: &Load) -> Vec<Record> {
    let slots = load.concurrency().unwrap();
    let mut batch = Batch::new(settings, 0, 1.0);
    let mut schedule = Schedule::new(load, 0, None);
    let mut records: Vec<Record> = Vec::new();
    let mut now = 0;
    let mut free = slots;
    loop {
        for _ in 0..mem::take(&mut free) {
            let Some(ticket) = schedule.next(now) else { break };
            let output_tokens = if ticket.phase == Phase::Warmup {
                128 * (ticket.index as u32 + 1) / slots
            } else {
                128
            };
            let owner = records.len();
            batch.submit(Request {
                owner,
                eligible: now,
                input_tokens: 1000,
                output_tokens,
                blocks: Vec::new(),
                reads_cache: false,
                seed: 0,
            });
            records.push(Record {
                phase: ticket.phase,
                planned_us: now / 1000,
                sent_us: Some(now / 1000),
                output_tokens: Some(output_tokens),
                ..Record::default()
            });
        }
        let next = batch.advance(now, now, |&owner, progress| {
            let record = &mut records[owner];
            record.ended_us = now / 1000;
            record.events_us.push(record.ended_us - record.sent_us.unwrap());
            free += u32::from(Some(progress.produced) == record.output_tokens);
            true
        });
        match next {
            Some(next) => now = next,
            None if free == 0 => return records,
            None => {}
        }
    }
}

#[test]
fn the_steady_rate_is_the_servers_capacity_for_any_length_of_window() {
    let settings = Settings {
        prefill: Span(50_000),
        step: Span(20 * MILLISECOND),
        step_per_request: Span(0),
        ..Default::default()
    };
    // Every 32 requests cost 32 prefills of 50 ms, and 127 steps of 20 ms.
    let capacity = 32.0 * 128.0 / (32.0 * 0.05 + 127.0 * 0.02);
    for seconds in [None, Some(17u64), Some(19), Some(23), Some(30), Some(61)] {
        let duration = seconds.map(|seconds| Span(seconds * SECOND));
        let load =
            Load { duration, requests: duration.is_none().then_some(160), ..Load::closed(32) };
        let cell = analyse_at(load.clone(), &closed_loop(settings.clone(), &load));
        assert_near(cell.steady.unwrap().output_tokens_per_s, capacity, 0.05);
    }
}

#[test]
fn the_bins_of_the_time_series_add_up_to_the_total() {
    let mut records: Vec<Record> = (0..30)
        .map(|index| Record { output_tokens: Some(333), ..even(index * 700, 100, 13) })
        .collect();
    records[0].phase = Phase::Warmup;
    records[1].status = Status::Failed;
    records[2].events_us.clear();
    let cell = analyse(&records);
    let bins = &cell.detail.series;
    let tokens = bins.iter().map(|bin| bin.output_tokens).sum();
    assert_near(tokens, cell.figures.totals.output as f64, 1e-9);
    let seconds_in_flight = bins.iter().map(|bin| bin.in_flight * bin.duration_s).sum();
    assert_near(seconds_in_flight, 30.0 * 1.3, 1e-9);
}

#[test]
fn a_slot_limit_is_inferred_and_slow_prefill_is_not_taken_for_one() {
    let limit = |slots, streams| {
        let load = Load { requests: Some(320), ..Load::closed(streams) };
        let records = closed_loop(Settings { slots, ..Settings::default() }, &load);
        analyse_at(load, &records).server.slot_limit
    };
    assert_eq!(
        [limit(16, 32), limit(1, 4), limit(16, 16), limit(256, 64)],
        [Some(16), Some(1), None, None]
    );
    // One prompt per second completes its prefill, and then decodes for five seconds.
    let records: Vec<Record> = (0..100u64)
        .map(|index| {
            let sent = if index < 32 { 0 } else { (index - 26) * 1000 };
            request(sent, (0..=50).map(|token| (index + 1) * 1000 + token * 99 - sent))
        })
        .collect();
    assert_eq!(analyse_at(Load::closed(32), &records).server.slot_limit, None);
}

#[test]
fn under_a_rate_a_session_is_a_user_while_it_pauses_too() {
    // Ten sessions begin per second. Each session has two replies of 100 ms, with a pause of 800 ms between
    // them.
    let turn = |session: u64, turn: u32| {
        let start_us = 100_000 * session + 900_000 * u64::from(turn - 1);
        let mut record = Record {
            index: session,
            session: Some(session.to_string()),
            turn: Some(turn),
            planned_us: start_us,
            ready_us: start_us,
            sent_us: Some(start_us),
            ended_us: start_us + 100_000,
            events_us: vec![50_000, 100_000],
            output_tokens: Some(2),
            ..Record::default()
        };
        record.requested.turns = Some(2);
        record
    };
    let records: Vec<Record> = (0..50).flat_map(|it| [turn(it, 1), turn(it, 2)]).collect();
    assert_near(analyse_at(Load::open(10.0), &records).users().unwrap(), 10.0, 1e-6);
}
