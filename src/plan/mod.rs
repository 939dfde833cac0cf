//! What to measure: settings checked once and expanded into cells. Later code does not check again.

pub mod cell;
mod expand;
pub mod settings;
pub mod target;
pub mod units;

use crate::secret::Secrets;
use anyhow::Result;
use cell::Cell;
use settings::{ClientSettings, FileSettings, Settings};
use target::Target;

pub struct Plan {
    pub target: Target,
    pub cells: Vec<Cell>,
    pub files: FileSettings,
    pub client: ClientSettings,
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
        Ok(Self { target, cells, files, client, salt, secrets })
    }

    /// The salt that was given, or a fresh one.
    pub fn salt(&self) -> String {
        self.salt.clone().unwrap_or_else(|| format!("{:016x}", crate::random::fresh()))
    }
}
