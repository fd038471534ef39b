//! One object as a user names it to kubectl: `job/train`, `jobs.batch/train` or `deploy/web`.

use std::fmt;
use std::str::FromStr;

use crate::k8s::names;
use crate::k8s::resource::group_of;

/// Files have no discovery to tell these. Each has its group, and its kind in lower case.
const SHORT_NAMES: [(&str, &str, &str); 12] = [
    ("po", "", "pod"),
    ("rc", "", "replicationcontroller"),
    ("rs", "apps", "replicaset"),
    ("deploy", "apps", "deployment"),
    ("sts", "apps", "statefulset"),
    ("ds", "apps", "daemonset"),
    ("cj", "batch", "cronjob"),
    ("lws", "leaderworkerset.x-k8s.io", "leaderworkerset"),
    ("aw", "workload.codeflare.dev", "appwrapper"),
    ("sparkapp", "sparkoperator.k8s.io", "sparkapplication"),
    ("vcjob", "batch.volcano.sh", "job"),
    ("vj", "batch.volcano.sh", "job"),
];

#[derive(Clone, Debug)]
pub struct Named {
    /// The kind, its plural or a short name, in lower case.
    word: String,
    /// What follows the first dot: a group, or a version and a group.
    qualifier: Option<String>,
    pub name: String,
}

/// As Kubernetes guesses it (`UnsafeGuessKindToResource`).
fn is_plural_of(word: &str, kind: &str) -> bool {
    let with_ies = kind.strip_suffix('y').is_some_and(|stem| word.strip_prefix(stem) == Some("ies"));
    with_ies || matches!(word.strip_prefix(kind), Some("s" | "es"))
}

impl Named {
    /// kubectl also takes the first parts of a group for all of it.
    fn is_in(&self, api_version: &str) -> bool {
        let Some(qualifier) = &self.qualifier else { return true };
        let (group, version) = (group_of(api_version), api_version.rsplit('/').next().unwrap_or_default());
        let starts = |whole: &str| format!("{whole}.").starts_with(&format!("{qualifier}."));
        starts(group) || starts(&format!("{version}.{group}"))
    }

    /// Whether it spells this kind. `aliases` are the other names that the server gives the kind.
    pub fn is_of(&self, api_version: &str, kind: &str, aliases: &[String]) -> bool {
        let (word, kind) = (self.word.as_str(), kind.to_lowercase());
        let is_short = SHORT_NAMES.contains(&(word, group_of(api_version), &kind));
        self.is_in(api_version)
            && (word == kind || is_plural_of(word, &kind) || is_short || aliases.contains(&self.word))
    }

    pub fn is_pod(&self) -> bool {
        self.is_of("v1", "Pod", &[])
    }
}

impl FromStr for Named {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "write it as KIND/NAME, such as job/train or deploy/web, and give the namespace with -n";
        let (kind, name) = text.split_once('/').filter(|(_, name)| !name.contains('/')).ok_or(form)?;
        let kind = names::object(kind.to_lowercase().trim_end_matches('.')).map_err(|_| form)?;
        let (word, qualifier) = kind.split_once('.').map_or((&*kind, None), |(word, rest)| (word, Some(rest.into())));
        Ok(Self { word: word.into(), qualifier, name: names::object(name)? })
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.qualifier {
            Some(qualifier) => write!(f, "{}.{qualifier}/{}", self.word, self.name),
            None => write!(f, "{}/{}", self.word, self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_spelt_as_for_kubectl() {
        for (text, api_version, kind, expected) in [
            ("Job/x", "batch/v1", "Job", true),
            ("jobs.v1.batch/x", "batch/v1", "Job", true),
            ("jobs.batch.volcano.sh/x", "batch/v1", "Job", false),
            ("vcjob/x", "batch/v1", "Job", false),
            ("job/x", "batch/v1", "CronJob", false),
            ("deploy.apps/x", "apps/v1", "Deployment", true),
            ("deploy.app/x", "apps/v1", "Deployment", false),
            ("jobsets.jobset/x", "jobset.x-k8s.io/v1alpha2", "JobSet", true),
            ("pods.v1./x", "v1", "Pod", true),
            ("studies/x", "example.com/v1", "Study", true),
            ("alias/x", "example.com/v1", "Study", true),
        ] {
            let again: Named = text.parse::<Named>().unwrap().to_string().parse().unwrap();
            assert_eq!(again.is_of(api_version, kind, &["alias".into()]), expected, "{text}");
        }
        for bad in ["x", "/x", "job/", "a/job/x", "job/X Y", "j b/x"] {
            assert!(bad.parse::<Named>().is_err(), "{bad}");
        }
    }
}
