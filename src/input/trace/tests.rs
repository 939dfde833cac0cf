//! Traces in each format and unit, and traces that must be refused.

use super::*;
use serde_json::json;

const MOONCAKE: &str = "timestamp;input_length;output_length";
const AZURE: &str = "TIMESTAMP;ContextTokens;GeneratedTokens";
const BURST: &str = "Timestamp;Request tokens;Response tokens";

fn check(text: &str) -> Result<Trace, String> {
    let trace = Trace::read(&File::builtin(text), &Work::default(), &mut Vec::new());
    trace.map_err(|error| error.to_string())
}

fn table(header: &str, times: [&str; 2]) -> String {
    format!("{header}\n{};100;5\n{};100;5\n", times[0], times[1])
}

#[test]
fn a_gap_of_two_and_a_half_seconds_is_read_in_every_unit() {
    for (header, times) in [
        (MOONCAKE, ["0", "2500"]),
        (MOONCAKE, ["0.5", "2500.5"]),
        (MOONCAKE, ["1700000000", "1700000002.5"]),
        (BURST, ["45600", "45602,5"]),
        (BURST, ["1700000000000", "1700000002500"]),
        (AZURE, ["1700000000000000", "1700000002500000"]),
        (AZURE, ["1700000000000000000", "1700000002500000000"]),
        (AZURE, ["45600.5", "45600.50002894"]),
        (AZURE, ["2023-11-16 18:15:46", "2023-11-16 19:15:48.500 +01:00"]),
        (AZURE, ["2023/11/16 18:15:46", "2023/11/16 18:15:48.5"]),
        (AZURE, ["16.11.2023 18:15:46.0", "2023-11-16 18:15:48.5 UTC"]),
        (AZURE, ["16 Nov 2023 18:15:46", "November 16, 2023 18:15:48.5"]),
        (AZURE, ["16/Nov/2023:19:15:46 +0100", "2023-11-16T13:15:48.5-05:00"]),
        ("timestamp_s;input_length;output_length", ["0", "2.5"]),
        ("Timestamp (ms);input_tokens;output_tokens", ["0", "2500"]),
    ] {
        let trace = check(&table(header, times)).unwrap();
        let last = trace.entries().last().unwrap().unwrap();
        assert!(last.at.abs_diff(2_500_000_000) < 1000, "{header} {times:?}: {}", last.at);
    }
}

#[test]
fn ambiguous_or_damaged_times_are_refused() {
    for (header, times, expected) in [
        (
            "timestamp;input_tokens;output_tokens",
            ["20260510134559", "20260510134600"],
            "not Unix times",
        ),
        (MOONCAKE, ["0", "1.25"], "may be seconds"),
        (AZURE, ["11/12/2023 18:15:46", "11/12/2023 18:15:47"], "is not a time"),
        (BURST, ["45600.5", "45600.50002894"], "may be a spreadsheet's serial days"),
        (AZURE, ["45600.5", "45600.50003"], "too few decimals"),
        (AZURE, ["1.7E+12", "1.7E+12"], "lost its last digits"),
        (AZURE, ["2023-11-16 18:15", "2023-11-16 18:15"], "is not a time"),
        (AZURE, ["2023-11-16 18:15:46", "45246.76"], "is not in dates"),
    ] {
        let error = check(&table(header, times)).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

/// Builds a trace from pairs of an input length and a number of block ids.
fn with_blocks(rows: &[(u64, usize)]) -> String {
    let mut text = String::new();
    for &(input, ids) in rows {
        let ids = vec![1; ids];
        let row =
            json!({ "timestamp": 0, "input_length": input, "output_length": 1, "hash_ids": ids });
        text += &format!("{row}\n");
    }
    text
}

#[test]
fn the_size_of_a_block_follows_from_the_lengths() {
    for (rows, size) in [
        (&[(6758, 14), (100, 1)][..], 512),
        (&[(6758, 3), (6758, 14)], 512),
        (&[(128, 8), (170, 11)], 16),
        (&[(60, 1), (1000, 15)], 64),
    ] {
        assert_eq!(check(&with_blocks(rows)).unwrap().block_size, Some(size));
    }
    for rows in [&[(40, 2)][..], &[(4096, 4)], &[(128, 8), (128, 2)], &[(1000, 10)]] {
        let text = with_blocks(rows);
        assert!(check(&text).err().unwrap().contains("give the first row a block_size"));
        let stated = text.replacen('{', "{\"block_size\":100,", 1);
        assert_eq!(check(&stated).unwrap().block_size, Some(100));
    }
}

#[test]
fn rows_are_sorted_by_time_and_equal_times_keep_their_order() {
    let trace = check(&format!("{BURST}\n90;1;5\n30;2;5\n90;3;5\n0;4;5")).unwrap();
    let inputs: Vec<_> = trace.entries().map(|entry| entry.unwrap().input.unwrap()).collect();
    assert_eq!(inputs, [4, 2, 1, 3]);
    assert_eq!(
        trace.fingerprint,
        check(&format!("{BURST}\n10;4;5\n40;2;5\n100;1;5\n100;3;5")).unwrap().fingerprint
    );
}

#[test]
fn an_unknown_log_is_refused_with_its_fields_and_a_flag_to_copy() {
    for (text, expected) in [
        (
            r#"{"ended_at":2,"created_at":1,"usage":{"total_tokens":3,"tokens_in":1,"tokens_out":2},"org":"a"}"#,
            "(ended_at, created_at, usage.total_tokens, usage.tokens_in, usage.tokens_out, org); name them, as in --field \
             time=created_at,input-tokens=usage.tokens_in,output-tokens=usage.tokens_out,category=org.",
        ),
        (
            "Our log\n\nStart Time;a;b\n1;2;3\n4;5;6\n",
            "--field time=Start_Time,input-tokens=NAME,output-tokens=NAME",
        ),
        ("timestamp,a,b\n1,2,3\n", "no output length was found among its fields (timestamp, a, b)"),
    ] {
        let error = check(text).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}
