//! The command line, with one module per subcommand.

mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use log::Level;

/// Zernel itself failed. As with `env` and `timeout`, this is a status that jobs rarely use.
const OWN_FAILURE: u8 = 125;

/// Divides a training job's time into data loading, GPU compute, collectives and optimizer steps.
#[derive(Parser)]
#[command(name = "zernel", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
}

/// Runs the `zernel` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging();
    let outcome = match cli.command {
        Command::Run(args) => run::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::from(OWN_FAILURE)
    })
}

/// Logs to standard error, and ignores a failure to: a closed pipe must not end Zernel.
fn start_logging() {
    let settings = env_logger::Env::new().filter_or("ZERNEL_LOG", "error,zernel=info");
    env_logger::Builder::from_env(settings)
        .format(|out, record| match record.level() {
            Level::Error => writeln!(out, "zernel: error: {}", record.args()),
            Level::Warn => writeln!(out, "zernel: warning: {}", record.args()),
            _ => writeln!(out, "zernel: {}", record.args()),
        })
        .init();
}
