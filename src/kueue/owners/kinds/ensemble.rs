//! A made-up kind with several pod sets, for tests only. It shows all that a new kind takes.

use serde::Deserialize;
use serde_json::from_str;

use super::{Names, Suspendable};
use crate::k8s::blueprint::{Blueprint, Life, PodTemplate, Reader, Replicas};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{Fields, POD_TEMPLATE};
use crate::k8s::object::{Meta, Object};
use crate::k8s::owner::Link;
use crate::k8s::resource::Resource;
use crate::scheduler::options::Options;

pub struct Ensemble;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    suspend: bool,
    voices: Vec<Voice>,
}

#[derive(Deserialize)]
struct Voice {
    name: String,
    replicas: u32,
    template: PodTemplate,
}

impl Reader for Ensemble {
    fn resource(&self) -> Resource {
        Resource::new("example.com/v1", "Ensemble", "ensembles")
    }

    fn read(&self, raw: &str) -> serde_json::Result<Blueprint> {
        let Object::<Spec> { spec, .. } = from_str(raw)?;
        let set = |Voice { name, replicas, template }| Replicas {
            name,
            count: replicas,
            min_count: None,
            succeeded: 0,
            reclaimable: 0,
            template,
        };
        let life = if spec.suspend { Life::Suspended } else { Life::Running };
        Ok(Blueprint { life, sets: spec.voices.into_iter().map(set).collect(), obstacle: None })
    }

    fn fields(&self) -> Fields {
        &[(
            "spec",
            Part(&[("suspend", Whole), ("voices", Part(&[("name replicas", Whole), ("template", POD_TEMPLATE)]))]),
        )]
    }
}

impl Suspendable for Ensemble {
    fn names(&self) -> Names {
        Names {
            flag: "--jobs",
            webhook: "vensemble.kb.io",
            integration: "example.com/ensemble",
            in_openshift: "Ensemble",
        }
    }

    fn is_wanted(&self, options: &Options) -> bool {
        options.jobs
    }

    fn pick<'a>(&self, chain: &[Link<'a>]) -> Option<Link<'a>> {
        chain.last().copied().filter(|top| top.reference.is_a(&self.resource()))
    }

    fn set_of(&self, pod: &Meta) -> Option<String> {
        pod.label("example.com/voice").map(String::from)
    }
}
