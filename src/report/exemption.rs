//! What `exempt` prints. As text it is a shell script that does one thing, so that pasting all of it is safe.

use std::io::{
    Write, {self},
};

use serde::Serialize;
use serde_json::Value;

use super::address::Address;
use super::json;
use crate::k8s::cluster_name::ClusterName;
use crate::scheduler::exemption::{Exemption, Patch};
use crate::text::{clean, json_line};

pub struct Script {
    pub user: String,
    pub cluster: ClusterName,
    pub address: Address,
    /// Files may be older than an exemption, or hold no webhook at all.
    pub is_from_files: bool,
    pub exemption: Exemption,
    /// Whether it is the removal that was asked for.
    pub removes: bool,
    /// The command that prints the removal.
    pub later: String,
    /// What the exemption does not see to, as sentences.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    command: &'static str,
    cluster: &'a ClusterName,
    user: &'a str,
    add: Vec<PatchLine<'a>>,
    remove: Vec<PatchLine<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct PatchLine<'a> {
    configuration: &'a str,
    webhooks: &'a [String],
    patch: &'a Value,
    command: String,
}

fn webhooks(patches: &[Patch]) -> String {
    Vec::from_iter(patches.iter().flat_map(|patch| &patch.webhooks).map(String::as_str)).join(", ")
}

impl Script {
    fn command(&self, patch: &Patch) -> String {
        self.address.command(&patch.command())
    }

    fn lines(&self) -> Vec<String> {
        let (Exemption { add, remove }, user) = (&self.exemption, json_line(&self.user.as_str().into()));
        let mut lines = Vec::from_iter(self.notes.iter().map(|note| format!("# {note}")));
        if self.removes {
            lines.push(match remove.is_empty() {
                true if self.is_from_files => {
                    format!("# The files show no exemption of the user {user}. To ask the cluster, leave -f out.")
                }
                true => format!("# The user {user} has no exemption to remove. `verify` tells of other users'."),
                false => format!("# This ends the exemption of the user {user} from {}:", webhooks(remove)),
            });
            lines.extend(remove.iter().map(|patch| self.command(patch)));
            return lines;
        }
        lines.push(match add.is_empty() {
            true => "# No webhook was found that this work needs an exemption from.".into(),
            false => format!("# This exempts the user {user} from {}:", webhooks(add)),
        });
        lines.extend(add.iter().map(|patch| self.command(patch)));
        if !remove.is_empty() {
            lines.push(format!("# To end the user's exemption, run what follows. `{}` prints it again.", self.later));
            lines.extend(remove.iter().map(|patch| format!("#   {}", self.command(patch))));
        }
        lines
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        self.lines().iter().try_for_each(|line| writeln!(out, "{}", clean(line)))
    }

    fn patch_lines<'a>(&self, patches: &'a [Patch]) -> Vec<PatchLine<'a>> {
        let line = |patch: &'a Patch| PatchLine {
            configuration: &patch.configuration,
            webhooks: &patch.webhooks,
            patch: &patch.body,
            command: self.command(patch),
        };
        patches.iter().map(line).collect()
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { user, cluster, exemption, notes, .. } = self;
        let (add, remove) = (self.patch_lines(&exemption.add), self.patch_lines(&exemption.remove));
        json::write(&Document { version: 1, command: "exempt", cluster, user, add, remove, notes }, out)
    }
}
