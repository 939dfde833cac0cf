//! `inferload check`.

use super::progress::Display;
use super::{Outcome, print, print_json};
use crate::campaign::session::Session;
use crate::interrupt::Interrupt;
use crate::plan::settings::TargetSettings;
use crate::plan::target::Target;
use crate::report::terminal;
use crate::secret::Secrets;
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
    let mut secrets = Secrets::default();
    let target = Target::new(&args.target, &mut secrets)?;
    let (interrupt, mut display) = (Interrupt::on_signals()?, Display::new());
    let mut session = Session::new(&target, &interrupt)?;
    session.run_check(&secrets, &mut display);
    display.clear();
    if interrupt.is_raised() {
        return Ok(Outcome::Interrupted);
    }
    if args.json { print_json(&session.check) } else { print(&terminal::check(&session.check)) }?;
    Ok(if session.check.ok { Outcome::Done } else { Outcome::Failed })
}
