//! `inferload check`.

use super::output::{Exit, print, print_json};
use super::progress::Display;
use crate::interrupt::Interrupt;
use crate::model::check::Check;
use crate::plan::settings::TargetSettings;
use crate::plan::target::Target;
use crate::report::terminal;
use crate::secret::Secrets;
use crate::server::check::Subject;
use crate::server::checked::CheckedServer;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetSettings,

    /// Print the findings as JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
}

pub fn execute(args: &Args) -> Result<Exit> {
    let mut secrets = Secrets::inherited();
    let targets = Target::all(&args.target, None, &mut secrets)?;
    let interrupt = Interrupt::on_signals()?;
    let display = Display::new();
    let mut models: Vec<_> = args.target.model.iter().cloned().map(Some).collect();
    if models.is_empty() {
        // None selects the server's first model.
        models.push(None);
    }
    let mut checks = Vec::new();
    for target in &targets {
        let mut checked_server = CheckedServer::new(target, None, &secrets, &interrupt)?;
        for model in &models {
            let subject = Subject { model: model.clone(), ..Subject::default() };
            checks.push(checked_server.check(&subject, &display).clone());
        }
    }
    display.clear();
    if interrupt.is_raised() {
        return Ok(Exit::Interrupted);
    }
    let shown = Check::most_relevant(&checks);
    if args.json {
        print_json(shown)?;
    } else {
        print(&checks.iter().map(terminal::check).collect::<String>())?;
    }
    Ok(if shown.ok { Exit::Done } else { Exit::Failed })
}
