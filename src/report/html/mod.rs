//! `report.html`: one offline file. Its conclusions and tables are plain HTML. A script draws the charts,
//! and adds filters, sorting and each cell's detail; it works out no figure.

mod cells;
mod markup;

use super::charts::{self, Chart, Section};
use super::comparison;
use super::contents::Contents;
use super::summary::Summary;
use super::text::plain;
use crate::answers::compare::lineup::Lineup;
use crate::model::text::counted;
use itertools::Itertools;
use markup::{definitions, escape, folded, folded_table, paragraphs, section, snippet, table};
use serde_json::{Value, json};

const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 4] = [
    include_str!("chart.js"),
    include_str!("cell.js"),
    include_str!("tables.js"),
    include_str!("page.js"),
];
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
const CONTROLS: &str = "<div id=controls></div><noscript><p class=note>Without JavaScript the charts have only their findings. All the figures are in the tables.</p></noscript>\n";

/// More warnings than this start folded.
const MOST_WARNINGS: usize = 4;

const METHOD: [(&str, &str); 19] = [
    (
        "Cell, level, curve",
        "A cell is one workload at one load. A level is a cell with its repeats, and a curve is the levels that differ only in load.",
    ),
    (
        "conc, in, out, TP",
        "The requests in flight; the tokens of each prompt and each reply; and the tensor-parallel size, which is how many GPUs share the model.",
    ),
    (
        "tok/s",
        "Throughput: the tokens a second that the server makes for all users together. A steady rate leaves out the warm-up and the drain.",
    ),
    (
        "Per user",
        "The tokens a second of one reply, once it has begun. TPOT is the same as a time for each token.",
    ),
    (
        "TTFT, E2E",
        "From sending a request to its first token, and to its last. p50 is the median, and 95% of requests are within p95.",
    ),
    (
        "ITL, step",
        "The gaps between the events that carry tokens, and the engine's time for a step. A cell opens to these, and to p99.",
    ),
    (
        "±",
        "Half the width of a 95% interval, which charts show as a whisker. A level is rough if it ended as soon as its verdict was plain.",
    ),
    (
        "Sweet spot",
        "The smallest concurrency that has nearly the best throughput, by default 95% of it.",
    ),
    (
        "Rank",
        "By throughput for each GPU. The first need not be the cheapest for a number of users, as another may carry more of them, each more slowly.",
    ),
    (
        "Ranges",
        "From the highest level that is well within the SLO to just below the lowest that misses it.",
    ),
    (
        "Twice, half as strict",
        "Estimates for an SLO with its times halved or doubled. A name in brackets is another configuration, of those that meet this SLO, that would then be the cheapest.",
    ),
    (
        "SLO",
        "The limits on latency that a load must meet. Each is judged by the request of that rank, with failures as the slowest, so its figure can differ a little from the same percentile elsewhere. In charts the highest load that does is ringed, and those that do not are hollow.",
    ),
    (
        "Users a server",
        "How many one server of a configuration carries within the SLO. It keeps the latencies 3.5% within their limits, so it can be below a level that only just met them. ≈ marks one that lies between two levels, and ≥ one with no level that was too much. A server is one instance of the engine, on as many GPUs as its TP.",
    ),
    (
        "Cost",
        "In the currency of the GPU price. Cost/M tok is for a million output tokens from a full server, its input included.",
    ),
    ("Frontier", "The points that no other beats in both throughput and each user's speed."),
    (
        "TP efficiency",
        "Throughput ÷ (that at the smallest tensor-parallel size × the ratio of the sizes).",
    ),
    (
        "Stalled",
        "What steps of decoding took beyond one with no prefill in it, while others' prompts were read.",
    ),
    ("Acceptance", "Under speculative decoding, accepted ÷ drafted tokens."),
    (
        "–",
        "Not measured. Failed requests are in no latency or rate, and a chart marks a failed cell with a cross.",
    ),
];

pub fn run(Contents { name, results, rows, summary, environment }: &Contents) -> String {
    let mut body = format!(
        "<header><h1>{}</h1>\n{}",
        escape(&name.title),
        paragraphs(&[name.tested.clone(), summary.heading.clone()], "tested")
    );
    body += &format!(
        "</header><main><section id=conclusions>{}</section>\n{CONTROLS}",
        conclusions(summary, if rows.is_a_campaign() { "answer" } else { "lead" })
    );
    let sections = charts::of_run(results, rows);
    let shown: String = summary.tables.iter().map(table).collect();
    let more = if rows.is_a_campaign() { folded_table } else { table };
    let figures = section("The figures", &(shown + &summary.details.iter().map(more).join("")));
    // A lone cell has little to chart, and is itself what there is to see.
    body += &match rows.cells.len() {
        1 => figures + "<section id=lone></section>\n" + &chart_sections(&sections),
        _ => chart_sections(&sections) + &figures,
    };
    let set_up = environment.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    body += &method(&summary.notes, &format!("<h3>Set-up</h3>{}", definitions(set_up)));
    page(&name.tab, &body, &sections, cells::data(rows))
}

pub fn comparison(lineup: &Lineup, title: Option<&str>) -> String {
    let summaries = comparison::overview(lineup);
    let (first, others) = summaries.split_first().expect("there is always one of them all");
    let title = title.unwrap_or(&first.heading);
    let tables = |summary: &Summary| {
        summary.tables.iter().map(table).chain(summary.snippets.iter().map(snippet)).join("")
    };
    let (lead, rest) = first.answers.split_at(first.answers.len().min(1));
    let tested = paragraphs(&comparison::what_was_tested(lineup), "tested");
    let mut body = format!(
        "<header><h1>{}</h1>{tested}</header><main><section id=conclusions>",
        escape(title)
    );
    body += &[paragraphs(lead, "lead"), tables(first), paragraphs(rest, "answer"), warnings(first)]
        .concat();
    body += &format!("</section>\n{CONTROLS}");
    let sections = charts::comparison::sections(lineup);
    body += &chart_sections(&sections);
    for summary in others {
        body += &section(
            &summary.heading,
            &(paragraphs(&summary.answers, "answer") + &tables(summary)),
        );
    }
    for (one, tables) in lineup.comparisons.iter().zip(comparison::in_full(lineup)) {
        let heading = format!("{} against {}, figure by figure", one.other, one.baseline);
        body += &section(&heading, &tables.iter().map(table).join(""));
    }
    body += &method(&first.notes, "");
    page(title, &body, &sections, json!({ "filters": [], "cells": [] }))
}

/// `first_class` is the style of the first sentence. In a campaign the table below it is what leads.
fn conclusions(summary: &Summary, first_class: &str) -> String {
    let (lead, rest) = summary.answers.split_at(summary.answers.len().min(1));
    let failed = format!("<div class=failed>{}</div>", table(&summary.failed));
    [
        paragraphs(lead, first_class),
        table(&summary.leaders),
        failed,
        paragraphs(rest, "answer"),
        warnings(summary),
    ]
    .concat()
}

fn warnings(summary: &Summary) -> String {
    let all = paragraphs(&summary.warnings, "warning");
    match summary.warnings.len() {
        ..=MOST_WARNINGS => all,
        many => folded(&counted(many as u64, "warning"), &all),
    }
}

/// Each chart's title is there for a reader with no scripts, too.
fn chart_sections(sections: &[Section]) -> String {
    let figure = |chart: &Chart| {
        format!("<figure><figcaption>{}</figcaption></figure>\n", escape(&chart.title))
    };
    let filled = sections.iter().filter(|it| !it.charts.is_empty());
    filled
        .map(|it| {
            section(
                it.heading,
                &format!("<div class=charts>{}</div>", it.charts.iter().map(figure).join("")),
            )
        })
        .collect()
}

fn method(notes: &[String], set_up: &str) -> String {
    let content = format!(
        "{}<h3>Definitions</h3>{}{set_up}",
        paragraphs(notes, "note"),
        definitions(METHOD.into_iter())
    );
    section("Method", &content) + "</main>\n"
}

fn page(title: &str, body: &str, sections: &[Section], mut data: Value) -> String {
    data["charts"] = json!(sections.iter().flat_map(|section| &section.charts).collect_vec());
    make_plain(&mut data["charts"]);
    // With no `<` in it, the data cannot end the script element.
    let data = data.to_string().replace('<', "\\u003c");
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>{}</title>\n<style>\n{STYLE}</style>\n<body>\n{body}\
         <script>\n\"use strict\";\nconst data = {data};\n{}</script>\n</html>\n",
        escape(title),
        SCRIPTS.concat()
    )
}

fn make_plain(json: &mut Value) {
    match json {
        Value::String(text) => *text = plain(text),
        Value::Array(items) => items.iter_mut().for_each(make_plain),
        Value::Object(members) => members.values_mut().for_each(make_plain),
        _ => {}
    }
}
