//! Tests of `results.xlsx`, which read its XML directly.

use crate::recorded::{Server, assert_is, report};
use crate::support::Run;
use std::io::read_to_string;

fn part(run: &Run, name: &str) -> String {
    let file = std::fs::File::open(run.place.path("out/results.xlsx")).unwrap();
    read_to_string(zip::ZipArchive::new(file).unwrap().by_name(name).unwrap()).unwrap()
}

/// Each text between `start` and `end`.
fn between<'a>(xml: &'a str, start: &'a str, end: &str) -> Vec<&'a str> {
    xml.split(start).skip(1).map(|rest| rest.split(end).next().unwrap()).collect()
}

#[test]
fn the_workbook_has_a_summary_with_a_chart_and_then_the_report_columns() {
    let run =
        report(&[Server::with_step(20)], "-c 1,4 -n 100 --output-tokens 16 --label model==1+1", "");
    let book = part(&run, "xl/workbook.xml");
    assert_eq!(
        between(&book, "<sheet name=\"", "\""),
        ["summary", "report", "results", "failures", "environment"]
    );
    let chart = part(&run, "xl/charts/chart1.xml");
    let values =
        between(&chart, "<c:v>", "</c:v>").into_iter().filter_map(|it| it.parse::<f64>().ok());
    assert_is(values.fold(0.0, f64::max), 200.0);

    let (sheet, shared) =
        (part(&run, "xl/worksheets/sheet2.xml"), part(&run, "xl/sharedStrings.xml"));
    assert!(
        sheet.contains("state=\"frozen\"")
            && sheet.contains("<autoFilter")
            && !sheet.contains("<f>")
    );
    let texts = between(&shared, "<si>", "</si>");
    let cell = |name: &str| {
        let xml = between(&sheet, &format!("<c r=\"{name}\""), "</c>")[0].to_owned();
        let value: f64 = between(&xml, "<v>", "<")[0].parse().unwrap();
        if xml.contains("t=\"s\"") {
            texts[value as usize].to_owned()
        } else {
            value.round().to_string()
        }
    };
    let wanted =
        ["<t>model</t>", "<t>=1+1</t>", "<t>concurrency</t>", "4", "<t>TTFT_p50</t>", "20"];
    assert_eq!(["A1", "A2", "J1", "J3", "L1", "L3"].map(cell), wanted);
    assert!(part(&run, "xl/styles.xml").contains("&quot; ms&quot;"));
}
