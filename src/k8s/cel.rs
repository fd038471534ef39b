//! The part of CEL that device selectors are commonly written in. Whatever is beyond it, or fails, is unknown.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::quantity::Quantity;

/// Bounds how deep the parser and the evaluation can nest.
const MOST_TOKENS: usize = 400;
/// The longer come first.
const SIGNS: [&str; 15] = ["&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "(", ")", "[", "]", ".", ","];
/// The binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 3] = [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">", "in"]];

#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Bool(bool),
    Int(i64),
    Text(String),
    Quantity(Quantity),
    List(Vec<Datum>),
    Map(BTreeMap<String, Datum>),
    /// Maps by domain. One that is not there is empty.
    Domains(BTreeMap<String, BTreeMap<String, Datum>>),
    /// Something that is there, but that nothing here can compare, such as a version.
    Opaque,
}

#[derive(Debug)]
enum Term {
    Literal(Datum),
    Device,
    /// An operator or a function. A method's receiver is its first operand.
    Apply(String, Vec<Term>),
}

fn apply(name: &str, operands: Vec<Term>) -> Term {
    Term::Apply(name.into(), operands)
}

fn tokens(text: &str) -> Option<Vec<&str>> {
    let (mut rest, mut found) = (text.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '\'' => rest[1..].find(first)? + 2,
            _ if first.is_ascii_alphanumeric() || first == '_' => {
                rest.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(rest.len())
            }
            _ => SIGNS.iter().find(|sign| rest.starts_with(**sign))?.len(),
        };
        found.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    (found.len() <= MOST_TOKENS && !text.contains('\\')).then_some(found)
}

/// The tokens that are still to be read.
struct Parser<'a>(&'a [&'a str]);

impl<'a> Parser<'a> {
    fn take(&mut self) -> Option<&'a str> {
        self.0.split_off_first().copied()
    }

    fn takes(&mut self, token: &str) -> bool {
        self.0.first() == Some(&token) && self.take().is_some()
    }

    fn binary(&mut self, level: usize) -> Option<Term> {
        let Some(operators) = LEVELS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.takes(operator)) {
            left = apply(operator, vec![left, self.binary(level + 1)?]);
        }
        Some(left)
    }

    fn list(&mut self, closing: &str) -> Option<Vec<Term>> {
        let mut terms = Vec::new();
        while !self.takes(closing) {
            if !terms.is_empty() && !self.takes(",") {
                return None;
            }
            terms.push(self.binary(0)?);
        }
        Some(terms)
    }

    fn unary(&mut self) -> Option<Term> {
        if self.takes("!") {
            return Some(apply("!", vec![self.unary()?]));
        }
        let mut term = self.primary()?;
        loop {
            let (name, more) = if self.takes("[") {
                (".", self.list("]")?)
            } else if self.takes(".") {
                let name = self.take()?;
                if self.takes("(") {
                    (name, self.list(")")?)
                } else {
                    (".", vec![Term::Literal(Datum::Text(name.into()))])
                }
            } else {
                return Some(term);
            };
            term = apply(name, std::iter::once(term).chain(more).collect());
        }
    }

    fn primary(&mut self) -> Option<Term> {
        Some(match self.take()? {
            "(" => self.binary(0).filter(|_| self.takes(")"))?,
            "[" => apply("[", self.list("]")?),
            "device" => Term::Device,
            word @ ("true" | "false") => Term::Literal(Datum::Bool(word == "true")),
            text if text.starts_with(['"', '\'']) => Term::Literal(Datum::Text(text[1..text.len() - 1].into())),
            name if self.takes("(") => apply(name, self.list(")")?),
            number => Term::Literal(Datum::Int(number.parse().ok()?)),
        })
    }
}

/// One `false` decides, whatever else is unknown.
pub fn all(answers: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(true);
    for answer in answers {
        match answer {
            Some(false) => return answer,
            Some(true) => {}
            None => result = None,
        }
    }
    result
}

/// One `true` decides.
pub fn any(answers: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    all(answers.into_iter().map(|answer| answer.map(|holds| !holds))).map(|none| !none)
}

fn order(one: &Datum, other: &Datum) -> Option<Ordering> {
    match (one, other) {
        (Datum::Bool(one), Datum::Bool(other)) => Some(one.cmp(other)),
        (Datum::Int(one), Datum::Int(other)) => Some(one.cmp(other)),
        (Datum::Text(one), Datum::Text(other)) => Some(one.cmp(other)),
        (Datum::Quantity(one), Datum::Quantity(other)) => Some(one.cmp(other)),
        _ => None,
    }
}

fn call(name: &str, operands: &[Datum]) -> Option<Datum> {
    use Datum::{Bool, Domains, Int, List, Map, Text};
    Some(match (name, operands) {
        ("[", items) => List(items.into()),
        (".", [Map(map), Text(key)]) => map.get(key)?.clone(),
        (".", [Domains(maps), Text(domain)]) => Map(maps.get(domain).cloned().unwrap_or_default()),
        ("!", [Bool(holds)]) => Bool(!holds),
        ("in", [Text(key), Map(map)]) => Bool(map.contains_key(key)),
        ("in", [one, List(items)]) => Bool(any(items.iter().map(|item| order(one, item).map(Ordering::is_eq)))?),
        ("==", [one, other]) => Bool(order(one, other)?.is_eq()),
        ("!=", [one, other]) => Bool(order(one, other)?.is_ne()),
        ("<" | "isLessThan", [one, other]) => Bool(order(one, other)?.is_lt()),
        (">" | "isGreaterThan", [one, other]) => Bool(order(one, other)?.is_gt()),
        ("<=", [one, other]) => Bool(order(one, other)?.is_le()),
        (">=", [one, other]) => Bool(order(one, other)?.is_ge()),
        ("compareTo", [one, other]) => Int(order(one, other)? as i64),
        ("quantity", [Text(text)]) => Datum::Quantity(text.parse().ok()?),
        ("startsWith", [Text(text), Text(part)]) => Bool(text.starts_with(part)),
        ("endsWith", [Text(text), Text(part)]) => Bool(text.ends_with(part)),
        ("contains", [Text(text), Text(part)]) => Bool(text.contains(part)),
        ("lowerAscii", [Text(text)]) => Text(text.to_ascii_lowercase()),
        _ => return None,
    })
}

impl Term {
    fn holds(&self, device: &Datum) -> Option<bool> {
        if let Datum::Bool(holds) = self.value(device)? { Some(holds) } else { None }
    }

    fn value(&self, device: &Datum) -> Option<Datum> {
        let (name, operands) = match self {
            Self::Literal(datum) => return Some(datum.clone()),
            Self::Device => return Some(device.clone()),
            Self::Apply(name, operands) => (name.as_str(), operands),
        };
        let values = |terms: &[Self]| terms.iter().map(|term| term.value(device)).collect::<Option<Vec<_>>>();
        match (name, &operands[..]) {
            ("&&", _) => all(operands.iter().map(|term| term.holds(device))).map(Datum::Bool),
            ("||", _) => any(operands.iter().map(|term| term.holds(device))).map(Datum::Bool),
            ("has", [Self::Apply(dot, field)]) if dot == "." => {
                call("in", &Vec::from_iter(values(field)?.into_iter().rev()))
            }
            _ => call(name, &values(operands)?),
        }
    }
}

/// A selector, if it could be read.
#[derive(Debug)]
pub struct Expression(Option<Term>);

impl Expression {
    pub fn parse(text: &str) -> Self {
        Self(tokens(text).and_then(|tokens| {
            let mut parser = Parser(&tokens);
            parser.binary(0).filter(|_| parser.0.is_empty())
        }))
    }

    /// `None` if that is unknown.
    pub fn holds(&self, device: &Datum) -> Option<bool> {
        self.0.as_ref()?.holds(device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::device::Device;

    #[test]
    fn a_selector_is_true_false_or_unknown() {
        let device = r#"{"attributes": {"type": {"string": "mig"}, "x.io/numa": {"int": 1}, "v": {"version": "1.0.0"}},
            "capacity": {"memory": {"value": "10Gi"}}}"#;
        let device = serde_json::from_str::<Device>(device).unwrap().as_seen_by_selectors("d");
        for (text, expected) in [
            ("device.driver == 'd' && device.attributes[\"d\"].type != 'gpu'", Some(true)),
            ("device.attributes['x.io'].numa in [0, 2] || !(1 < 2)", Some(false)),
            ("true || false && false", Some(true)),
            ("device.capacity['d'].memory.compareTo(quantity('10240Mi')) >= 0", Some(true)),
            ("device.capacity['d'].memory.isGreaterThan(quantity('10Gi'))", Some(false)),
            ("has(device.attributes['other'].type) || 'nope' in device.attributes['d']", Some(false)),
            ("device.attributes['d'].nope == 1", None),
            ("device.attributes['d'].nope == 1 && device.driver.startsWith('e')", Some(false)),
            ("device.attributes['d'].v == device.attributes['d'].v", None),
            ("device.driver.matches('^d')", None),
            ("true ? false : true", None),
            ("device.driver == 'é", None),
            ("", None),
            (&"(".repeat(9999), None),
        ] {
            assert_eq!(Expression::parse(text).holds(&device), expected, "{text}");
        }
    }
}
