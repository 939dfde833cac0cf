use super::*;
use crate::input::row::request::{Followup, user};
use proptest::prelude::*;
use serde_json::json;
use std::io::Write;

fn rows_of(dataset: &Dataset) -> Vec<Row> {
    (0..dataset.len()).map(|index| dataset.row(index).unwrap()).collect()
}

fn read_with(name: &str, bytes: &[u8], work: &Work) -> Result<Vec<Row>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    let file = File::new("--dataset", folder.path().join(name), None, &mut Vec::new());
    file.and_then(|file| Dataset::read(&file, &Default::default(), work, &mut Vec::new()))
        .map(|dataset| rows_of(&dataset))
        .map_err(|error| error.to_string())
}

fn prompts(bytes: impl AsRef<[u8]>) -> Vec<String> {
    read_with("data", bytes.as_ref(), &Work::default())
        .unwrap()
        .iter()
        .map(|row| row.texts().collect())
        .collect()
}

const ONE: &str = "안녕하세요, 오늘 날씨가 어떻습니까?";
const TWO: &str = "Say \"two\"";

#[test]
fn every_format_gives_the_same_prompts() {
    let lines = |row: &dyn Fn(&str) -> Value| format!("{}\n\n{}", row(ONE), row(TWO));
    for text in [
        lines(&|text| json!({ "prompt": text, "answer": "no" })),
        lines(&|text| json!({ "Question": text })),
        lines(&|text| json!({ "turns": [text, "later"], "reference": [["x"]] })),
        lines(&|text| json!({ "messages": [{ "role": "user", "content": text }, { "role": "assistant", "content": "no" }] })),
        lines(&|text| json!({ "custom_id": "a", "body": { "model": "m", "messages": [{ "role": "user", "content": text }] } })),
        format!("{:#}", json!([ONE, TWO])),
lines(&|text| json!([{ "role": "user", "content": text }])),
lines(&|text| json!([{ "prompt": text }])),
lines(&|text| json!({ "problem": text, "question": text })),
        format!("{:#}", json!({ "version": 1, "data": [{ "prompt": ONE }, { "prompt": TWO }] })),
        json!([
            { "conversations": [] },
            { "conversations": [{ "from": "gpt", "value": "no" }, { "from": "human", "value": ONE }] },
            { "conversations": [{ "from": "human", "value": TWO }] },
        ]).to_string(),
        format!("id,prompt\r\n1,\"{ONE}\"\r\n,\r\n2,\"Say \"\"two\"\"\""),
        format!("Exported today\n\nID; Prompt ;\n1;{ONE};\n2;{TWO};\n"),
        format!("prompt\tn\r{ONE}\t1\r{TWO}\t2\r"),
        format!("prompt\n{ONE}\n{TWO}\n"),
        format!("\u{feff}{ONE}\r\n\r\n{TWO}"),
    ] {
        assert_eq!(prompts(&text), [ONE, TWO], "{text}");
    }
}

#[test]
fn a_csv_column_without_a_header_is_unquoted() {
    let saved = b"Name a knot\r\n\"One, two\r\nthree\"\r\n\"Say \"\"two\"\"\" \r\nA 5\" nail";
    let rows = read_with("a.csv", saved, &Work::default()).unwrap();
    let prompts: Vec<String> = rows.iter().map(|row| row.texts().collect()).collect();
    assert_eq!(prompts, ["Name a knot", "One, two\nthree", TWO, "A 5\" nail"]);
}

#[test]
fn encodings_and_gzip_make_no_difference() {
    let text = format!("prompt\n{ONE}\n{TWO}\n");
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    zipped.write_all(text.as_bytes()).unwrap();
    for bytes in [
        utf16(&format!("\u{feff}{text}")),
        encoding_rs::EUC_KR.encode(&text).0.into(),
        zipped.finish().unwrap(),
    ] {
        assert_eq!(prompts(bytes), [ONE, TWO]);
    }
    let unmarked = read_with("a.csv", &utf16(&text), &Work::default()).err().unwrap();
    assert!(unmarked.to_string().contains("--encoding utf-16le"), "{unmarked}");
}

#[test]
fn damaged_utf8_gives_a_note_and_the_suggested_flag_finds_the_bad_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    std::fs::write(&path, b"{\"prompt\":\"\xC3\xA9\xC3\xA9\"}\n{\"prompt\":\"\xE9\"}").unwrap();
    let mut notes = Vec::new();
    File::new("--dataset", path.clone(), None, &mut notes).unwrap();
    assert!(notes[0].contains("is not UTF-8") && notes[0].contains("--encoding utf-8"));

    let file = File::new("--dataset", path, Some(encoding_rs::UTF_8), &mut notes).unwrap();
    let error =
        Dataset::read(&file, &Default::default(), &Work::default(), &mut notes).err().unwrap();
    assert!(error.to_string().contains("line 2: this is not UTF-8"), "{error}");
}

#[test]
fn parquet_rows_keep_their_nested_messages() {
    let rows = read_with(
        "data",
        include_bytes!("../../../tests/fixtures/prompts.parquet"),
        &Work::default(),
    )
    .unwrap();
    assert_eq!(
        rows.iter()
            .map(|row| (row.labels.id.as_str(), row.texts().collect::<String>()))
            .collect::<Vec<_>>(),
        [("7", ONE.into()), ("8", TWO.into())]
    );
}

#[test]
fn the_error_for_a_bad_row_gives_its_line() {
    for (name, text, expected) in [
        (
            "a",
            &b"{\"prompt\":\"a\"}\n\n{\"prompt\":\"b\"\n{\"prompt\":\"c\"}"[..],
            "line 3: this is not valid JSON",
        ),
        (
            "a",
            b"[\n{\"prompt\":\"a\"},\n{\"title\":\"b\"}]",
            "line 3: no prompt was found among its fields (title)",
        ),
        ("a", b"[{\"prompt\":\"a\"},\n", "line 2: this is not valid JSON (EOF"),
        ("a", b"{\"prompt\":\"a\",\"question\":\"b\"}", "line 1: question holds text"),
        ("a", b"{\"prompt\":\"a\",\"max_tokens\":-1}", "line 1: the token limit is -1"),
        ("a", b"id,prompt\n1,\"a\nb\"\n\n2,b,c\n", "line 5: the row has 3 cells"),
        ("a", b"id,prompt\n1,a\n2,\"b\n3,c\n", "line 3: a cell starts with a quote"),
        ("a", b"id\tprompt\n1\t\"To be\n2\tSay \"hi\"\n", "line 2: a cell starts with a quote"),
        ("a", b"Title\nid,prompt\n1,a\n2,\"Help\" is by?\n", "line 4: a cell starts with a quote"),
        ("a.csv", b"User message\nWhy?\n", "(User message); name the right one"),
        ("a.csv", b"Why?,x,y,A\nHow?,x,y,B\n", "add a header above it"),
        ("a", b"id,prompt\n1,\n", "line 2: prompt is empty"),
        (
            "a.csv",
            b"no,ask me\n1,a\n",
            "(no, ask me); name the right one, or several in order, as in --field ask_me",
        ),
        ("a", b"\n", "has no prompts"),
        ("a.csv", b"```csv\nprompt\na\n```", "line 1: the line is a Markdown fence"),
        ("a", b"Our prompts\n\nprompt\na", "line 3: this may be a header"),
        ("a", b"PK\x03\x04\0\0\0\0", "save the sheet as CSV"),
    ] {
        let error = read_with(name, text, &Work::default()).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn field_and_turns_choose_what_is_sent() {
    let work = Work::of_dataset(Some("Ask me"));
    assert_eq!(
        read_with("a", b"prompt,ask me\nno,yes\n", &work).unwrap()[0].texts().collect::<String>(),
        "yes"
    );
    let rows = read_with(
        "a",
        br#"{"turns":["a","b","c"]}"#,
        &Work { turns: Some(crate::model::between::Turns::fixed(2)), ..Work::default() },
    )
    .unwrap();
    assert_eq!(
        rows[0].prompt,
        RowPrompt::Messages(vec![json!({ "role": "user", "content": "a" })])
    );
    assert_eq!(
        rows[0].followups,
        [Followup { messages: vec![user("b".into())], ..Followup::default() }]
    );
}

#[test]
fn the_builtin_set_has_twenty_prompts_of_each_kind() {
    let dataset = Dataset::read(
        &File::builtin(BUILTIN),
        &Default::default(),
        &Work::default(),
        &mut Vec::new(),
    );
    let rows = rows_of(&dataset.unwrap());
    let kinds = crate::model::group::group_by(&rows, |row| row.labels.category.clone());
    assert_eq!(kinds.iter().map(Vec::len).collect::<Vec<_>>(), [20; 7]);
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_file_is_read_or_gives_an_error_with_the_file_name(text in r#"(prompt|"prompt":|"turns":|[\[\]{}",;\\\r\n\t a1]){0,30}"#) {
        match Dataset::read(&File::builtin(&text), &Default::default(), &Work::default(), &mut Vec::new()) {
            Ok(dataset) => prop_assert!(!rows_of(&dataset).is_empty()),
            Err(error) => prop_assert!(error.to_string().starts_with("--dataset builtin")),
        }
    }
}
