//! Label selectors, as `kubectl -l` spells them and as objects hold them.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::names;
use super::object::Labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Requirement {
    pub fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => value.is_some_and(|v| self.values.contains(v)),
            Operator::NotIn => !value.is_some_and(|v| self.values.contains(v)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(have, bound)| have > bound),
            Operator::Lt => numbers().is_some_and(|(have, bound)| have < bound),
        }
    }
}

/// Every requirement must hold, so the empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Structured")]
pub struct Selector(pub Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Structured {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<Structured> for Selector {
    fn from(parts: Structured) -> Self {
        let rest = Self(parts.match_expressions);
        parts.match_labels.iter().fold(rest, |selector, (key, value)| selector.and(key, Operator::In, &[value]))
    }
}

impl Selector {
    pub fn and(mut self, key: &str, operator: Operator, values: &[&str]) -> Self {
        self.0.push(Requirement { key: key.into(), operator, values: values.iter().map(|&v| v.into()).collect() });
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

fn requirement(text: &str) -> Result<Requirement, String> {
    let negated = text.strip_prefix('!');
    let text = negated.unwrap_or(text).trim();
    let (key, rest) =
        text.split_at(text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(text.len()));
    let key = names::label_key(key)?;
    let rest = rest.trim();
    let made = |operator, values| Ok(Requirement { key: key.clone(), operator, values });
    if rest.is_empty() {
        return made(if negated.is_some() { Operator::DoesNotExist } else { Operator::Exists }, Vec::new());
    }
    let signs = [
        ("==", Operator::In),
        ("=", Operator::In),
        ("!=", Operator::NotIn),
        (">", Operator::Gt),
        ("<", Operator::Lt),
        ("in", Operator::In),
        ("notin", Operator::NotIn),
    ];
    let found = signs.iter().find_map(|&(sign, operator)| Some((sign, operator, rest.strip_prefix(sign)?.trim())));
    let Some((sign, operator, operand)) = found.filter(|_| negated.is_none()) else {
        return Err(format!("cannot read {rest:?} after {key}: write k=v, k!=v, k in (a,b), k notin (a,b), k or !k"));
    };
    if sign.ends_with("in") {
        let list = operand.strip_prefix('(').and_then(|list| list.strip_suffix(')'));
        let list =
            list.ok_or_else(|| format!("the values after \"{key} {sign}\" need brackets: {key} {sign} (a,b)"))?;
        return made(operator, list.split(',').map(|v| names::label_value(v.trim())).collect::<Result<_, _>>()?);
    }
    if matches!(operator, Operator::Gt | Operator::Lt) && operand.parse::<i64>().is_err() {
        return Err(format!("{key}{sign} needs a whole number"));
    }
    made(operator, vec![names::label_value(operand)?])
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let parts = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        parts.map(|part| requirement(part.trim())).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (i, Requirement { key, operator, values }) in self.0.iter().enumerate() {
            f.write_str(if i > 0 { "," } else { "" })?;
            let list = values.join(",");
            match (operator, values.len()) {
                (Operator::In, 1) => write!(f, "{key}={list}"),
                (Operator::NotIn, 1) => write!(f, "{key}!={list}"),
                (Operator::In, _) => write!(f, "{key} in ({list})"),
                (Operator::NotIn, _) => write!(f, "{key} notin ({list})"),
                (Operator::Exists, _) => write!(f, "{key}"),
                (Operator::DoesNotExist, _) => write!(f, "!{key}"),
                (Operator::Gt, _) => write!(f, "{key}>{list}"),
                (Operator::Lt, _) => write!(f, "{key}<{list}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_operator_matches_as_in_kubernetes() {
        let labels = Labels::from([("tier".into(), "a".into()), ("n".into(), "5".into())]);
        for (text, expected) in [
            ("", true),
            ("tier=a", true),
            ("tier == b", false),
            ("tier in (a, b),!legacy", true),
            ("tier notin(a)", false),
            ("absent!=a", true),
            ("absent notin (a)", true),
            ("absent=", false),
            ("n>4,n<6", true),
            ("tier>4", false),
            ("tier, ! n", false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in [",", "a,", "=a", "!a=b", "!!a", "a b", "a in b", "a in (b", "a in (b))", "a=b=c", "a>x", "a(", "é"]
        {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_read_prints_back_the_same(text in r"( ?!?[a-c]{1,2}(=[ab]?|!=[ab]|>[0-9]| (not)?in ?\([ab, ]{0,4}\)|.)?,?){1,3}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse::<Selector>(), Ok(selector));
            }
        }
    }
}
