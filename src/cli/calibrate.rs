//! `inferload calibrate`.

use super::output::{Exit, print, print_json};
use super::progress::Display;
use crate::calibrate;
use crate::interrupt::Interrupt;
use crate::plan::units::Cpus;
use crate::report::calibration;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Keep the client on these CPUs, as `run --cpus` does
    #[arg(long, value_name = "CPUS")]
    cpus: Option<Cpus>,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &Args) -> Result<Exit> {
    let interrupt = Interrupt::on_signals()?;
    let display = Display::new();
    let calibration_result = calibrate::run(args.cpus.as_ref(), &interrupt, &display);
    display.clear();
    let Some(calibration_result) = calibration_result? else { return Ok(Exit::Interrupted) };
    if args.json {
        print_json(&calibration_result)?;
    } else {
        print(&calibration::terminal(&calibration_result))?;
    }
    Ok(if calibration_result.ceiling.is_some() { Exit::Done } else { Exit::Failed })
}
