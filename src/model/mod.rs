//! Everything that is saved, as plain types. This module imports only `stats`, so that the code that reads
//! results does not depend on the code that measures.

/// Implements `Serialize` and `JsonSchema` for a type that is written as a value of another type.
macro_rules! written_as {
    ($name:ty => $written:ty, $convert:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let convert: fn(&Self) -> $written = $convert;
                convert(self).serialize(serializer)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                <$written>::json_schema(generator)
            }
        }
    };
}
pub(crate) use written_as;

/// Implements serde for a type through its `Display` and `FromStr`.
macro_rules! saved_as_text {
    ($($name:ty),*) => {$(
        written_as!($name => String, Self::to_string);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

pub mod account;
pub mod agents;
pub mod between;
pub mod cell;
pub mod check;
pub mod command;
pub mod counted;
pub mod dimension;
pub mod failure;
pub mod field;
pub mod folder;
pub mod format1;
pub mod goals;
pub mod gpu;
pub mod gpu_model;
pub mod group;
pub mod host;
pub mod images;
pub mod launch;
pub mod length;
pub mod load;
pub mod metric;
pub mod numeral;
pub mod output_check;
pub mod outputs;
pub mod purpose;
pub mod record;
pub mod repetition;
pub mod reply_text;
pub mod results;
pub mod sample;
pub mod server;
pub mod session_plan;
pub mod shard;
pub mod span;
pub mod stability;
pub mod text;
pub mod time;
pub mod tuning;
pub mod validity;
pub mod work;
pub mod workload;

#[cfg(test)]
mod tests;
