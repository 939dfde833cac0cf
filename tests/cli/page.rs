//! `report.html`: what it says with no scripts, and what it does in Chromium.

use crate::recorded::{Server, Trouble, record, report};
use crate::support::{Place, Run, Sim, figure};
use crate::telemetry::stand_in;
use itertools::Itertools;
use serde_json::{Value, json};
use std::process::Command;

const FLAGS: &str = "--headless --disable-gpu --no-first-run --disable-background-networking \
    --disable-component-update --enable-logging=stderr --window-size=1280,800 \
    --virtual-time-budget=5000 --dump-dom";

/// What the tests' scripts may use.
const AIDS: &str = r#"
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const texts = (selector, root) => all(selector, root).map(node => node.textContent);
const seen = selector => all(selector).filter(node => node.checkVisibility());
const chart = words => seen("figure").find(figure => figure.firstChild.textContent.includes(words));
const press = (node, key) => node.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
// What a chart says of each of its points, by the keyboard.
const readouts = figure => [...new Set(Array.from({ length: 200 }, () => {
  press(figure.querySelector("svg"), "ArrowRight");
  return figure.querySelector(".readout").textContent;
}))];
const pause = () => new Promise(resume => setTimeout(resume, 200));
"#;

/// Opens a page at an address such as `out/report.html#TP=2`, and gives what this function's body returns.
fn in_chromium(place: &Place, address: &str, body: &str) -> Value {
    let (page, fragment) = address.split_once('#').unwrap_or((address, ""));
    let script = format!(
        "<script>{{ {AIDS} (async () => {{ {body} }})().then(found => \
         document.documentElement.textContent = `FOUND ${{JSON.stringify(found)}} END`) }}</script>"
    );
    place.write("tried.html", place.read(page) + &script);
    let mut chromium = Command::new("chromium");
    chromium.args(FLAGS.split_whitespace());
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", place.path("profile").display()));
    chromium.arg(format!("file://{}#{fragment}", place.path("tried.html").display()));
    let output = chromium.output().unwrap();
    // The page's policy forbids every request, and the console reports any that is tried.
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(place.read(page).contains("default-src 'none'") && !log.contains("CONSOLE"), "{log}");
    let dom = String::from_utf8(output.stdout).unwrap();
    let (_, found) = dom.split_once("FOUND ").unwrap();
    serde_json::from_str(&unescaped(found.rsplit_once(" END").unwrap().0)).unwrap()
}

fn unescaped(html: &str) -> String {
    html.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect()
}

/// The text of a page before its script, with a space for each tag.
fn without_scripts(run: &Run) -> String {
    let page = run.place.read("out/report.html");
    let body = page.split_once("<body>").unwrap().1.split_once("<script>").unwrap().0;
    let texts = body.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    unescaped(&texts.flat_map(str::split_whitespace).join(" "))
}

/// Four slots, each of which gives 50 tokens a second. At 8 a request waits 340 ms for its first.
fn sweep() -> Run {
    let server = Server { slots: 4, ..Server::with_step(20) };
    report(
        &[server],
        "-c 1,2,4,8 -n 200 --output-tokens 16",
        "--slo ttft.p90=100ms --title 'My node'",
    )
}

/// Two models at two tensor-parallel sizes and two lengths. One server dies at once.
fn campaign(title: &str) -> Run {
    let place = Place::new();
    let mut folders = Vec::new();
    for (model, size, step_ms) in [("a", 1, 20), ("a", 2, 8), ("b", 1, 40), ("b", 2, 25)] {
        let trouble = if step_ms == 25 { Trouble::Dies { at_ms: 1 } } else { Trouble::None };
        let labels = format!("--label model={title}{model} --label tensor_parallel={size}");
        let flags = format!("-c 1,4 -n 40 --input-tokens 512 --output-tokens 8,16 {labels}");
        folders.push(format!("{model}{size}"));
        record(
            &place,
            &folders[folders.len() - 1],
            &[Server { trouble, ..Server::with_step(step_ms) }],
            &flags,
        );
    }
    let output = place.inferload(&format!("report {} -o out --title '{title}'", folders.join(" ")));
    Run { results: place.json("out/results.json"), place, output }
}

#[test]
fn with_no_scripts_it_has_every_sentence_and_row_of_the_markdown() {
    let run = sweep();
    let page = without_scripts(&run);
    assert!(page.starts_with("My node"), "{page}");
    let lead = page.find("Concurrency 4 is the highest load that meets the SLO").unwrap();
    assert!(lead < page.find("weet spot").unwrap(), "{page}");
    assert!(
        page.contains("TTFT p90 ≤ 100ms SLO 1 20.0 ms met") && page.contains("8 340 ms missed"),
        "{page}"
    );
    let markdown = run.place.read("out/results.md");
    for line in markdown.lines().filter(|line| line.starts_with("- ") || line.starts_with("| ")) {
        let words = line[2..].replace(['|', '\\'], "").split_whitespace().join(" ");
        assert!(page.contains(&words), "{words}\n{page}");
    }
}

#[test]
fn a_campaign_opens_with_each_models_best_and_what_failed() {
    let page = without_scripts(&campaign("m"));
    let opening = page.split_once("Throughput against each user's speed").unwrap().0;
    // Four streams with a step of 8 ms give 500 tokens a second, on two GPUs.
    for words in [
        "2 models in 4 configurations had 16 cells, with prompts of 512 tokens, at concurrency 1 to 4",
        "TP2 250 500",
        "TP1 100 100",
        "each doubling of TP leaves a GPU 125% of",
        "What failed",
        "mb, TP2 failed 4",
    ] {
        assert!(opening.contains(words), "{words}\n{opening}");
    }
}

#[test]
fn under_an_slo_the_best_configuration_leads() {
    let place = Place::new();
    for (size, step_ms) in [(1, 40), (2, 10)] {
        let flags = format!("-c 1,4 -n 60 --output-tokens 16 --label tensor_parallel={size}");
        record(&place, &format!("tp{size}"), &[Server::with_step(step_ms)], &flags);
    }
    place.inferload("report tp1 tp2 -o out --slo ttft.p90=1s").exits(0);
    let lead =
        "<p class=\"lead\">Best throughput per GPU within the SLO for m: TP2 (200 tokens/s).";
    assert!(place.read("out/report.html").contains(lead));
}

#[test]
#[ignore = "needs Chromium"]
fn its_charts_have_the_figures_of_results_json() {
    let run = sweep();
    let script = r#"return { title: document.title, titles: texts("figcaption"),
        throughput: readouts(chart("Throughput reaches")), ttft: readouts(chart("TTFT p90")),
        words: texts("text", chart("TTFT p90")), rings: all(".ring", chart("TTFT p90")).length }"#;
    let found = in_chromium(&run.place, "out/report.html", script);
    assert_eq!((&found["title"], &found["rings"]), (&json!("My node"), &json!(1)));
    assert!(strings(&found["words"]).contains(&"SLO: 100 ms"), "{found}");
    assert_eq!(strings(&found["throughput"]).len(), run.cells().len());
    for (place, cell) in run.cells().iter().enumerate() {
        let load = format!("concurrency: {}", cell["concurrency"]);
        for (chart, path) in
            [("throughput", "headline.output_tokens_per_s"), ("ttft", "ttft_ms.p90")]
        {
            let said = strings(&found[chart])[place];
            assert!(
                said.starts_with(&load) && said.contains(&format!(": {:.0}", figure(cell, path))),
                "{said}"
            );
        }
    }
    assert!(strings(&found["ttft"])[3].ends_with("misses the SLO"));
}

#[test]
#[ignore = "needs Chromium"]
fn filters_stay_in_the_address_and_keep_the_focus_and_the_colours() {
    let run = campaign("m");
    let script = r#"
        const rows = () => seen("section:not(#conclusions) tr[data-row]").filter(row => /^[12]$/.test(row.cells[1].textContent)).map(row => row.cells[0].textContent + row.cells[1].textContent);
        const lines = () => all("polyline", chart("ma, 8 out: throughput reaches")).map(line => line.getAttribute("stroke"));
        const [before, colours, box] = [rows(), lines(), all("input[name=TP]")[1]];
        box.focus();
        box.click();
        const after = { rows: rows(), colours: lines(), address: location.hash, focus: document.activeElement == box };
        all("input[name=model]")[1].click();
        all("details").forEach(details => details.open = true);
        await pause();
        return { before, colours, after, unbuilt: all("details noscript").length, both: rows(), crosses: seen(".cross").length }"#;
    let found = in_chromium(&run.place, "out/report.html#model=ma", script);
    let kinds = |rows: &Value| strings(rows).into_iter().unique().join(" ");
    assert_eq!(
        [&found["before"], &found["after"]["rows"], &found["both"]].map(kinds),
        ["ma1 ma2", "ma2", "ma2 mb2"]
    );
    assert_eq!(found["after"]["colours"], json!([found["colours"][1]]));
    assert_eq!(
        (&found["after"]["address"], &found["after"]["focus"]),
        (&json!("#model=ma&TP=2"), &json!(true))
    );
    assert!(figure(&found, "crosses") > 0.0 && found["unbuilt"] == 0);
}

#[test]
#[ignore = "needs Chromium"]
fn tables_sort_and_cells_open_by_the_keyboard() {
    let run = sweep();
    let script = r#"
        const table = all("table").find(it => it.querySelector("[data-row]"));
        all("th button", table).find(it => it.textContent.startsWith("TTFT")).click();
        press(table.parentNode, "ArrowDown");
        press(document.activeElement, "Enter");
        const open = { address: location.hash, said: dialog.textContent, charts: all("figure > svg", dialog).length };
        dialog.close();
        await pause();
        return { open, address: location.hash, focus: document.activeElement.cells[0].textContent }"#;
    let found = in_chromium(&run.place, "out/report.html", script);
    let address = format!("#cell={}", run.cells()[3]["id"].as_str().unwrap());
    assert_eq!(
        [&found["open"]["address"], &found["address"], &found["focus"]],
        [&address, "", "8"]
    );
    let said = found["open"]["said"].as_str().unwrap();
    assert!(
        said.contains("Inside concurrency 8")
            && said.contains("200 ok")
            && figure(&found, "open.charts") >= 3.0,
        "{said}"
    );
    let linked =
        in_chromium(&run.place, &format!("out/report.html{address}"), "return dialog.open");
    assert_eq!(linked, true);
}

#[test]
#[ignore = "needs Chromium"]
fn the_nearest_point_is_shown_and_a_chart_is_saved_whole() {
    let script = r#"
        const figure = chart("Throughput reaches");
        const { x, y } = all("circle", figure)[1].getBoundingClientRect();
        const touch = { clientX: x + 14, clientY: y - 9, pointerType: "touch" };
        figure.querySelector("svg").dispatchEvent(new PointerEvent("pointerdown", touch));
        let file;
        download = text => file = new DOMParser().parseFromString(text, "image/svg+xml");
        figure.querySelector("button").click();
        return [texts(".readout", figure)[0], texts("text", file)[0], `${all("polyline", file).length} ${all("[fill^=var]", file).length}`]"#;
    let found = in_chromium(&sweep().place, "out/report.html", script);
    let [point, title, counts] = strings(&found)[..] else { panic!("{found}") };
    assert!(
        point.starts_with("concurrency: 2") && title.starts_with("Throughput reaches 200"),
        "{found}"
    );
    assert_eq!(counts, "1 0");
}

#[test]
#[ignore = "needs Chromium"]
fn text_from_users_and_servers_stays_text() {
    const MARKUP: &str = "</script></title><!--<b/onclick=\"x\">&lt;$&";
    let run = campaign(MARKUP);
    let script = r#"
        openCell(0);
        all("input[name=model]")[0].click();
        return { tags: all("b, [onclick]").length, rows: seen("tr[data-row]").length, title: document.title,
          said: [texts("h1")[0], texts("dialog h2")[0], texts("figcaption")[0], texts("label")[0]] }"#;
    let found = in_chromium(&run.place, "out/report.html", script);
    assert_eq!((&found["tags"], &found["title"]), (&json!(0), &json!(MARKUP)));
    assert!(
        figure(&found, "rows") > 0.0
            && strings(&found["said"]).iter().all(|it| it.contains(MARKUP)),
        "{found}"
    );

    let mock = crate::mock::Mock::start(|_, response| response.page(500, MARKUP));
    let failed = Run::against(&mock.url, "-n 2 --warmup 0", 1);
    let found = in_chromium(
        &failed.place,
        "out/report.html",
        r#"return [all("b").length, texts(".failed td, #lone .warning")]"#,
    );
    assert!(found[0] == 0 && strings(&found[1]).iter().any(|it| it.contains("onclick")), "{found}");
}

#[test]
#[ignore = "needs Chromium"]
fn gpus_and_speculation_have_charts() {
    let (sim, place) = (Sim::start("--draft-tokens 3 --acceptance 1"), Place::new());
    let run = format!(
        "run --url {} -c 1,2 -d 2s --output-tokens 33 --sample-every 100ms -o out",
        sim.url
    );
    place.spawn_after(&stand_in("b300"), &run).wait().exits(0);
    let script = r#"return [...["GPU use", "power in watts", "Acceptance", "first token is accepted"]
        .map(words => readouts(chart(words)).at(-1)), texts(".tested")[0]]"#;
    let found = in_chromium(&place, "out/report.html", script);
    let wanted = [
        "GPU use, %: 90",
        "watts: 3,600",
        "acceptance, %: 100",
        "draft: 3 · accepted, %: 100",
        "8 × NVIDIA B300",
    ];
    for (said, words) in strings(&found).into_iter().zip_eq(wanted) {
        assert!(said.contains(words), "{said}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_comparison_leads_with_the_best_and_names_its_lines() {
    let place = Place::new();
    for (name, step_ms) in [("first", 20), ("slow", 40), ("fast", 10)] {
        record(&place, name, &[Server::with_step(step_ms)], "-c 1,4 -n 60 --output-tokens 16");
    }
    place.inferload("compare first slow fast -o out").exits(0);
    let script = r#"return [texts(".lead")[0], texts("text", chart("throughput")).join(" "), readouts(chart("throughput")).at(-1)]"#;
    let found = in_chromium(&place, "out/report.html", script);
    let [lead, words, point] = strings(&found)[..] else { panic!("{found}") };
    assert!(lead.contains("fast has the best") && words.ends_with("slow fast"), "{found}");
    assert!(point.starts_with("fast · concurrency: 4 · throughput ÷ that of first: 2"), "{point}");
}

#[test]
fn under_other_limits_the_cheapest_is_chosen_again() {
    let place = Place::new();
    for (size, step_ms) in [(1, 30), (2, 10)] {
        let flags = format!(
            "-c 1,4 -n 60 --output-tokens 8,9,10,11,12,13,14 --label tensor_parallel={size}"
        );
        record(&place, &format!("tp{size}"), &[Server::with_step(step_ms)], &flags);
    }
    // Each carries four users. Only the larger makes a first token in 20 ms.
    let output = place.inferload("report tp1 tp2 -o out --slo ttft.p90=40ms --users 40");
    output.exits(0);
    let rows = place.read("out/results.md");
    assert!(
        rows.contains(
            "| TP1 | 133 | 133 | 4 | 33.3 | 30.0 ms | ≥ 4 | ≤ 10 | ≤ 10 | ≤ 20 (TP2) | ≤ 10 |"
        ),
        "{rows}"
    );
}

#[test]
fn a_comparison_says_what_was_tested_and_that_it_was_simulated() {
    let place = Place::new();
    for name in ["a", "b"] {
        place
            .inferload(&format!("run --sim -n 4 --output-tokens 2 --label hardware=H1 -o {name}"))
            .exits(0);
    }
    let output = place.inferload("compare a b -o out --markdown --title Mine");
    output
        .says("b against a, simulated")
        .says("a: Simulated vLLM · sim")
        .says("512 in, 2 out · H1 · 20");
    assert!(place.read("out/report.html").contains("<p class=\"tested\">a: Simulated vLLM"));
}
