//! Model-written rows, in the shapes of public data sets.

use super::request::{Followup, user};
use super::*;
use crate::input::dataset::Dataset;
use crate::input::file::File;
use crate::model::between::Turns;
use crate::model::work::Work;
use itertools::Itertools;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

const LONG: &str =
    "The ferry ran on a rope until the winter of the great ice, when the rope parted.";

/// `LONG` in the text stands for a long text.
fn read(text: &str, work: &Work) -> Result<Vec<Row>, String> {
    let file = File::builtin(&text.replace("LONG", LONG));
    let dataset = Dataset::read(&file, &Default::default(), work, &mut Vec::new())
        .map_err(|error| error.to_string())?;
    Ok((0..dataset.len()).map(|index| dataset.row(index).unwrap()).collect())
}

/// The text that the rows send. `|` separates messages, and `||` separates rows.
fn sent(text: &str, work: &Work) -> String {
    let rows = read(text, work).unwrap_or_else(|error| panic!("{text}: {error}"));
    rows.iter().map(|row| row.texts().join("|")).join("||").replace(LONG, "LONG")
}

fn check(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(sent(text, &Work::default()), *expected, "{text}");
    }
}

fn with_field(field: &str) -> Work {
    Work::of_dataset(Some(field))
}

#[test]
fn a_question_is_sent_with_its_context() {
    check(&[
        (r#"{"instruction":"Q","input":"I","output":"O","text":"Task: Q\nI\nReply: O"}"#, "Q\n\nI"),
        (r#"{"title":"T","context":"C","question":"Q","answers":{"text":["LONG"]}}"#, "C\n\nQ"),
        (r#"{"question":"Q","passage":"C","answer":true}"#, "C\n\nQ"),
        (r#"{"input":"","context":"C","answers":["LONG"]}"#, "C"),
        (r#"{"question":"Q","context":[["T",["C1","C2"]]]}"#, "T\n\nC1\n\nC2\n\nQ"),
        (r#"{"query":"Q","passages":[{"text":"C","is_selected":1}]}"#, "text: C\n\nQ"),
        (r#"{"query":"Q","context":{"credit_score":12}}"#, "credit_score: 12\n\nQ"),
        (r#"{"query":"Q","context":[{"text":"C","answer":"A","isgold":true}]}"#, "text: C\n\nQ"),
        (r#"{"prompt":"LONG Q","context":"LONG"}"#, "LONG Q"),
        (r#"{"input":"Q","outputs":["7"],"answer_prefix":"It is"}"#, "Q\n\nIt is"),
        (r#"{"system_prompt":"S","question":"Q","response":"LONG"}"#, "S|Q"),
        (r#"{"instruction":"Q","history":[["a","b"]],"system":"S"}"#, "S|a|b|Q"),
        (r#"{"texts":[{"name":"n","contents":["a","b"]}]}"#, "a\n\nb"),
        (r#"{"body":{"instructions":"S","input":"Q"}}"#, "S|Q"),
        ("Context;Question;Answer\nC;Q;LONG", "C\n\nQ"),
    ]);
}

#[test]
fn choices_are_lettered_in_every_layout() {
    let rows = [
        r#"{"question":"Q","options":["x","y","z"],"answer":"A","cot_content":"LONG"}"#,
        r#"{"question":"Q","choices":{"text":["x","y","z"],"label":["A","B","C"]},"answerKey":"A"}"#,
        r#"{"question":{"stem":"Q","choices":[{"text":"x","label":"A"},{"text":"y"},{"text":"z"}]}}"#,
        r#"{"question":"Q","options":{"A":"x","B":"y","C":"z"}}"#,
        r#"{"question":"Q","choice_A":"x","choice_B":"y","choice_C":"z","answer":"A"}"#,
        r#"{"question":"Q","opa":"x","opb":"y","opc":"z","cop":1,"exp":"LONG"}"#,
        r#"{"question":"Q","mc1_targets":{"x":1,"y":0,"z":0},"mc2_targets":{"w":1}}"#,
        r#"{"ctx":"Q","ctx_a":"LONG","endings":["x","y","z"],"label":"2"}"#,
        r#"{"sentence":"Q","option1":"x","option2":"y","option3":"z","option4":""}"#,
        r#"{"input":"Q","target_scores":{"x":1,"y":0,"z":0}}"#,
        r#"{"inputs":"Q","targets":["x"],"multiple_choice_targets":["x","y","z"]}"#,
        r#"{"question":"Q","options":[{"answer":"x","correct":true},{"answer":"y"},{"answer":"z"}]}"#,
        r#"{"question":"Q","answer0":"x","answer1":"y","answer2":"z","label":1}"#,
        "Question,Answer 1,Answer 2,Answer 3,Correct\nQ,x,y,z,2",
        "question,A,B,C,answer\nQ,x,y,z,A",
        "question,choices\nQ,\"[\"\"x\"\",\"\"y\"\",\"\"z\"\"]\"",
        "Pre-Revision Question;Question;Correct Answer;Incorrect Answer 1;Incorrect Answer 2;\
         Explanation;Feedback_EV_1\nLONG;Q;y;z;x;LONG;LONG",
    ];
    check(&rows.map(|row| (row, "Q\n\nA. x\nB. y\nC. z")));
    check(&[
        ("question,choices\nQ,['x' 'y']", "Q\n\n['x' 'y']"),
        (r#"{"prompt":"Q\n1) x\n2) y","options":["x","y"]}"#, "Q\n1) x\n2) y"),
        (r#"{"prompt":"x or y?","options":["x","y"]}"#, "x or y?\n\nA. x\nB. y"),
    ]);
}

#[test]
fn answers_and_labels_are_neither_sent_nor_a_reason_to_refuse() {
    let rows = [
        r#"{"task_id":"0","prompt":"Q","canonical_solution":"LONG","test":"LONG","entry_point":"f"}"#,
        r#"{"problem_statement":"Q","patch":"LONG","hints_text":"LONG","FAIL_TO_PASS":["LONG"]}"#,
        r#"{"text":"Q","code":"LONG","test_list":["LONG"]}"#,
        r#"{"prompt":"Q","chosen":[{"role":"user","content":"LONG"}],"goldAnswer_2":"LONG"}"#,
        r#"{"prompt":"Q","messages":[{"role":"user","content":"Q"},{"role":"assistant","content":"A"}]}"#,
        r#"{"prompt":"Q","subject":"high school physics","meta":{"question":"Q","solution":"LONG"}}"#,
        r#"{"text":"Q","extra":{"answer":"LONG"},"correct_option":"B"}"#,
        r#"{"question":"Q","answer1":"x","answer2":"y","answer3":"z"}"#,
        r#"{"inputs":"Q","targets":["x"],"multiple_choice_targets":[]}"#,
    ];
    for row in rows {
        check(&[(row, "Q")]);
        assert!(read(row, &Work::default()).unwrap()[0].fields.is_empty(), "{row}");
    }
    check(&[(r#"{"text":"LONG LONG!","summary":"LONG?"}"#, "LONG LONG!")]);
}

#[test]
fn the_error_names_a_field_that_may_belong_to_the_prompt() {
    for (text, expected) in [
        (r#"{"question":"Q","evidence":["LONG"]}"#, "evidence holds text"),
        (r#"{"question":"Q","meta":{"source":{"page":"LONG"}}}"#, "meta.source.page holds text"),
        (r#"{"question":"Q","gold_passage":"Short."}"#, "gold_passage holds text"),
        (r#"{"question":"Q","summary":"LONG"}"#, "summary holds text"),
        (r#"{"instruction":"Q","text":"Bonjour"}"#, "--field text,instruction"),
        (r#"{"instruction":"Q","code":"LONG","output_format":"x"}"#, "code holds text"),
        (r#"{"question":"Q?","input":"LONG Q?"}"#, "input holds text"),
        (
            r#"{"messages":[{"role":"user","content":"Q"}],"context":"C"}"#,
            "--field context,messages",
        ),
        (r#"{"turns":[{"text":"Q","memo":"LONG"}]}"#, "memo, in one of its turns"),
        (r#"{"conversations":[{"from":"human","value":"Q","context":"C"}]}"#, "context, in one of"),
        (r#"{"conversations":[{"from":"human","value":"Q","image":"a.png"}]}"#, "image, in one of"),
        (r#"{"messages":[{"role":"user","content":"Q","memo":"LONG"}]}"#, "memo, in one of"),
        (r#"{"text":"Q","image":"cat.tiff"}"#, "image belongs to the prompt"),
        (r#"{"text":"Q","context":{"bytes":"UklGRg==","path":"a.wav"}}"#, "context belongs to"),
        (r#"{"text":"Q","clip":{"array":[0.5],"sampling_rate":16000}}"#, "clip belongs to"),
        (r#"{"prompt":"Q","suffix":"S"}"#, "--field prompt,suffix"),
        (r#"{"prompt":"Q","options":[{"n":1},{"n":2}]}"#, "options holds"),
        (r#"{"text":"Q","extra":{"memo":"LONG"}}"#, "extra.memo holds text"),
        (r#"{"memo":"LONG","data":[{"prompt":"Q"}]}"#, "item 1: memo holds text"),
        (r#"{"questions":["a","b"],"contexts":["c","d"]}"#, "contexts has as many items"),
        (
            r#"{"session_id":1,"text":"a"} {"session_id":1,"text":"b"}"#,
            "same session_id as an earlier",
        ),
        (r#"{"role":"system","content":"S"} {"role":"user","content":"Q"}"#, "role system"),
        (
            r#"{"input":{"question":"Q","context":"C"}}"#,
            "--field context=input.context,prompt=input.question",
        ),
        (
            r#"{"n":1,"ask me":"LONG","answer":"LONG LONG"}"#,
            "(n, ask me, answer); name the right one, or several in order, as in --field ask_me",
        ),
        (
            "{\"questions\":[\"a\",\"b\"]}\n{\"questions\":[\"c\"]}",
            "--field turns=questions or --field rows=questions",
        ),
        (r#"{"conversations":[{"from":"memo","value":"C"}]}"#, "from \"memo\""),
        ("input,output\n1024,128\n", "input holds only numbers"),
        ("prompt,max_tokens\nQ,2.000\n", "the token limit is"),
        (r#"{"question":"Q","gold_docs":["LONG"]}"#, "gold_docs holds text"),
        ("prompt;;\nQ;LONG;", "--field column_2,prompt"),
        ("id;messages\n1;[{'role': 'user', 'content': 'Q'}]", "Python's notation"),
        ("text;extra\nQ;{'temperature': 0.8}", "extra is not valid JSON"),
        ("prompt;tools\nQ;[{'name': 'f'}]", "tools is not valid JSON"),
    ] {
        let error = read(text, &Work::default()).err().unwrap_or_else(|| panic!("{text} was read"));
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_table_is_not_mistaken_for_labels() {
    let numbers: Vec<u32> = (1000..1400).collect();
    let words: Vec<String> = numbers.iter().map(|number| format!("w{number}")).collect();
    let prices: Value = words.iter().map(|word| (word.clone(), 5)).collect();
    for table in [json!(numbers), json!([words]), prices] {
        let row = json!({ "question": "Q", "stock": table }).to_string();
        let error = read(&row, &Work::default()).err().unwrap();
        assert!(error.contains("--field stock,question"), "{error}");
    }
    let row = json!({ "question": "Q", "input_ids": numbers, "labels": numbers, "size": [4, 5] });
    check(&[(&row.to_string(), "Q")]);
}

#[test]
fn answers_are_removed_from_all_messages_and_annotations_from_recorded_messages() {
    let message = json!({ "role": "user", "content": "Q", "answer": "A", "language": "English" });
    let first = |row: Value| read(&row.to_string(), &Work::default()).unwrap().remove(0).prompt;
    assert_eq!(
        first(json!({ "messages": [message] })),
        RowPrompt::Messages(vec![json!({ "role": "user", "content": "Q", "language": "English" })])
    );
    assert_eq!(first(json!({ "conversation": [message] })), RowPrompt::Text("Q".into()));
}

#[test]
fn replies_are_never_sent_as_the_users_turns() {
    let work = Work { turns: Some(Turns::fixed(4)), ..Work::default() };
    let rows = read(r#"{"conversations":["a","reply","b","reply"]}"#, &work).unwrap();
    assert_eq!(
        rows[0].followups,
        [Followup { messages: vec![user("b".into())], ..Followup::default() }]
    );
    let reply = json!({ "role": "assistant", "content": "reply" });
    check(&[(&json!({ "messages": [user("Q".into()), reply, reply] }).to_string(), "Q")]);
}

#[test]
fn field_takes_one_name_or_several() {
    let row = r#"{"memo":"M","question":"Q","choices":["x"],"context":"C","a, b":"AB"}"#;
    for (field, expected) in
        [("question", "Q"), ("question, memo,choices", "Q\n\nM\n\nA. x"), ("a, b", "AB")]
    {
        assert_eq!(sent(row, &with_field(field)), expected);
    }
    let messages = r#"{"messages":[{"role":"user","content":"Q"}],"context":"C"}"#;
    assert_eq!(sent(messages, &with_field("context,messages")), "C\n\nQ");
    assert_eq!(sent(r#"{"instruction":"Q","input":"I"}"#, &with_field("instruction")), "Q\n\nI");
}

#[test]
fn roles_reach_nested_fields_and_join_rows() {
    let nested = r#"{"input":{"question":"Q","context":"C"},"s":"S"}"#;
    assert_eq!(
        sent(nested, &with_field("context=input.context,prompt=input.question,system=s")),
        "S|C\n\nQ"
    );
    let questions = "{\"questions\":[\"a\",\"b\"]}\n{\"questions\":[\"c\"]}";
    assert_eq!(sent(questions, &with_field("rows=questions")), "a||b||c");
    assert_eq!(sent(questions, &with_field("turns=questions")), "a||c");

    let table = "chat,role,text,delay\n1,user,a,\n2,user,c,\n1,assistant,x,\n1,user,b,250";
    let rows = read(table, &with_field("session=chat")).unwrap();
    assert_eq!(rows.iter().map(|row| row.texts().join("|")).collect_vec(), ["a", "c"]);
    let later =
        Followup { messages: vec![user("b".into())], fields: None, pause: Some(250_000_000) };
    assert_eq!(rows[0].followups, [later]);
}

#[test]
fn requests_for_other_apis_become_chats() {
    let call = json!({ "id": "c", "type": "function", "function": { "name": "f", "arguments": "{\"x\":1}" } });
    let expected = json!([
        { "role": "system", "content": "S" },
        { "role": "user", "content": [{ "type": "text", "text": "Q" }] },
        { "role": "assistant", "content": "", "tool_calls": [call] },
        { "role": "tool", "tool_call_id": "c", "content": "R" },
    ]);
    let messages = json!({ "custom_id": "a", "params": {
        "system": "S", "max_tokens": 9, "tool_choice": { "type": "any" },
        "tools": [{ "name": "f", "input_schema": { "type": "object" } }],
        "messages": [
            expected[1],
            { "role": "assistant", "content": [{ "type": "tool_use", "id": "c", "name": "f", "input": { "x": 1 } }] },
            { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c", "content": "R" }] },
        ],
    } });
    let responses = json!({ "url": "/v1/responses", "body": {
        "instructions": "S", "max_output_tokens": 9, "tool_choice": "required",
        "tools": [{ "type": "function", "name": "f", "parameters": { "type": "object" } }],
        "input": [
            { "role": "user", "content": [{ "type": "input_text", "text": "Q" }] },
            { "type": "function_call", "call_id": "c", "name": "f", "arguments": "{\"x\":1}" },
            { "type": "function_call_output", "call_id": "c", "output": "R" },
        ],
    } });
    let tool = json!({ "type": "function", "function": { "name": "f", "parameters": { "type": "object" } } });
    for row in [messages, responses] {
        let row = read(&row.to_string(), &Work::default()).unwrap().remove(0);
        assert_eq!(json!(row.prompt), expected);
        assert_eq!(
            json!(row.fields),
            json!({ "max_tokens": 9, "tool_choice": "required", "tools": [tool] })
        );
    }
}

#[test]
fn each_row_inherits_the_fields_of_its_wrapper() {
    let squad = r#"{"version":"2","data":[{"title":"T","paragraphs":[
        {"context":"C","qas":[{"question":"a","answers":[{"text":"x"}]},{"question":"b"}]},
        {"context":"D","qas":[]}]}]}"#;
    check(&[
        (squad, "C\n\na||C\n\nb"),
        (r#"{"system":"S","prompts":["a","b"],"answers":["LONG","LONG"]}"#, "S|a||S|b"),
    ]);
    let many = json!({ "system": "S", "data": vec![json!({ "prompt": LONG }); 12_000] });
    let rows = read(&many.to_string(), &Work::default()).unwrap();
    let last = rows.last().unwrap();
    assert_eq!(last.labels.id, "line 12000");
    assert_eq!(last.texts().collect::<Vec<_>>(), ["S", LONG]);
}

#[test]
fn messages_are_one_request_unless_they_are_a_recorded_conversation() {
    let messages = r#"[{"role":"user","content":"a"},{"role":"assistant","content":"b"},
        {"role":"user","content":"c"}]"#;
    check(&[
        (&format!(r#"{{"prompt":{messages}}}"#), "a|b|c"),
        (&format!(r#"{{"question":[{messages}]}}"#), "a|b|c"),
        (&json!({ "prompt": messages }).to_string(), "a|b|c"),
        (&format!(r#"{{"conversation":{messages}}}"#), "a"),
        (r#"{"turns":[{"content":"a"}]}"#, "a"),
    ]);
}

#[test]
fn a_later_turn_keeps_all_its_messages() {
    let message_from = |role, text| json!({ "role": role, "content": text });
    let later = vec![message_from("system", "S"), message_from("user", "b")];
    let work = Work { turns: Some(Turns::fixed(3)), ..Work::default() };
    for row in [
        json!({ "question": [[message_from("user", "a")], [], later] }),
        json!({ "messages": [message_from("user", "a"), message_from("assistant", "x"), later[0], later[1]] }),
    ] {
        let rows = read(&row.to_string(), &work).unwrap();
        assert_eq!(
            rows[0].followups,
            [Followup { messages: later.clone(), ..Followup::default() }]
        );
    }
}

#[test]
fn an_images_url_is_a_part_of_the_message() {
    let rows = read(r#"{"text":"Q","images":["data:image/png;base64,AA"]}"#, &Work::default());
    let image = json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AA" } });
    let content = json!([{ "type": "text", "text": "Q" }, image]);
    assert_eq!(rows.unwrap()[0].prompt, RowPrompt::Messages(vec![user(content)]));
}

#[test]
fn schema_types_are_fixed_at_every_depth_and_other_values_are_kept() {
    let schema = |[object, array, number]: [&str; 3]| {
        let list =
            json!({ "type": array, "items": { "type": number }, "default": { "type": "dict" } });
        json!({ "type": object, "properties": { "type": list } })
    };
    let function = json!({ "name": "f", "parameters": schema(["dict", "tuple", "float"]) });
    let xlam =
        json!([{ "name": "f", "parameters": schema(["", "List[float]", "float"])["properties"] }]);
    for row in [
        json!({ "prompt": "Q", "function": function }),
        json!({ "query": "Q", "tools": xlam.to_string() }),
    ] {
        let tools = &read(&row.to_string(), &Work::default()).unwrap()[0].fields["tools"];
        assert_eq!(tools[0]["function"]["parameters"], schema(["object", "array", "number"]));
    }
}

#[test]
fn null_parameters_from_parquet_are_removed_from_a_tool() {
    let tool = |properties| {
        let function = json!({ "parameters": { "properties": properties } });
        json!({ "type": "function", "function": function })
    };
    let row = json!({ "prompt": "Q", "tools": [tool(json!({ "a": {}, "b": null }))] });
    let tools = &read(&row.to_string(), &Work::default()).unwrap()[0].fields["tools"];
    assert_eq!(tools[0], tool(json!({ "a": {} })));
}

#[test]
fn settings_are_found_in_tables_and_bundles() {
    for text in [
        "prompt,Output Length,ignore_eos,top_p\nQ,7,TRUE,0.5",
        r#"{"prompt":"Q","sampling_params":{"max_new_tokens":7,"ignore_eos":true,"top_p":0.5}}"#,
        r#"{"text":"Q","top_p":1,"output_length":7,"extra":{"ignore_eos":true,"top_p":0.5}}"#,
    ] {
        let fields = read(text, &Work::default()).unwrap().remove(0).fields;
        assert_eq!(
            Value::from(fields),
            json!({ "top_p": 0.5, "ignore_eos": true, "max_tokens": 7 })
        );
    }
}

#[test]
fn a_line_break_is_a_stop_sequence_and_an_empty_cell_is_not() {
    let fields = |text| Value::from(read(text, &Work::default()).unwrap().remove(0).fields);
    assert_eq!(fields(r#"{"prompt":"Q","stop":"\n"}"#), json!({ "stop": "\n" }));
    assert_eq!(fields("prompt,stop,top_p\nQ, ,"), json!({}));
}

#[test]
fn a_title_is_skipped_only_above_a_table() {
    check(&[
        ("Our prompts.\nid,prompt\n1,a\n2,b", "a||b"),
        ("Why?\n\nPrompt\nb", "Why?||Prompt||b"),
        ("Name a knot.\ntext\nb", "Name a knot.||text||b"),
        ("Text, then translate\na\nb, c\nd", "Text, then translate||a||b, c||d"),
    ]);
}

fn any_value() -> impl Strategy<Value = Value> {
    let name = "prompt|messages|turns|text|texts|role|content|from|value|context|choices|function|\
                name|parameters|extra|body|followups|history|data|qas|questions|image|system";
    let leaf = prop_oneof![
        "user|assistant|system|a|\\[\\]|".prop_map(Value::from),
        Just(Value::Null),
        Just(Value::from(7)),
    ];
    leaf.prop_recursive(4, 24, 3, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((name, inner), 1..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_row_is_refused_by_line_or_has_a_prompt(
        prompt_field in "prompt|messages|turns|text|conversations",
        value in any_value(),
        mut row in any_value(),
        turns in proptest::option::of(1..3u32),
    ) {
        if !row.is_object() {
            row = json!({});
        }
        row[prompt_field] = value;
        match read(&row.to_string(), &Work { turns: turns.map(Turns::fixed), ..Work::default() }) {
            Ok(rows) => prop_assert!(rows.iter().all(|row| row.prompt != RowPrompt::Messages(vec![]))),
            Err(error) => prop_assert!(error.contains("line 1") || error.contains("no prompts")),
        }
    }
}
