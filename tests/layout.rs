//! Holds the source to its design: the layers in `src/lib.rs`, no import circle, and one file for each kind of owner.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Modules that only tests use.
const FOR_TESTS: [&str; 3] = ["simulation", "tables", "testing"];

type Module = Vec<String>;

#[cfg(test)]
mod source {
    use super::*;

    /// Each module's code, less its comments and its unit tests.
    pub fn modules() -> BTreeMap<Module, String> {
        let mut found = BTreeMap::new();
        let mut pending = vec![(Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Module::new())];
        while let Some((folder, parent)) = pending.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
                let module = if stem == "mod" { parent.clone() } else { [parent.clone(), vec![stem]].concat() };
                if path.is_dir() {
                    pending.push((path, module));
                } else if !FOR_TESTS.contains(&&*module[0]) && !["lib", "main"].contains(&&*module[0]) {
                    let text = fs::read_to_string(path).unwrap();
                    let lines = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
                    let code: Vec<&str> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
                    found.insert(module, code.join("\n"));
                }
            }
        }
        found
    }

    /// The paths that a module's `use` lines name, from the crate's root.
    pub fn imports(module: &Module, code: &str) -> Vec<Module> {
        let mut paths = Vec::new();
        for statement in format!("\n{code}").replace("\npub use ", "\nuse ").split("\nuse ").skip(1) {
            let statement = statement.split(';').next().unwrap();
            let (stem, names) = statement.split_once('{').unwrap_or((statement, ""));
            for name in names.trim_end_matches('}').split(',') {
                let spelt = format!("{stem}{}", name.trim());
                let spelt = spelt.split(" as ").next().unwrap();
                let mut steps = spelt.split("::").map(String::from);
                let base = match steps.next().unwrap().as_str() {
                    "crate" => &[],
                    "super" => &module[..module.len() - 1],
                    "self" => &module[..],
                    _ => continue,
                };
                paths.push(base.iter().cloned().chain(steps).collect());
            }
        }
        paths
    }
}

/// The modules that each one uses. A folder's `mod.rs` and the files under it count as one where they use each other.
fn uses() -> BTreeMap<Module, BTreeSet<Module>> {
    let modules = source::modules();
    let home = |path: &Module| (1..=path.len()).rev().map(|n| path[..n].to_vec()).find(|at| modules.contains_key(at));
    // A name that a `mod.rs` only hands on belongs to the file that it comes from.
    let origin = |path: Module| {
        let named = home(&path)?;
        let handed_on = source::imports(&named, &modules[&named])
            .into_iter()
            .find(|from| from.starts_with(&named) && from.last() == path.last());
        home(&handed_on.unwrap_or(path))
    };
    let mut uses = BTreeMap::new();
    for (module, code) in &modules {
        let used = source::imports(module, code).into_iter().filter_map(origin);
        uses.insert(module.clone(), used.filter(|used| !module.starts_with(used)).collect());
    }
    uses
}

#[test]
fn a_module_uses_only_those_that_are_listed_after_it() {
    let diagram = include_str!("../src/lib.rs").split("```").nth(1).unwrap();
    let lines = diagram.lines().filter_map(|line| line.strip_prefix("//! ")?.split("    ").next());
    let order: Vec<&str> = lines.flat_map(str::split_whitespace).collect();
    let rank = |module: &Module| {
        order.iter().position(|name| *name == module[0]).unwrap_or_else(|| panic!("list {module:?} in src/lib.rs"))
    };
    let uses = uses();
    assert!(uses[&vec!["policy".to_owned()]].contains(&vec!["verdict".to_owned(), "judged".to_owned()]));
    for (module, used) in &uses {
        for other in used {
            assert!(rank(other) >= rank(module), "{module:?} uses {other:?}, which is above it");
            let is_of_one_scheduler = ["kueue", "volcano"].contains(&&*other[0]) && other[0] != module[0];
            assert!(
                !is_of_one_scheduler || ["commands", "snapshot"].contains(&&*module[0]),
                "{module:?} uses {other:?}"
            );
        }
    }
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let mut uses = uses();
    // What uses nothing that is left, or is used by nothing that is left, is in no circle.
    while let Some(free) = uses.keys().find(|&module| {
        !uses[module].iter().any(|used| uses.contains_key(used)) || !uses.values().any(|used| used.contains(module))
    }) {
        uses.remove(&free.clone());
    }
    assert_eq!(Vec::from_iter(uses.keys().map(|module| module.join("::"))), Vec::<String>::new());
}

#[test]
fn only_its_adapter_knows_a_job() {
    let knows = |code: &str| ["\"Job\"", "v1::Job", "parallelism:", "vjob"].iter().any(|word| code.contains(word));
    let knowing = source::modules().into_iter().filter(|(_, code)| knows(code)).map(|(module, _)| module.join("::"));
    // The second lists the controllers of Kubernetes that adopt a stray pod, whichever scheduler runs.
    // The third reads the template in a CronJob, for either scheduler too.
    assert_eq!(Vec::from_iter(knowing), ["kueue::owners::kinds::job", "policy::adoption", "suggest::sample"]);
}
