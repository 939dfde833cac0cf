//! Finding a model's `tokenizer.json`: in Hugging Face's cache, in inferload's cache, or on the hub.

use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

pub const FILE: &str = "tokenizer.json";
/// The size limit for a download, in bytes. The largest tokenizers are about an eighth of this size.
const MAX_DOWNLOAD_BYTES: u64 = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(300);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The value of the first environment variable that is set. The second name is an older name that Hugging
/// Face's library still reads.
fn any_variable(names: [&str; 2]) -> Option<String> {
    names.into_iter().find_map(variable)
}

pub fn is_model_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_part) && !name.ends_with(".json")
}

pub fn tokenizer_file(model: &str) -> Result<PathBuf> {
    let folder = format!("models--{}", model.replace('/', "--"));
    let hugging_face_file = in_hugging_faces_cache(&folder);
    if hugging_face_file.is_file() {
        return Ok(hugging_face_file);
    }
    let our_folder = cache_home().join("inferload").join(&folder);
    if !our_folder.join(FILE).is_file() {
        ensure!(
            !is_offline(),
            "there is no such file, the name is not in the cache, and HF_HUB_OFFLINE or \
             TRANSFORMERS_OFFLINE is set; give a path, or remove the flag"
        );
        let bytes = download(model)?;
        ensure!(
            serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok(),
            "the reply from the hub is not JSON; check HF_ENDPOINT and any proxy"
        );
        save(&our_folder, &bytes).with_context(|| {
            let folder = our_folder.display();
            format!("cannot save it in {folder}; set XDG_CACHE_HOME to a writable folder")
        })?;
    }
    Ok(our_folder.join(FILE))
}

fn cache_home() -> PathBuf {
    variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .unwrap_or_else(std::env::temp_dir)
}

fn hugging_face_home() -> PathBuf {
    variable("HF_HOME").map_or_else(|| cache_home().join("huggingface"), PathBuf::from)
}

/// The path at which Hugging Face's own tools would have saved the tokenizer file.
fn in_hugging_faces_cache(folder: &str) -> PathBuf {
    let cache = any_variable(["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
        .map_or_else(|| hugging_face_home().join("hub"), PathBuf::from);
    let model = cache.join(folder);
    let revision = std::fs::read_to_string(model.join("refs/main")).unwrap_or_default();
    model.join("snapshots").join(revision.trim()).join(FILE)
}

fn is_offline() -> bool {
    let value =
        any_variable(["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]).unwrap_or_default().to_lowercase();
    matches!(value.as_str(), "1" | "true" | "yes" | "on")
}

fn token() -> Option<String> {
    let path =
        variable("HF_TOKEN_PATH").map_or_else(|| hugging_face_home().join("token"), PathBuf::from);
    any_variable(["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
        .or_else(|| std::fs::read_to_string(path).ok())
}

/// Saves the tokenizer file atomically, because several runs may share the cache.
fn save(folder: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let temporary = folder.join(format!("{FILE}.{}", std::process::id()));
    std::fs::create_dir_all(folder)?;
    std::fs::write(&temporary, bytes)?;
    std::fs::rename(&temporary, folder.join(FILE))
}

fn download(model: &str) -> Result<Vec<u8>> {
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
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(DOWNLOAD_TIMEOUT))
        .build()
        .new_agent();
    let mut request =
        agent.get(format!("{}/{model}/resolve/main/{FILE}", endpoint.trim_end_matches('/')));
    if let Some(token) = token() {
        request = request.header("authorization", format!("Bearer {}", token.trim()));
    }
    let body = request
        .call()
        .map(|response| response.into_body().into_with_config().limit(MAX_DOWNLOAD_BYTES));
    match body.and_then(|body| body.read_to_vec()) {
        Ok(bytes) => Ok(bytes),
        Err(ureq::Error::StatusCode(status @ (401 | 403 | 404))) => {
            bail!(
                "there is no such file, and the hub answered {status} for its {FILE}; check the \
                 name, and set HF_TOKEN if the model is gated"
            )
        }
        Err(error) => bail!(
            "there is no such file, and the hub cannot be reached ({error}); give a path, or \
             remove the flag"
        ),
    }
}
