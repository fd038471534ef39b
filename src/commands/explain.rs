//! `explain`: the verdict on one pod, and each step on the way to it. It runs `verify`, and for a pod outside the queues `check`.

use anyhow::{Context, Result, bail, ensure};

use super::check::{Checked, verdicts};
use super::installed::Wishes;
use super::session::{self, Session};
use super::verify::{Audit, audit_source};
use super::{Exit, ending};
use crate::cli::flags::Files;
use crate::cli::{ExplainArgs, Survey};
use crate::k8s::pod::Pod;
use crate::k8s::resource::Resource;
use crate::mapping::Mapping;
use crate::report::explanation::Explanation;
use crate::report::{Command, Format, Report};
use crate::scheduler::explanation::{Case, Section, Stance};
use crate::scheduler::need::Reach;
use crate::scheduler::ties::GroupQueue;
use crate::stop::Stop;
use crate::terminal;
use crate::text::{did_you_mean, some_of};
use crate::verdict::listed::Listed;
use crate::verdict::problem::Code;
use crate::verdict::row::Row;

/// The one pod of that name that has not ended.
fn find<'a>(Audit { session, pods, rows, .. }: &'a Audit, name: &str) -> Result<&'a Row> {
    match Vec::from_iter(rows.iter().filter(|row| *row.pod.name == *name))[..] {
        [row] => Ok(row),
        [] if pods.iter().any(|seen| *seen.pod.name == *name && seen.finished()) => {
            bail!("pod {name} has ended, so no queue counts it and nothing is left to explain")
        }
        [] => bail!(
            "there is no pod {name} in {}{}; name its namespace with -n",
            some_of(&session.namespaces, 5),
            did_you_mean(name, rows.iter().map(|row| &*row.pod.name))
        ),
        ref several => bail!(
            "there is a pod {name} in each of {}; choose one with -n",
            some_of(several.iter().map(|row| &row.pod.namespace), 5)
        ),
    }
}

/// A survey keeps no pod's spec.
async fn read_again(session: &Session, pod: &Listed) -> Result<String> {
    let (need, mut found) = (Reach::One(Resource::pods().key(&pod.namespace, &pod.name)).required(), None);
    let mut keep = |_: &Resource, raw: &str| {
        found = Some(raw.to_owned());
        Ok(())
    };
    session.source.load(&[need], &[], &mut keep).await?;
    found.with_context(|| format!("pod {} has just been deleted", pod.title()))
}

fn rules(mapping: &Mapping, pod: &Pod, group: GroupQueue) -> Section {
    match mapping.label.as_ref().filter(|key| pod.metadata.label(key).is_none()) {
        Some(key) => Section::saying("Rule", vec![format!("The pod has no label {key}, so it is out of scope.")]),
        None => Section::table(
            "Rule",
            &["RULE", "FROM", "RESULT"],
            mapping.trace(pod, group).into_iter().map(Vec::from).collect(),
        ),
    }
}

async fn explain(name: &str, mut survey: Survey, files: &Files, stop: &Stop) -> Result<Explanation> {
    let source = session::open(&survey.connection, &files.paths).await?;
    let (wishes, allowed) = (Wishes::of(&survey.target), survey.gate.allowed());
    let audit = audit_source(source.clone(), &survey.scope, &wishes, &survey.connection, allowed, stop).await?;
    let mut row = find(&audit, name)?.clone();
    let raw = read_again(&audit.session, &row.pod).await?;
    let (pod, whole): (Pod, _) = (serde_json::from_str(&raw)?, serde_json::from_str(&raw)?);

    let (mut session, mut command, mut sections) = (audit.session, Command::Verify, Vec::new());
    let is_queued = row.pod.armed || session.scheduler.counts_by_owner(&row.pod, &audit.owners);
    let mut stance = if is_queued { Stance::Queued } else { Stance::Outside };
    if row.verdict.has(Code::OptedOut) {
        sections.push(Section::saying("Rule", vec!["The pod has opted out, so no rule can import it.".into()]));
    } else if !is_queued && survey.mapping.is_given() {
        // A scope that the user gave is kept, since the other pods in it count towards the quota.
        if survey.scope.namespaces.is_empty() && !survey.scope.all_namespaces && source.cluster().is_some() {
            survey.scope.namespaces = session.namespaces.clone();
        }
        let Checked { session: checked, policy, report, .. } = verdicts(source, &survey, stop).await?;
        sections
            .extend(policy.mapping.map(|mapping| rules(&mapping, &pod, checked.scheduler.group_queue(&pod.metadata))));
        if let Some(judged) = report.rows.into_iter().find(|judged| judged.pod.id() == row.pod.id()) {
            stance = if judged.placement.is_some() { Stance::Mapped } else { Stance::Outside };
            let doom = row.verdict.problems.iter().filter(|problem| problem.code == Code::WouldBeDeleted).cloned();
            let doom = Vec::from_iter(doom.filter(|_| !judged.importable()));
            (row, session, command) = (judged, checked, Command::Check);
            row.verdict.problems.extend(doom);
        }
    } else if !is_queued {
        let advice = "To see what an import would do with the pod, pass --mapping FILE or --queuelabel KEY.";
        sections.push(Section::saying("Rule", vec![advice.into()]));
    }
    let case = Case { pod: &pod, whole: &whole, row: &row, owners: &audit.owners, stance };
    sections.extend(session.scheduler.account_for(&case));
    Ok(Explanation { report: Report { rows: vec![row], ..ending::report(command, &session, &survey.gate) }, sections })
}

pub async fn run(ExplainArgs { pod, mut survey, files }: ExplainArgs, stop: &Stop) -> Result<Exit> {
    let format = survey.gate.output;
    ensure!(format != Format::Junit, "an explanation is no test report; choose text, json or markdown with -o");
    let name = match pod.split_once('/') {
        None => &pod,
        Some(("pod" | "pods", name)) => name,
        Some((namespace, name)) => {
            (survey.scope.namespaces, survey.scope.all_namespaces) = (vec![namespace.into()], false);
            name
        }
    };
    let explanation = explain(name, survey, &files, stop).await?;
    terminal::print(|colour, out| explanation.write(format, colour, out))?;
    Ok(if explanation.report.fails() { Exit::Errors } else { Exit::Clean })
}
