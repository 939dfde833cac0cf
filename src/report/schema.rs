//! The JSON Schema of `results.json`, generated from its types.

use crate::model::counted::allow_both_names;
use crate::model::metric;
use crate::model::results::Results;
use crate::report::wording::notes;
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

pub fn of_results() -> Schema {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with_transform(RecursiveTransform(remove_description))
        .with_transform(RecursiveTransform(name_request_metrics))
        .with_transform(RecursiveTransform(allow_both_names));
    let mut schema = settings.into_generator().into_root_schema_for::<Results>();
    schema.insert("title".into(), "inferload results".into());
    schema.insert("description".into(), notes::OF_SCHEMA.into());
    schema
}

/// The descriptions come from comments on Rust types, and are written for maintainers.
fn remove_description(schema: &mut Schema) {
    schema.remove("description");
}

/// Lists the per-request metrics as fields. They are saved from a map, so their type does not name them. That
/// map is the only map that is flattened into an object with other fields.
fn name_request_metrics(schema: &mut Schema) {
    if schema.get("properties").is_none() {
        return;
    }
    let Some(distribution @ Value::Object(_)) = schema.get("additionalProperties").cloned() else {
        return;
    };
    schema.remove("additionalProperties");
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.extend(metric::of_requests().map(|it| (it.key.to_owned(), distribution.clone())));
    }
}
