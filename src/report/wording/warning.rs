//! Warnings. The text says what was seen and how that affects the figures. The advice says what to change.

use super::bottleneck::kv_cache_caveat;
use super::phrases::{as_sentence, how_often, list, of_total, time};
use super::statement::Statement;
use super::verdict::inconclusive;
use super::{health, node, soak};
use crate::model::counted::Counted;
use crate::model::output_check::{BadReply, Damage};
use crate::model::results::reuse::LossCause;
use crate::model::results::warning::{
    Affected, ClientSymptom, Job, Question, ThroughputChange, Warning,
};
use crate::model::text::{count, counted, number, percent, shorten};
use crate::model::validity::Defect;
use itertools::Itertools;

/// The most characters of a server's error that a warning quotes.
const LONGEST_QUOTE: usize = 240;

const MARGIN_INCLUDES_IT: &str = "The margin of error includes this change.";

fn say(text: impl Into<String>) -> Statement {
    Statement::new("Warning", text)
}

fn replies(affected: Affected) -> String {
    format!("{} replies", of_total(affected))
}

pub fn of(warning: &Warning) -> Statement {
    use Warning::*;
    match warning {
        RequestsFailed { requests, commonest_error, with_that_error } => {
            let error = shorten(&commonest_error.to_string(), LONGEST_QUOTE);
            let which = if *with_that_error == requests.count {
                "The error".to_owned()
            } else {
                format!("The most common error ({})", counted(*with_that_error, "request"))
            };
            say(format!(
                "{} requests failed. The latencies exclude them. {which}: {error}",
                of_total(*requests)
            ))
        }
        WarmupFailed { requests, error } => say(format!(
            "{} failed during the warm-up: {}",
            counted(*requests, "request"),
            shorten(&error.to_string(), LONGEST_QUOTE)
        )),
        CorruptOutput { probes, example, cell_id } => say(format!(
            "The output check found {} probe replies corrupt. {}",
            of_total(*probes),
            bad_reply(example)
        ))
        .advise(format!("Read the full replies in cells/{cell_id}/probes.jsonl.")),
        OutputUnchecked { reason } => {
            say(format!("The output check is inconclusive: {}", as_sentence(reason)))
        }
        InvalidReplies { replies: invalid, defects, was_checked } => {
            let kinds = defects
                .iter()
                .map(|(&kind, &replies)| format!("{} {}", count(replies), defect(kind)));
            let check = if *was_checked {
                ""
            } else {
                " Add --check-outputs to test whether the load causes them."
            };
            say(format!(
                "{} are invalid: {}. An invalid reply fails the SLO.",
                replies(*invalid),
                list(kinds)
            ))
            .advise(format!("Add --save-output to read the replies.{check}"))
        }
        TruncatedReplies(cut) => say(format!(
            "{} reached max_tokens before their JSON or tool call was complete. They do not count \
             as invalid.",
            replies(*cut)
        ))
        .advise("Raise --output-tokens, or the max_tokens of the rows."),
        ClientBound { symptoms, generates_images } => client(symptoms, *generates_images),
        NeverLeftTheClient { requests } => say(format!(
            "The client could not open connections for {}. The figures describe the client, not \
             the server.",
            requests.map_or("some requests".to_owned(), |requests| counted(requests, "request"))
        )),
        LoadNotReached { sent, job, concurrency } => {
            let noun = match job {
                Job::Request => "request",
                Job::Conversation => "conversation",
                Job::Session => "session",
            };
            say(format!(
                "The cell measured only {}, so it did not reach concurrency {concurrency}.",
                counted(*sent, noun)
            ))
            .advise("Raise --requests or --duration, or remove both flags.")
        }
        Backlog { concurrency, from_send_ms, from_plan_ms } => say(format!(
            "Requests waited in the client, which allowed only {concurrency} at once. The slowest \
             request took {} without that wait, and {} with it.",
            time(*from_send_ms),
            time(*from_plan_ms)
        ))
        .advise("Raise --concurrency, or lower --rate."),
        Censored { cut_off, unsent, has_drain } => {
            say(format!("{} did not finish before the cell ended.", counted(*cut_off, "request")))
                .and((*unsent > 0).then(|| format!("Another {} were never sent.", count(*unsent))))
                .and(Some("The slowest requests are missing, so the latencies are too low."))
                .or_advise(has_drain.map(|has_drain| {
                    if has_drain { "Raise --drain, or lower the load." } else { "Lower the load." }
                }))
        }
        Buffered(buffered) => say(format!(
            "{} arrived in large blocks, probably from a buffering proxy. Their TTFT is too high, \
             and they have no TPOT.",
            replies(*buffered)
        ))
        .advise(
            "Turn off the buffering (nginx: proxy_buffering off), or connect to the server \
             directly.",
        ),
        BodyHeldOpen { wait_ms } => say(format!(
            "The server or a proxy kept each reply open for {} after its last event. The next \
             request had to wait, which lowers the throughput. The latencies are not affected.",
            time(*wait_ms)
        )),
        TokensEstimated { replies: uncounted, counted: Counted::Input } => say(format!(
            "{} had no token counts, or counted characters. Input tokens may be estimates. Inputs \
             per second and latencies are exact.",
            replies(*uncounted)
        ))
        .advise("Give --tokenizer to count the tokens."),
        TokensEstimated { replies: uncounted, .. } => say(format!(
            "{} had no token counts. Their lengths are estimates, at one token per event.",
            replies(*uncounted)
        ))
        .advise(
            "Check that the server and any gateway return usage (stream_options.include_usage).",
        ),
        ShortOutput { replies: short, mean_tokens } => say(format!(
            "{} were shorter than requested. The mean length was {mean_tokens} tokens, and the \
             figures use the real lengths.",
            replies(*short)
        ))
        .advise(
            "Check that the input and output fit the context, and that this --api can force a \
             length.",
        ),
        SilentTail(silent) => say(format!(
            "{} ended with tokens that the server generated but did not send. TPOT and E2E \
             include those tokens, and ITL does not.",
            replies(*silent)
        ))
        .advise("Use --api completions to receive every token."),
        NoAnswer { replies: unanswered, has_reasoning: false } => say(format!(
            "{} had no answer text. The server may be broken, or the replies may hold only \
             end-of-text tokens or hidden reasoning.",
            replies(*unanswered)
        ))
        .advise(
            "Add --check-outputs, or use --dataset builtin, to test whether the output is correct.",
        ),
        NoAnswer { replies: unanswered, has_reasoning: true } => {
            say(format!("{} ended before the answer began.", replies(*unanswered))).advise(
                "If the model was still reasoning, raise --output-tokens or use --thinking off.",
            )
        }
        ThinkingIgnored(reasoned) => say(format!(
            "{} contain reasoning, although thinking was off. Some models, such as DeepSeek-R1 \
             and gpt-oss, always reason.",
            replies(*reasoned)
        ))
        .advise("Remove --thinking, or lower the reasoning effort with --extra-body."),
        Repetition { replies: looping, has_forced_length } => say(format!(
            "{} ended in a loop. Loops make speculative decoding look faster than it is.",
            replies(*looping)
        ))
        .advise(if *has_forced_length {
            "A forced length often causes loops: use --dataset. To test whether the load causes \
             them, add --check-outputs."
        } else {
            "Add --save-output to read the replies. Greedy decoding or a damaged model can cause \
             loops."
        }),
        CacheHits { replies: cached, hit_rate, are_whole_prompts } => {
            let which = cached.map_or("Some requests".to_owned(), |cached| {
                format!("{} requests", of_total(cached))
            });
            let statement = say(format!(
                "{which} hit the prefix cache unexpectedly ({} of all input tokens).",
                percent(*hit_rate)
            ));
            if *are_whole_prompts {
                statement
                    .and(Some(
                        "TTFT is too low, unless the server disaggregates prefill and decode.",
                    ))
                    .advise(
                        "With disaggregated serving, give the workers' metrics with \
                         --metrics-url. Otherwise use a new --salt.",
                    )
            } else {
                statement.and(Some("TTFT is too low.")).advise(
                    "Use a new --salt, and check that no gateway removes cache_salt. Shared tools \
                     at the start of the chat template also cause hits.",
                )
            }
        }
        CacheNotReported => {
            say("The server does not report cached tokens, so the cache hit rate is unknown.")
                .advise("Start vLLM with --enable-prompt-tokens-details.")
        }
        PrefixNotCached { expected, hit_rate } => say(format!(
            "The cache hit rate is {}, but {} of the input should have been cached.",
            percent(*hit_rate),
            percent(*expected)
        ))
        .advise(
            "Check that prefix caching is on, that the cache is large enough, and that its blocks \
             are shorter than the prefix.",
        ),
        CacheBelowIdeal { ideal, hit_rate, cause, sends_session_ids } => {
            cache_loss(*hit_rate, *ideal, *cause, *sends_session_ids)
        }
        ShortBatches { batch, mean_texts } => say(format!(
            "Requests had {mean_texts:.1} texts on average, because the rows have fewer than \
             {batch}."
        ))
        .advise("Lower --batch, or use rows with longer lists."),
        ImagesIgnored => {
            say("Images added no input tokens. The server or a gateway may be dropping them.")
                .advise("Check that the model accepts images.")
        }
        InputLength(wrong) => say(format!(
            "For {} prompts, the server's token count differs from the requested length by over \
             1%. The figures use the server's counts.",
            of_total(*wrong)
        ))
        .advise("If you gave --tokenizer, check that it belongs to this model."),
        RowsUnsendable(rows) => say(format!(
            "Some rows of the trace were not sent, so the load is lower than recorded: {}.",
            rows.iter()
                .map(|(reason, rows)| format!("{} because {reason}", count(*rows)))
                .join("; ")
        )),
        OtherTraffic { server_tokens, client_tokens } => say(format!(
            "Another client was using the server, which makes the server look slower. The server \
             generated {} tokens, and this test received {}.",
            count(*server_tokens),
            count(*client_tokens)
        ))
        .advise("Measure again when the server is idle."),
        NotFreed => say("The server kept generating for cancelled requests, so the real load was \
                         higher than shown.")
        .advise("Test without the proxy, which may not pass on a closed connection."),
        CountersReset => say("The server's counters decreased during the cell, so figures from \
                              its metrics may be wrong. Either the server restarted, or several \
                              servers answer /metrics in turn."),
        CountersTooLow { server_tokens, client_tokens } => say(format!(
            "The test received {} tokens, but the server's metrics count only {}. The metrics may \
             cover only one of several replicas.",
            count(*client_tokens),
            count(*server_tokens)
        ))
        .advise("Give each replica's metrics with --metrics-url."),
        GpuFault { gpus, fault } => health::fault(gpus, *fault),
        GpuNotice { gpus, notice } => health::notice(gpus, *notice),
        GpuCountsDiffer(counts) => health::counts_differ(counts),
        Outlier(speed) => node::outlier("This server", *speed),
        AboveHardwareLimit(traffic) => health::above_hardware_limit(*traffic),
        Soak { change, counted } => soak::change(*change, *counted),
        GpusUnread { share_of_readings } => say(format!(
            "{} of the GPU readings are missing. The GPU figures cover only the other readings.",
            percent(*share_of_readings)
        ))
        .advise("Check that the exporter at --dcgm-url is running."),
        GpusNotFound { error } => say(format!(
            "The GPUs could not be read at the start of the cell, so GPU figures are missing or \
             incomplete: {}",
            as_sentence(error)
        )),
        GpusIdle { idle, total } => say(format!(
            "{} of {total} GPUs did no work (index {}), but the GPU figures include them. They \
             may belong to another program.",
            idle.len(),
            idle.iter().join(", ")
        ))
        .advise("Name the server's GPUs with --gpus."),
        SentAgain { requests } => say(format!(
            "The client resent {} after a connection reset. If the server had already read the \
             requests, they were failures.",
            counted(*requests, "request")
        ))
        .advise("Look for resets in the logs of the server and its proxy."),
        StampsShared => say("Several streams shared each connection, so TTFT and ITL may be \
                             wrong by a few milliseconds.")
        .advise("Remove --multiplex for exact times."),
        NetworkDelay { round_trip_ms, share, is_streamed } => say(format!(
            "The network's round trip of {} is {} of the median {}.",
            time(*round_trip_ms),
            percent(*share),
            if *is_streamed { "TTFT" } else { "E2E" }
        ))
        .advise("To measure only the server, run inferload closer to the server."),
        Drift(change) => {
            let cause = if change.to < change.from {
                "getting hot or filling its cache"
            } else {
                "warming up"
            };
            say(format!(
                "Throughput drifted {} over {} s. The server may be {cause}. {MARGIN_INCLUDES_IT}",
                from_to(change),
                number(change.during.end - change.during.start)
            ))
            .advise("Measure for longer, or raise --warmup.")
        }
        ChangedDuringLevel(change) => say(format!(
            "Throughput changed suddenly {}, between {} s and {} s into the level. \
             {MARGIN_INCLUDES_IT}",
            from_to(change),
            number(change.during.start),
            number(change.during.end)
        ))
        .advise("Use a long --duration, and a --warmup that lasts until after the change."),
        ChangedDuringRun { later_speeds, is_at_last_speed } => {
            let speeds = later_speeds.iter().map(|&speed| percent(speed)).join(", then to ");
            let statement =
                say(format!("The server's speed changed during the run, from 100% to {speeds}."));
            if *is_at_last_speed {
                statement.and(Some("The figures were measured at the last speed."))
            } else {
                statement.and(Some(MARGIN_INCLUDES_IT)).advise(
                    "Check the cooling, and stop other programs on the server's machine. To \
                     accept a larger change, raise --within.",
                )
            }
        }
        FasterUnderLoad { gain, lower_load, higher_load } => say(format!(
            "The server's speed changed during the run: each request was {} faster at \
             {higher_load} than at {lower_load}.",
            percent(*gain)
        ))
        .advise("Measure again while nothing else uses the server's machine."),
        Pauses { pauses, is_level_too_short } => say(format!(
            "The server paused all streams {} in {} s. The longest pause was {}.",
            how_often(pauses.count),
            number(pauses.watched_s),
            time(pauses.longest_s * 1e3)
        ))
        .and(Some(if *is_level_too_short {
            "This level was too short to include the pauses, so its margin of error and SLO \
             verdict allow for them."
        } else {
            "The figures include the pauses."
        })),
        SyntheticSpeculation { has_synthetic_prompts } => say(format!(
            "Speculative decoding was measured with {}. Acceptance will differ with real traffic.",
            if *has_synthetic_prompts { "synthetic prompts" } else { "forced reply lengths" }
        ))
        .advise("Use --dataset with your own file or with builtin, and do not force the length."),
        FieldsLeftOut(fields) => say(format!(
            "The server rejects these fields, so the requests omit them: {}.",
            fields.iter().map(|field| field.name()).join(", ")
        )),
        NotSustained { has_too_many_failures, is_of_a_search } => say(if *has_too_many_failures {
            "The server cannot sustain this load: too many requests failed."
        } else {
            "The server cannot sustain this load. Its queue kept growing, so a longer test would \
             show higher latencies."
        })
        .or_advise((!is_of_a_search).then_some("Lower the load, or use --rate auto.")),
        SpeedUnchecked => say("The run ended before it checked that the server's speed is stable.")
            .advise("To finish the run, repeat its command with -o FOLDER --resume."),
        Inconclusive { question, load, reason } => {
            inconclusive("Warning", open_question(*question), *reason, load.as_deref())
        }
        FewSamples { requests, supports_p95, has_sessions } => say(format!(
            "Only {} finished, too few for a reliable {}.",
            counted(*requests, "request"),
            if *supports_p95 { "p99" } else { "p95 or p99" }
        ))
        .advise(if *has_sessions {
            "Measure for longer."
        } else {
            "Measure at least 100 requests: raise --requests or --duration."
        }),
        Imprecise { margin, target } => say(format!(
            "The margin of error is ±{:.1}%, above the target of ±{}. The server's speed or the \
             requests vary too much.",
            margin * 100.0,
            percent(*target)
        ))
        .advise("Give --within together with a long --duration, or accept the larger margin."),
        OneShard(shard) => {
            say(format!("These figures cover only shard {shard}, not the whole load."))
                .advise("Merge the shards with `inferload report`.")
        }
        ServerCap(limit) => say(format!(
            "The server is set to run only {} requests at once, and the others queue. Throughput \
             rose until that limit, so the hardware may do more.",
            limit.slots
        ))
        .and(kv_cache_caveat(limit))
        .advise(format!(
            "Raise {} to {}, then test concurrency above {}.",
            limit.setting,
            2 * limit.slots,
            limit.slots
        )),
        StillRising { load, is_of_a_search, has_slo } => say(format!(
            "Throughput is still rising at {load}, the highest tested load."
        ))
        .advise(match (is_of_a_search, has_slo) {
            (true, _) => "Raise --search-limit or --search-time.",
            (false, true) => "To find the highest throughput, test higher values.",
            (false, false) => "Test higher values, or use -c auto.",
        }),
    }
}

fn open_question(question: Question) -> &'static str {
    match question {
        Question::MeetsSlo => "The SLO verdict is inconclusive.",
        Question::IsSustained => "Whether the server sustains this load is inconclusive.",
        Question::Performance => "The measurement is not valid.",
        Question::HighestWithinSlo => "The highest load that meets the SLO is inconclusive.",
        Question::HighestSustained => "The highest load that the server sustains is inconclusive.",
        Question::SweetSpot => "The sweet spot is inconclusive.",
    }
}

fn from_to(change: &ThroughputChange) -> String {
    format!("from {} to {} {}", number(change.from), number(change.to), change.counted.rate())
}

fn client(symptoms: &[ClientSymptom], generates_images: bool) -> Statement {
    let opening = if symptoms.iter().any(ClientSymptom::reduces_the_load) {
        "The client could not keep up, so these figures may not describe the server."
    } else {
        "The client was slow, which distorts some latencies."
    };
    let advice = match symptoms {
        [ClientSymptom::Paused { .. }, ..] => {
            "Measure again, and make sure that the client is not suspended or short of CPU."
        }
        _ if generates_images => {
            "Send fewer or smaller images, or share the load between machines with --shard."
        }
        _ => "Give the client its own cores with --cpus, raise --threads, or use another machine.",
    };
    say(format!("{opening} {}", symptoms.iter().map(symptom).join(" "))).advise(advice)
}

fn symptom(symptom: &ClientSymptom) -> String {
    match symptom {
        ClientSymptom::Paused { seconds } => format!(
            "The client was paused {}, for {:.1} s in total.",
            how_often(seconds.len() as u64),
            seconds.iter().sum::<f64>()
        ),
        ClientSymptom::BusyThread { share_of_a_core } => {
            format!("One client thread used {} of a core.", percent(*share_of_a_core))
        }
        ClientSymptom::LateSends { mean_ms, p95_ms } => {
            format!("Requests were sent {mean_ms:.0} ms late on average ({p95_ms:.0} ms at p95).")
        }
        ClientSymptom::LateReads { share_of_time, merged_reads } => {
            let effect = merged_reads
                .map_or("the streams had no kernel timestamps".to_owned(), |share| {
                    format!("{} of reads held several events", percent(share))
                });
            format!(
                "One client thread read its sockets late for {} of the time, and {effect}.",
                percent(*share_of_time)
            )
        }
        ClientSymptom::LateTokens { share, affects_ttft, affects_itl } => {
            let figures = [affects_ttft.then_some("TTFT"), affects_itl.then_some("ITL")];
            format!(
                "{:.1}% of {} were read late, which affects {}.",
                share * 100.0,
                if *affects_itl { "tokens" } else { "first tokens" },
                list(figures.into_iter().flatten())
            )
        }
        ClientSymptom::SlowUploads { p99_ms } => {
            format!("Uploads waited for each other, which adds {p99_ms:.0} ms to TTFT at p99.")
        }
    }
}

fn cache_loss(
    hit_rate: f64,
    ideal: f64,
    cause: Option<LossCause>,
    sends_session_ids: bool,
) -> Statement {
    let (reason, advice) = match cause {
        Some(LossCause::CacheSize) => (
            "The cache is too small, so it evicts sessions between their turns.",
            "Run fewer sessions, give the cache more memory, or turn on KV offloading.",
        ),
        Some(LossCause::Routing) => (
            "The router sends a session's turns to different servers.",
            if sends_session_ids {
                "Check that the router uses the header of --session-header."
            } else {
                "Use cache-aware routing, or send each session's id with --session-header."
            },
        ),
        None => (
            "The cause is unknown.",
            "Check that prefix caching is on, its block size, and any router. If a lower load \
             raises the hit rate, the cache is too small.",
        ),
    };
    say(format!(
        "The cache hit rate is {:.1}%, but {:.1}% is possible. {reason}",
        hit_rate * 100.0,
        ideal * 100.0
    ))
    .advise(advice)
}

/// The text follows a number of replies.
fn defect(defect: Defect) -> &'static str {
    match defect {
        Defect::Empty => "had no text",
        Defect::Loop => "repeated a few tokens in a loop",
        Defect::TokenCount => "had an impossible token count",
        Defect::NotJson => "did not parse as JSON",
        Defect::Schema => "did not match the JSON schema",
        Defect::MissingCall => "lacked the required tool call",
        Defect::MalformedCall => "had a malformed tool call",
    }
}

fn bad_reply(BadReply { damage, shared, reference, reply, .. }: &BadReply) -> String {
    let fault = match damage {
        Damage::Empty => "is empty",
        Damage::EndsEarly => "ends early",
        Damage::Loop => "ends in a loop",
        Damage::OtherRequest => "contains text from another request",
        Damage::WrongText => "has the wrong text",
    };
    let place =
        if shared.is_empty() { "At the start".to_owned() } else { format!("After {shared:?}") };
    let quote =
        |text: &str| if text.is_empty() { "nothing".to_owned() } else { format!("{text:?}") };
    if *damage == Damage::Empty {
        return "For example, one reply is empty.".to_owned();
    }
    format!(
        "For example, one reply {fault}. {place}, it has {}. The correct reply has {}.",
        quote(reply),
        quote(reference)
    )
}
