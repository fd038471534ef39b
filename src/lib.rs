//! Puts running pods into Kueue or Volcano queues without disturbing them.
//!
//! This library is the `importer` program, and exports only its entry point. Each module uses only those that come
//! after it here, which `tests/layout.rs` checks against this very list:
//!
//! ```text
//! commands  cli                                            flags, and the wiring of each command
//! execute  survey  dump  cluster  terminal  files  stop    all I/O; names neither Kueue nor Volcano
//! report  suggest  snapshot  policy  mapping               decisions that are the same for every scheduler
//! kueue  volcano                                           what each scheduler would do, and which writes it takes
//! scheduler                                                what is asked of a scheduler
//! handover                                                 how an owner's template is changed with no restart
//! verdict  k8s  text                                       the vocabulary
//! ```
//!
//! Below the second line there is no network, no async and no clock. `docs/architecture.md` follows one pod through.

mod cli;
mod cluster;
mod commands;
mod dump;
mod execute;
mod files;
mod handover;
mod k8s;
mod kueue;
mod mapping;
mod policy;
mod report;
mod scheduler;
#[cfg(test)]
mod simulation;
mod snapshot;
mod stop;
mod suggest;
mod survey;
#[cfg(test)]
mod tables;
mod terminal;
#[cfg(test)]
mod testing;
mod text;
mod verdict;
mod volcano;

use std::process::ExitCode;

use commands::Exit;

fn start(cli: cli::Cli) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(commands::run(cli.command));
    // A question that was interrupted is still waiting for its answer.
    runtime.shutdown_background();
    exit
}

/// Runs the command line that the process was started with.
pub fn run() -> ExitCode {
    let cli = cli::Cli::from_args();
    terminal::start_logging(cli.verbosity());
    let exit = start(cli).unwrap_or_else(|error| match error {
        _ if terminal::is_closed_pipe(&error) => Exit::Clean,
        _ if error.is::<stop::Interrupted>() => Exit::Interrupted,
        _ => {
            terminal::say(&format!("error: {}", commands::describe(&error)));
            Exit::CouldNotRun
        }
    });
    ExitCode::from(exit as u8)
}
