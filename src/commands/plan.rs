//! Opens a saved plan, and says whether it still holds.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result};

use crate::files;
use crate::policy::plan::{Plan, Refusals};
use crate::report::{Command, Report};
use crate::text::count;
use crate::verdict::row::Outcome;

const OF_IMPORTS: &[&str] = &["check", "import", "hand-over"];

/// The first of the `commands` is the usual one to make it with.
fn read(path: &Path, commands: &[&str], refusals: Refusals) -> Result<Plan> {
    Plan::read(BufReader::new(files::open(path)?), commands, refusals)
        .with_context(|| format!("{} is not a whole plan from `{} -o json`", path.display(), commands[0]))
}

/// For an import or a hand-over.
pub fn read_plan(path: &Path) -> Result<Plan> {
    read(path, OF_IMPORTS, Refusals::Stand)
}

/// The same, only to find out which exemption it needs.
pub fn read_plan_as_if_exempt(path: &Path) -> Result<Plan> {
    read(path, OF_IMPORTS, Refusals::Lifted)
}

/// For a command that takes only its own report.
pub fn read_plan_of(path: &Path, command: Command) -> Result<Plan> {
    read(path, &[command.name()], Refusals::Stand)
}

/// The closing lines of a check that was held to the `plan`. `import` is the command that carries it out.
pub fn closing(plan: &Plan, report: &Report, import: &str) -> Vec<String> {
    if report.fails() {
        return vec![
            "The plan no longer holds. Mend the problems above, or make a new plan and have it reviewed.".into(),
        ];
    }
    let planned = plan.entries().filter(|entry| entry.outcome == Outcome::Importable).count();
    let holds = match report.summary().importable {
        0 if report.due_hand_overs() == 0 => return vec!["The plan has nothing left to import.".into()],
        due if due < planned => format!(
            "The plan still holds for {due} of its {}. The others are imported already, or skipped as shown above.",
            count(planned, "pod")
        ),
        _ => "The plan still holds.".into(),
    };
    vec![holds, format!("Next: {import}")]
}
