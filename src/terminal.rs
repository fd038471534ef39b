//! Standard output for results; standard error for logs, progress and questions.

use std::io::{
    BufWriter, IsTerminal, Write, {self},
};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressState, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::text::clean;

/// Draws only on a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Standard error, with any bar out of the way.
struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A log that cannot be written must not stop an import.
        let _ = BARS.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Only our own logs are shown: kube's can hold whole objects, env values and all.
pub fn start_logging(verbosity: u32) {
    let level = [Level::WARN, Level::INFO].get(verbosity as usize).copied().unwrap_or(Level::DEBUG);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| AboveBars).with_target(false).without_time();
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level))
        .try_init();
}

pub fn say(text: &str) {
    for line in text.lines() {
        let _ = AboveBars.write_all(format!("{}\n", clean(line)).as_bytes());
    }
}

/// A bar over `total` pods, or a counter where the total is not known yet.
pub fn progress(doing: &'static str, total: Option<usize>) -> ProgressBar {
    let template = match total {
        Some(_) => "{prefix} {wide_bar} {human_pos}/{human_len} pods  {rate}/s  {eta} left  {msg}",
        None => "{spinner} {prefix} {human_pos} pods  {rate}/s",
    };
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        write!(out, "{:.0}", state.per_sec()).unwrap_or_default()
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("rate", rate);
    let bar = total.map_or_else(ProgressBar::no_length, |total| ProgressBar::new(total as u64));
    let bar = BARS.add(bar.with_style(style).with_prefix(doing).with_finish(ProgressFinish::AndClear));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

pub fn clear_progress() {
    let _ = BARS.clear();
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

fn coloured(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a result. A reader that has left is not an error, so the exit code still tells the verdict.
pub fn print(write: impl FnOnce(bool, &mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(coloured(&io::stdout()), &mut out).and_then(|()| out.flush()).context("cannot write the output") {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        result => result,
    }
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Shows `preamble`, then asks. Anything but yes is no.
pub async fn ask(preamble: impl FnOnce(bool, &mut dyn Write) -> io::Result<()>, question: &str) -> Result<bool> {
    preamble(coloured(&io::stderr()), &mut io::stderr())?;
    write!(io::stderr(), "\n{question} [y/N] ")?;
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
