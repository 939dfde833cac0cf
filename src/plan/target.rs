//! The server to measure and how to speak to it. This holds secrets, so it is never saved.

use super::settings::TargetSettings;
use super::sources::one_file;
use crate::error::{require, usage};
use crate::model::launch::Launch;
use crate::model::server::HttpVersion;
use crate::model::span::Span;
use crate::model::time::SECOND;
use crate::protocol::api::{Api, chat};
use crate::secret::{self, HIDDEN, Secrets};
use crate::transport::{Address, Trust};
use anyhow::Result;
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

/// A large model can take this long to load.
const WAIT_FOR_LAUNCH: Span = Span(3600 * SECOND);

#[derive(Clone)]
pub enum Location {
    Url(Address),
    Sim,
    Launch(Launch),
}

#[derive(Clone)]
pub struct Target {
    pub location: Location,

    pub api: &'static Api,
    pub stream: bool,
    pub headers: HeaderMap,
    pub extra_body: Map<String, Value>,
    pub http: HttpVersion,
    pub trust: Trust,
    pub wait: Span,
    pub timeout: Span,
    pub stall_timeout: Span,
}

impl Target {
    /// One for each URL; never none.
    pub fn all(
        settings: &TargetSettings,
        launch: Option<&Launch>,
        secrets: &mut Secrets,
    ) -> Result<Vec<Self>> {
        let urls = settings.url.iter().map(Some).chain(settings.url.is_empty().then_some(None));
        let targets: Vec<Self> =
            urls.map(|url| Self::new(url, launch, settings, secrets)).collect::<Result<_>>()?;
        let distinct: std::collections::HashSet<String> = targets
            .iter()
            .filter_map(|target| {
                if let Location::Url(address) = &target.location {
                    Some(address.to_string())
                } else {
                    None
                }
            })
            .collect();
        require!(
            distinct.len() == settings.url.len(),
            "--url names one server twice; give each once"
        );
        require!(
            targets.iter().all(|target| target.api == targets[0].api),
            "--url: the servers name different endpoints; end each URL at /v1"
        );
        Ok(targets)
    }

    fn new(
        url: Option<&String>,
        launch: Option<&Launch>,
        settings: &TargetSettings,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let (location, api_in_url) = match (url, launch) {
            (_, Some(launch)) => {
                secret::launch::add_secrets(launch, secrets);
                let (address, api) = base_address(&launch.on_port(1).url)?;
                address.add_secrets_to(secrets);
                (Location::Launch(launch.clone()), api)
            }
            (Some(url), None) => {
                let (address, api) = base_address(url)?;
                address.add_secrets_to(secrets);
                (Location::Url(address), api)
            }
            (None, None) if settings.sim => (Location::Sim, None),
            (None, None) => {
                return Err(usage!(
                    "give the server with --url, such as --url localhost:8000, or try --sim"
                ));
            }
        };
        require!(
            settings.api.zip(api_in_url).is_none_or(|(flag, url)| flag == url),
            "--url names one endpoint and --api the other; drop --api, or end the URL at /v1"
        );
        let ca_file = one_file("--ca-file", &settings.ca_file, "join them into one file")?;
        Ok(Self {
            location,

            api: settings.api.or(api_in_url).unwrap_or(&chat::API),
            stream: !settings.no_stream,
            headers: headers(settings, secrets)?,
            extra_body: extra_body(&settings.extra_body, secrets)?,
            http: settings.http,
            trust: match ca_file {
                Some(path) => Trust::File(path),
                None if settings.insecure => Trust::Anything,
                None => Trust::System,
            },
            wait: settings.wait.or(launch.map(|_| WAIT_FOR_LAUNCH)).unwrap_or_default(),
            timeout: settings.timeout,
            stall_timeout: settings.stall_timeout,
        })
    }

    /// The extra fields as they may be saved.
    pub fn public_extra_body(&self, secrets: &Secrets) -> Map<String, Value> {
        let mut fields = self.extra_body.clone();
        fields.values_mut().for_each(|value| secrets.scrub_json(value));
        fields
    }
}

/// A URL's base, and the endpoint that it names.
pub fn base_address(url: &str) -> Result<(Address, Option<&'static Api>)> {
    let mut address = Address::parse(url).map_err(|reason| usage!("--url: {reason}"))?;
    let api = take_api(&mut address);
    Ok((address, api))
}

/// Leaves the path at the base that `/models` and the endpoints hang from, usually `/v1`.
/// Returns the endpoint that it named.
fn take_api(address: &mut Address) -> Option<&'static Api> {
    let path = &mut address.path;
    let named = Api::at_end_of(path);
    if let Some(api) = named {
        path.truncate(path.len() - api.path.len());
    } else if path.ends_with("/v1/models") {
        path.truncate(path.len() - "/models".len());
    } else if !path
        .split('/')
        .any(|part| part.strip_prefix('v').is_some_and(|rest| rest.starts_with(char::is_numeric)))
    {
        path.push_str("/v1");
    }
    named
}

fn headers(settings: &TargetSettings, secrets: &mut Secrets) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(key) = settings.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
        secrets.add(key);
        let value = HeaderValue::try_from(format!("Bearer {key}"));
        headers.insert(
            AUTHORIZATION,
            value.map_err(|_| {
                usage!("--api-key or OPENAI_API_KEY holds a control character; copy the key again")
            })?,
        );
    }
    for (position, header) in settings.header.iter().enumerate() {
        let parse = |(name, value): (&str, &str)| {
            Some((
                HeaderName::try_from(name.trim()).ok()?,
                HeaderValue::try_from(value.trim()).ok()?,
            ))
        };
        let parts = header.split_once([':', '=']);
        let (name, value) = parts
            .and_then(parse)
            .ok_or_else(|| usage!("--header number {}: write it as 'Name: value'", position + 1))?;
        require!(
            !["content-length", "transfer-encoding", "accept-encoding", "x-request-id"]
                .contains(&name.as_str()),
            "--header {name}: inferload has to control this header; leave it out"
        );
        secrets.add_header(name.as_str(), parts.map_or("", |parts| parts.1.trim()));
        headers.insert(name, value);
    }
    Ok(headers)
}

/// The fields of all the texts together.
pub fn parse_extra_body(texts: &[String]) -> Result<Map<String, Value>> {
    let remedy = r#"write a JSON object in single quotes, such as '{"top_k": 20}'"#;
    let mut merged = Map::new();
    for json in texts {
        match serde_json::from_str(json) {
            Ok(Value::Object(fields)) => merge(&mut merged, fields),
            Ok(_) => return Err(usage!("--extra-body is not an object; {remedy}")),
            Err(error) => return Err(usage!("--extra-body: {error}; {remedy}")),
        }
    }
    Ok(merged)
}

/// Objects are joined key by key. Any other value replaces the earlier one.
fn merge(earlier: &mut Map<String, Value>, later: Map<String, Value>) {
    for (key, value) in later {
        match (earlier.entry(key).or_insert(Value::Null), value) {
            (Value::Object(earlier), Value::Object(later)) => merge(earlier, later),
            (place, value) => *place = value,
        }
    }
}

fn extra_body(texts: &[String], secrets: &mut Secrets) -> Result<Map<String, Value>> {
    // One at a time, because a secret that a later text replaces is still in the saved command.
    for text in texts.chunks(1) {
        secrets.add_json(&Value::Object(parse_extra_body(text)?));
    }
    let fields = parse_extra_body(texts)?;
    for (key, flag) in [
        ("stream", "--no-stream"),
        ("model", "--model"),
        ("messages", "--dataset"),
        ("prompt", "--dataset"),
        ("max_tokens", "--output-tokens"),
        ("max_completion_tokens", "--output-tokens"),
    ] {
        require!(
            fields.get(key).is_none_or(Value::is_null),
            "--extra-body: \"{key}\" would make the results wrong; use {flag}"
        );
    }
    require!(
        fields.get("n").and_then(Value::as_u64).is_none_or(|n| n == 1),
        "--extra-body: several choices in one stream cannot be timed; drop \"n\" and raise \
         --concurrency"
    );
    require!(
        !texts.iter().any(|json| json.contains(HIDDEN)),
        "--extra-body holds {HIDDEN}, copied from a saved run; put the real value back"
    );
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::api::completions;

    #[test]
    fn every_form_of_url_finds_the_base() {
        for (url, base, api) in [
            ("host", "/v1", None),
            ("host/v1/", "/v1", None),
            ("host/v1/models", "/v1", None),
            ("host/llm", "/llm/v1", None),
            ("host/v1beta/openai", "/v1beta/openai", None),
            ("host/v1/chat/completions", "/v1", Some(&chat::API)),
            ("host/api/completions", "/api", Some(&completions::API)),
        ] {
            let mut address = Address::parse(url).unwrap();
            assert_eq!((take_api(&mut address), address.path.as_str()), (api, base), "{url}");
        }
    }
}
