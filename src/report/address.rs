//! Points the commands in a hint at the cluster that the run was about. Pasted as they are, they would go to the default one.

use crate::verdict::problem::Problem;

/// The flags that a command needs in order to act where this run did. Each starts with a space, or is empty.
#[derive(Clone, Debug, Default)]
pub struct Address {
    /// What the user types to start us.
    pub program: &'static str,
    pub for_kubectl: String,
    pub for_importer: String,
    /// `--target`, which a hint may have already.
    pub target: String,
    /// What says how Kueue behaves, which only some commands take.
    pub for_kueue: String,
    /// `--for`, without which a command for the namespace would take more than the run did.
    pub only: String,
}

impl Address {
    pub fn command(&self, command: &str) -> String {
        if let Some(rest) = command.strip_prefix("kubectl ") {
            return format!("kubectl{} {rest}", self.for_kubectl);
        }
        let Some(rest) = command.strip_prefix("importer ") else { return command.into() };
        let target = if rest.contains("--target") { "" } else { &self.target };
        let has_own = rest.starts_with("queue ") || rest.contains("--target") || rest.contains("--kueue-");
        let for_kueue = if has_own { "" } else { &self.for_kueue };
        let only = if rest.contains(" -n ") && !rest.contains(" --for ") { &self.only } else { "" };
        format!("{} {rest}{only}{target}{for_kueue}{}", self.program, self.for_importer)
    }

    /// A hint has its commands between backticks, and a remedy is one command, or two joined by `&&`.
    pub fn apply(&self, problem: &Problem) -> Problem {
        let parts = problem.hint.split('`').enumerate();
        let hint: Vec<String> =
            parts.map(|(at, part)| if at % 2 == 1 { self.command(part) } else { part.into() }).collect();
        let remedy = |line: &String| match line.split_once(" && ").filter(|_| line.starts_with("importer ")) {
            Some((first, second)) => format!("{} && {}", self.command(first), self.command(second)),
            None => self.command(line),
        };
        problem.code.problem(&problem.message, hint.join("`")).with_remedies(problem.remedies.iter().map(remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::problem::Code;

    #[test]
    fn every_command_gets_the_flags_that_it_takes() {
        let [for_kubectl, for_importer, target, for_kueue] =
            [" --context c", " --context c --as u", " --target kueue", " --kueue-version 0.18.3"].map(String::from);
        let only = " --for job/j".into();
        let address = Address { program: "kubectl importer", for_kubectl, for_importer, target, for_kueue, only };
        for (command, expected) in [("importer undo -n a", " --for job/j"), ("importer undo -n a --for pod/p", "")] {
            assert!(address.command(command).starts_with(&format!("kubectl {command}{expected} --target")));
        }
        let hint = "`importer queue open q`, `undo` or `importer undo --target volcano`";
        let problem =
            Code::QueueClosed.problem("m", hint).with_remedies(["# a".into(), "importer verify && kubectl x".into()]);
        let Problem { hint, remedies, .. } = address.apply(&problem);
        assert_eq!(
            hint,
            "`kubectl importer queue open q --target kueue --context c --as u`, `undo` or `kubectl importer undo --target volcano --context c --as u`"
        );
        assert_eq!(
            remedies,
            [
                "# a",
                "kubectl importer verify --target kueue --kueue-version 0.18.3 --context c --as u && kubectl --context c x"
            ]
        );
    }
}
