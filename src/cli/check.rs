//! `inferload check`.

use super::progress::Display;
use super::{Outcome, print, print_json};
use crate::interrupt::Interrupt;
use crate::model::check::Check;
use crate::plan::settings::TargetSettings;
use crate::plan::target::Target;
use crate::report::terminal;
use crate::secret::Secrets;
use crate::server::session::Session;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetSettings,

    /// Print the findings as JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
}

pub fn execute(args: &Args) -> Result<Outcome> {
    let mut secrets = Secrets::inherited();
    let targets = Target::all(&args.target, None, &mut secrets)?;
    let (interrupt, display) = (Interrupt::on_signals()?, Display::new());
    let mut models: Vec<_> = args.target.model.iter().cloned().map(Some).collect();
    models.resize(models.len().max(1), None);
    let mut checks = Vec::new();
    for target in &targets {
        let mut session = Session::new(target, None, &secrets, &interrupt)?;
        checks.extend(models.iter().map(|model| session.check(model, &display).clone()));
    }
    display.clear();
    if interrupt.is_raised() {
        return Ok(Outcome::Interrupted);
    }
    let shown = Check::most_telling(&checks);
    if args.json {
        print_json(shown)
    } else {
        print(&checks.iter().map(terminal::check).collect::<String>())
    }?;
    Ok(if shown.ok { Outcome::Done } else { Outcome::Failed })
}
