//! Kubernetes' rules for names and labels, so that a bad one is refused before a server sees it.

fn edged(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn dns_part(text: &str) -> bool {
    edged(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn label_part(text: &str) -> bool {
    text.len() <= 63 && edged(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(dns_part)
}

fn checked(text: &str, valid: bool, what: &str, rule: &str) -> Result<String, String> {
    if valid { Ok(text.to_owned()) } else { Err(format!("{text:?} is not a valid {what}: {rule}")) }
}

pub fn namespace(text: &str) -> Result<String, String> {
    checked(text, text.len() <= 63 && dns_part(text), "namespace", "use at most 63 lower-case letters, digits and '-'")
}

pub fn object(text: &str) -> Result<String, String> {
    checked(text, is_subdomain(text), "name", "use at most 253 lower-case letters, digits, '-' and '.'")
}

/// A queue's name is both an object's name and a label's value.
pub fn queue(text: &str) -> Result<String, String> {
    let rule = "use at most 63 lower-case letters, digits, '-' and '.'";
    checked(text, text.len() <= 63 && is_subdomain(text), "queue name", rule)
}

pub fn label_key(text: &str) -> Result<String, String> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && label_part(name),
        None => label_part(text),
    };
    checked(text, valid, "key", "use at most 63 letters, digits, '-', '_' and '.', after an optional example.com/")
}

pub fn label_value(text: &str) -> Result<String, String> {
    let rule = "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    checked(text, text.is_empty() || label_part(text), "label value", rule)
}

pub fn resource_prefix(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("an empty prefix would exclude every resource".into()) } else { Ok(text.into()) }
}

/// Whether a label, annotation or finalizer is one by which a scheduler, or the importer, decides how work is queued.
pub fn steers_queueing(key: &str) -> bool {
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    ["pod-importer", "scheduling.k8s.io"].contains(&prefix)
        || prefix.ends_with("kueue.x-k8s.io")
        || prefix.ends_with("volcano.sh")
}

/// The nearest valid queue name to any text; empty if it has no letter or digit.
pub fn slug(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let words: Vec<&str> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
    let mut slug = words.join("-");
    slug.truncate(56); // leaves room for a suffix
    slug.trim_end_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_rules_are_those_of_kubernetes() {
        assert!(label_key("kueue.x-k8s.io/queue-name").is_ok() && label_key("A_b.c").is_ok());
        for bad in ["", "a/b/c", "/a", "a/", "Up.per/a", "a b", "-a", &"k".repeat(64)] {
            assert!(label_key(bad).is_err(), "{bad}");
        }
        assert!(label_value("").is_ok() && label_value("1.10").is_ok() && label_value("a/b").is_err());
        assert!(queue("a.b").is_ok() && queue("a..b").is_err() && queue("GPU").is_err());
        assert!(namespace("a.b").is_err() && namespace("../x").is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_slug_is_a_queue_name(text in ".{0,90}[a-zA-Z0-9].{0,9}") {
            prop_assert!(queue(&slug(&text)).is_ok());
        }
    }
}
