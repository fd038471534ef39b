//! The report for programs. Keys may be added, never removed or changed: a saved report is also a plan.

use std::collections::BTreeMap;
use std::io::{
    Write, {self},
};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

use super::hand_overs::HandOverLine;
use super::left_out::LeftOutLine;
use super::moves::Leg;
use super::owners::OwnerLine;
use super::{Report, Summary, owners};
use crate::k8s::cluster_name::ClusterName;
use crate::scheduler::options::Options;
use crate::scheduler::presence::Installation;
use crate::text::is_unsafe;
use crate::verdict::placement::{flavors, usage};
use crate::verdict::problem::{Code, Codes, Problem, Severity};
use crate::verdict::row::{Outcome, Row};
use crate::verdict::target::Target;
use crate::verdict::totals::Quota;

/// Puts each top-level key, and each item of a top-level list, on a line of its own, so that two plans diff well.
/// It also escapes the control characters that JSON would let through.
#[derive(Default)]
struct Lines {
    depth: usize,
    filled: bool,
}

impl Formatter for Lines {
    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        out.write_all(b"{")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth -= 1;
        out.write_all(if self.depth == 0 { b"\n}\n" } else { b"}" })
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b"," })?;
        self.filled &= self.depth > 1;
        out.write_all(if self.depth == 1 { b"\n  " } else { b"" })
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b"," })?;
        self.filled |= self.depth == 1;
        out.write_all(if self.depth == 1 { b"\n    " } else { b"" })
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.depth == 1 && self.filled { b"\n  ]" } else { b"]" })
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if !text.contains(is_unsafe) {
            return out.write_all(text.as_bytes());
        }
        text.chars()
            .try_for_each(|c| if is_unsafe(c) { write!(out, "\\u{:04x}", c as u32) } else { write!(out, "{c}") })
    }
}

pub fn write(document: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    Ok(document.serialize(&mut serde_json::Serializer::with_formatter(out, Lines::default()))?)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    version: u32,
    command: &'static str,
    target: Target,
    cluster: &'a ClusterName,
    dry_run: bool,
    run: Option<&'a str>,
    options: &'a Options,
    kueue: &'a Option<Installation>,
    summary: Summary,
    groups: Vec<GroupLine<'a>>,
    change: Option<ChangeLine>,
    left_out: Vec<LeftOutLine<'a>>,
    quota: Vec<QuotaLine<'a>>,
    not_checked: Vec<&'a str>,
    owners: Vec<OwnerLine<'a>>,
    hand_overs: Vec<HandOverLine<'a>>,
    /// Only where a release has some.
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    leftovers: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    moves: &'a [Leg],
    pods: Pods<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChangeLine {
    objects: usize,
    pods: usize,
    at_risk: usize,
}

#[derive(Serialize)]
struct GroupLine<'a> {
    severity: Severity,
    #[serde(flatten)]
    problem: Problem,
    count: usize,
    pods: Vec<String>,
    objects: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct QuotaLine<'a> {
    queue: &'a str,
    flavor: &'a str,
    resource: &'a str,
    nominal: Option<String>,
    deserved: Option<String>,
    used: String,
    adding: String,
    /// Only where a run frees some, so that plans stay as they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    freeing: Option<String>,
}

impl<'a> From<&'a Quota> for QuotaLine<'a> {
    fn from(quota: &'a Quota) -> Self {
        Self {
            queue: &quota.queue,
            flavor: &quota.flavor,
            resource: &quota.resource,
            nominal: quota.nominal.map(|amount| quota.spell(amount)),
            deserved: quota.deserved.map(|amount| quota.spell(amount)),
            used: quota.spell(quota.used),
            adding: quota.spell(quota.adding),
            freeing: (quota.freeing > 0).then(|| quota.spell(quota.freeing)),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodLine<'a> {
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    owner: Option<String>,
    /// The gang that it is imported with.
    unit: Option<String>,
    node: Option<&'a str>,
    rule: Option<u32>,
    outcome: Outcome,
    code: Option<Code>,
    warnings: Codes,
    allowed: Codes,
    local_queue: Option<&'a str>,
    cluster_queue: Option<&'a str>,
    priority: Option<i32>,
    flavors: BTreeMap<&'a str, &'a str>,
    usage: BTreeMap<&'a str, String>,
    /// Only for a pod that is counted by an assignment.
    #[serde(skip_serializing_if = "Option::is_none")]
    topology: Option<BTreeMap<&'a str, &'a str>>,
}

impl<'a> PodLine<'a> {
    pub fn of(row: &'a Row, target: Target) -> Self {
        let placement = row.placement.as_deref();
        let lines = placement.map_or(&[][..], |placement| &placement.lines);
        Self {
            namespace: &row.pod.namespace,
            name: &row.pod.name,
            uid: &row.pod.uid,
            owner: row.owner.as_ref().map(ToString::to_string),
            unit: row.gang.as_ref().map(ToString::to_string),
            node: Some(&*row.pod.node).filter(|node| !node.is_empty()),
            rule: row.rule,
            outcome: row.outcome(),
            code: row.verdict.blocker().map(|problem| problem.code),
            warnings: row.verdict.warnings(),
            allowed: row.verdict.waived,
            local_queue: placement
                .map(|placement| &*placement.queue)
                .filter(|queue| target == Target::Kueue && !queue.is_empty()),
            cluster_queue: placement.and_then(|placement| placement.cluster_queue.as_deref()),
            priority: placement.and_then(|placement| Some(placement.priority.as_ref()?.value)),
            flavors: flavors(lines),
            usage: usage(lines, 1),
            topology: placement.and_then(|placement| Some(placement.spot.as_ref()?.labels())),
        }
    }
}

/// Written one by one, so that a large report is never held twice.
struct Pods<'a>(&'a Report);

impl Serialize for Pods<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.rows.iter().map(|row| PodLine::of(row, self.0.target)))
    }
}

pub fn write_report(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let groups = report.groups().into_iter().map(|group| GroupLine {
        severity: group.problem.severity(),
        count: group.count(),
        problem: group.problem,
        pods: group.pods,
        objects: group.objects,
    });
    let document = Document {
        // The first release would import the pods of a gang that has yet to be formed one by one.
        version: if report.rows.iter().any(Row::forms_gang) { 2 } else { report.options.plan_version() },
        command: report.command.name(),
        target: report.target,
        cluster: &report.cluster,
        dry_run: !report.executed,
        run: report.run.as_deref(),
        options: &report.options,
        kueue: &report.kueue,
        summary: report.summary(),
        groups: groups.collect(),
        change: report.change.as_ref().map(|change| ChangeLine {
            objects: change.objects,
            pods: change.pods,
            at_risk: change.pods_at_risk().len(),
        }),
        left_out: report.left_out.iter().map(LeftOutLine::from).collect(),
        quota: report.quota.iter().map(QuotaLine::from).collect(),
        not_checked: report.unchecked().into_iter().collect(),
        owners: owners::of(&report.rows),
        hand_overs: report.hand_overs.iter().map(HandOverLine::from).collect(),
        leftovers: &report.leftovers,
        moves: &report.moves,
        pods: Pods(report),
    };
    write(&document, out)
}
