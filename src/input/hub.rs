//! Finding a model's `tokenizer.json`: in Hugging Face's cache, in ours, or on the hub.

use anyhow::{Context, Result, bail, ensure};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

const FILE: &str = "tokenizer.json";
const LARGEST: u64 = 256 << 20;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn is_model_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_part) && !name.ends_with(".json")
}

pub fn tokenizer_file(model: &str) -> Result<PathBuf> {
    let caches = variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .unwrap_or_else(std::env::temp_dir);
    let home = variable("HF_HOME").map_or_else(|| caches.join("huggingface"), PathBuf::from);
    let folder = format!("models--{}", model.replace('/', "--"));
    let standard =
        variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from).join(&folder);
    let revision = std::fs::read_to_string(standard.join("refs/main")).unwrap_or_default();
    let ours = caches.join("inferload").join(&folder);
    let cached = [standard.join("snapshots").join(revision.trim()).join(FILE), ours.join(FILE)];
    if let Some(path) = cached.into_iter().find(|path| path.is_file()) {
        return Ok(path);
    }
    let offline = variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()));
    ensure!(
        !offline,
        "it is no file here and not in the cache, and HF_HUB_OFFLINE is set; give a path, or \
         leave the flag out"
    );
    let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(home.join("token")).ok());
    let bytes = download(model, token.as_deref().map(str::trim))?;
    ensure!(
        serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok(),
        "what the hub sent is not JSON; check HF_ENDPOINT and any proxy"
    );
    let draft = ours.join(format!("{FILE}.{}", std::process::id()));
    let saved = std::fs::create_dir_all(&ours)
        .and_then(|()| std::fs::write(&draft, bytes))
        .and_then(|()| std::fs::rename(&draft, ours.join(FILE)));
    saved.with_context(|| {
        format!("cannot save it in {}; set XDG_CACHE_HOME to a writable folder", ours.display())
    })?;
    Ok(ours.join(FILE))
}

fn download(model: &str, token: Option<&str>) -> Result<Vec<u8>> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();
    let agent = ureq::Agent::config_builder()
        .tls_config(tls)
        // Large files are served from another host, which must not see the token.
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_global(Some(Duration::from_secs(300)))
        .build()
        .new_agent();
    let mut request =
        agent.get(format!("{}/{model}/resolve/main/{FILE}", endpoint.trim_end_matches('/')));
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    match request
        .call()
        .and_then(|response| response.into_body().into_with_config().limit(LARGEST).read_to_vec())
    {
        Ok(bytes) => Ok(bytes),
        Err(ureq::Error::StatusCode(status @ (401 | 403 | 404))) => {
            bail!(
                "it is no file here, and the hub answered {status} for its {FILE}; check the \
                 name, and set HF_TOKEN if the model is gated"
            )
        }
        Err(error) => bail!(
            "it is no file here, and the hub cannot be reached ({error}); give a path, or leave \
             the flag out"
        ),
    }
}
