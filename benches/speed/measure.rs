//! Times a program, and prints medians as a Markdown table.

use std::path::Path;
use std::process::{Command, exit};
use std::time::Instant;

use wait4::{ResUse, Wait4};

use crate::support::{Importer, LONG_PATIENCE, Output};

/// The argument with which the benchmark starts itself to supervise one program.
pub const ROLE: &str = "supervise";

/// A process starts with the peak memory of its parent, so each run gets a new, small parent.
pub fn wrapped(program: &Path, args: &str) -> Importer {
    args.split_whitespace().fold(Importer::program(std::env::current_exe().unwrap(), ROLE).arg(program), Importer::arg)
}

pub fn supervise(command: &[String]) {
    let start = Instant::now();
    let ResUse { status, rusage } = Command::new(&command[0]).args(&command[1..]).spawn().unwrap().wait4().unwrap();
    let [wall, cpu] = [start.elapsed(), rusage.utime + rusage.stime].map(|time| time.as_secs_f64());
    eprintln!("\n{:?}", [wall, cpu, rusage.maxrss as f64 / f64::from(1 << 20)]);
    exit(status.code().unwrap_or(1));
}

pub struct Sample {
    output: Output,
    /// Seconds of wall time, seconds of CPU, and MiB at the peak.
    costs: [f64; 3],
    /// Reads, writes and dry runs.
    pub requests: [usize; 3],
}

pub fn run(command: Importer) -> Sample {
    let sample = run_to_any_end(command);
    Sample { output: sample.output.exits(0), ..sample }
}

/// For input that is meant to be found wrong, or refused.
pub fn run_to_any_end(command: Importer) -> Sample {
    let output = command.spawn().wait_up_to(LONG_PATIENCE);
    let costs = serde_json::from_str(output.stderr.lines().last().unwrap()).unwrap();
    Sample { output, costs, requests: [0; 3] }
}

impl Sample {
    /// Asserts that the program did the work that it was timed for.
    pub fn saying(self, text: &str) -> Self {
        Self { output: self.output.says(text), ..self }
    }
}

pub struct Table {
    title: String,
    rows: Vec<(&'static str, Vec<Sample>)>,
}

fn sorted(samples: &[Sample], figure: impl Fn(&Sample) -> f64) -> Vec<f64> {
    let mut figures: Vec<f64> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures
}

fn median(samples: &[Sample], figure: impl Fn(&Sample) -> f64) -> f64 {
    let figures = sorted(samples, figure);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

impl Table {
    pub fn new(title: String) -> Self {
        Self { title, rows: Vec::new() }
    }

    pub fn add(&mut self, name: &'static str, sample: Sample) {
        match self.rows.iter_mut().find(|(known, _)| *known == name) {
            Some((_, samples)) => samples.push(sample),
            None => self.rows.push((name, vec![sample])),
        }
    }

    pub fn wall(&self, name: &str) -> f64 {
        median(&self.rows.iter().find(|(known, _)| *known == name).unwrap().1, |sample| sample.costs[0])
    }

    pub fn print(&self) {
        println!("\n### {} (medians of {})\n", self.title, self.rows[0].1.len());
        println!("| Program | Wall | Range | CPU | Peak memory | Reads | Writes | Dry runs |");
        println!("|---|--:|--:|--:|--:|--:|--:|--:|");
        for (name, samples) in &self.rows {
            let [wall, cpu, memory] = [0, 1, 2].map(|index| median(samples, |sample| sample.costs[index]));
            let [reads, writes, dry] = [0, 1, 2].map(|index| median(samples, |sample| sample.requests[index] as f64));
            let walls = sorted(samples, |sample| sample.costs[0]);
            let range = format!("{:.2} to {:.2} s", walls[0], walls[walls.len() - 1]);
            println!("| {name} | {wall:.2} s | {range} | {cpu:.2} s | {memory:.0} MiB | {reads} | {writes} | {dry} |");
        }
    }
}
