//! What to measure: settings checked once and expanded into cells. Later code does not check again.

pub mod cell;
mod expand;
pub mod settings;
pub mod target;
pub mod units;

use crate::error::{require, usage};
use crate::secret::{Secrets, names_a_secret};
use crate::transport::Address;
use anyhow::Result;
use cell::{Cell, Labels};
use settings::{ClientSettings, FileSettings, Settings, TelemetrySettings};
use target::Target;
use units::{Gpus, Span};

pub struct Plan {
    pub target: Target,
    pub cells: Vec<Cell>,
    pub files: FileSettings,
    pub client: ClientSettings,
    pub telemetry: Telemetry,
    /// The user's notes on the set-up.
    pub labels: Labels,
    salt: Option<String>,
    pub secrets: Secrets,
}

impl Plan {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut secrets = Secrets::default();
        let target = Target::new(&settings.target, &mut secrets)?;
        let cells = expand::cells(settings, &target, &secrets)?;
        let (files, client, salt) =
            (settings.files.clone(), settings.client.clone(), settings.cache.salt.clone());
        let telemetry = Telemetry::new(&settings.telemetry, &mut secrets)?;
        let labels = &settings.telemetry.label;
        labels
            .iter()
            .filter(|(key, _)| names_a_secret(key))
            .for_each(|(_, value)| secrets.add(value));
        let labels =
            labels.iter().map(|(key, value)| (key.clone(), secrets.scrub(value))).collect();
        Ok(Self { target, cells, telemetry, labels, files, client, salt, secrets })
    }

    /// The salt that was given, or a fresh one.
    pub fn salt(&self) -> String {
        self.salt.clone().unwrap_or_else(|| format!("{:016x}", crate::random::fresh()))
    }
}

pub struct Telemetry {
    pub gpus: Option<Gpus>,
    pub dcgm: Option<Address>,
    pub period: Span,
}

impl Telemetry {
    fn new(settings: &TelemetrySettings, secrets: &mut Secrets) -> Result<Self> {
        let period = settings.sample_every;
        require!(
            period.0 == 0 || period.0 >= 10 * crate::sys::clock::MILLISECOND,
            "--sample-every {period} would be a load in itself; use 10ms or more"
        );
        let mut dcgm = settings
            .dcgm_url
            .as_deref()
            .map(Address::parse)
            .transpose()
            .map_err(|reason| usage!("--dcgm-url: {reason}"))?;
        if let Some(address) = &mut dcgm {
            address.add_secrets_to(secrets);
            if address.path.is_empty() {
                address.path.push_str("/metrics");
            }
        }
        Ok(Self { gpus: settings.gpus.clone(), dcgm, period })
    }
}
