//! The priority that Kueue would give to a pod's or an owner's Workload (`ExtractPriority`).

use std::collections::BTreeMap;

use crate::k8s::object::Meta;
use crate::k8s::pod::PodSpec;
use crate::kueue::api::Class;
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::kueue::keys;
use crate::scheduler::need::{Gaps, is_forbidden};
use crate::verdict::Verdict;
use crate::verdict::placement::{Priority, PriorityClass};
use crate::verdict::problem::{Code, Problem};

#[derive(Debug, Default)]
pub struct Priorities {
    pod_classes: BTreeMap<String, Class>,
    workload_classes: BTreeMap<String, Class>,
}

fn missing(kind: &str, name: &str, gaps: &Gaps) -> Problem {
    let hint = match is_forbidden(gaps, kind) {
        true => format!("grant the right to list {kind}es"),
        false => "create it again; with -f, add it to the files".into(),
    };
    Code::PriorityClassNotFound.problem(format!("{kind} {name} was not found"), hint)
}

impl Priorities {
    pub fn add_pod_class(&mut self, class: Class) {
        self.pod_classes.insert(class.metadata.name.clone(), class);
    }

    pub fn add_workload_class(&mut self, class: Class) {
        self.workload_classes.insert(class.metadata.name.clone(), class);
    }

    /// The WorkloadPriorityClass that Kueue's webhook gives to work that names none.
    fn default_class(&self, settings: &Settings, verdict: &mut Verdict) -> Option<&'static str> {
        let defaults = settings.has(Behaviour::DefaultPriorityClass);
        let applies = self.workload_classes.contains_key("default") && defaults.maybe();
        if applies && defaults == Answer::Unknown {
            verdict.caveats.push(
                "Kueue's release is unknown, so the WorkloadPriorityClass named default was applied as from 0.20 on",
            );
        }
        applies.then_some("default")
    }

    fn of_label(&self, name: &str, gaps: &Gaps) -> Result<Priority, Problem> {
        let class = self.workload_classes.get(name).ok_or_else(|| missing("WorkloadPriorityClass", name, gaps))?;
        Ok(Priority { value: class.value, class: PriorityClass::Workload(name.into()) })
    }

    fn of_spec(&self, spec: &PodSpec, gaps: &Gaps) -> Result<Priority, Problem> {
        let name = &spec.priority_class_name;
        if name.is_empty() {
            // A race can leave several defaults, and Kubernetes then takes the lowest.
            let default =
                self.pod_classes.values().filter(|class| class.global_default).min_by_key(|class| class.value);
            let Some(Class { metadata, value, .. }) = default else { return Ok(Priority::default()) };
            return Ok(Priority { value: *value, class: PriorityClass::Pod(metadata.name.clone()) });
        }
        let own = spec.priority.filter(|_| is_forbidden(gaps, "PriorityClass"));
        let value = self.pod_classes.get(name).map(|class| class.value).or(own);
        let value = value.ok_or_else(|| missing("PriorityClass", name, gaps))?;
        Ok(Priority { value, class: PriorityClass::Pod(name.clone()) })
    }

    /// A label outranks the spec. `meta` is that of what gets the Workload, since only there does the label count.
    pub fn of(
        &self,
        meta: &Meta,
        spec: &PodSpec,
        settings: &Settings,
        gaps: &Gaps,
        verdict: &mut Verdict,
    ) -> Option<Priority> {
        let added = settings.options.add_labels.get(keys::PRIORITY_CLASS).map(String::as_str);
        let label = added.or(meta.label(keys::PRIORITY_CLASS)).filter(|name| !name.is_empty());
        let priority = match label.or_else(|| self.default_class(settings, verdict)) {
            Some(name) => self.of_label(name, gaps),
            None => self.of_spec(spec, gaps),
        };
        priority.map_err(|problem| verdict.flag(problem)).ok()
    }
}
