//! As much of JSON Schema's draft 7 as our schema uses. Any other keyword fails the test, so none is passed over.
//!
//! The libraries for this each bring some thirty crates, and turn on features in those that the program itself is built from.

use regex::Regex;
use serde_json::Value;

use super::objects::Object;

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Whether the value passes `schema`, which is `root` or a part of it.
pub fn passes(root: &Value, schema: &Value, value: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return schema.as_bool().unwrap() };
    let fields = || value.as_object().into_iter().flatten();
    keywords.iter().all(|(keyword, rule)| {
        let passing = || rule.items().iter().filter(|choice| passes(root, choice, value)).count();
        let bound = || rule.as_u64().unwrap() as usize;
        match keyword.as_str() {
            "$schema" | "$comment" | "title" | "description" | "definitions" => true,
            "$ref" => passes(root, root.pointer(&rule.text()[1..]).unwrap(), value),
            "type" => rule == type_of(value) || rule.items().contains(&type_of(value).into()),
            "const" => rule == value,
            "enum" => rule.items().contains(value),
            "not" => !passes(root, rule, value),
            "allOf" => passing() == rule.items().len(),
            "anyOf" => passing() > 0,
            "oneOf" => passing() == 1,
            "pattern" => value.as_str().is_none_or(|text| Regex::new(rule.text()).unwrap().is_match(text)),
            "maxLength" => value.as_str().is_none_or(|text| text.chars().count() <= bound()),
            "items" => value.items().iter().all(|item| passes(root, rule, item)),
            "minItems" => value.as_array().is_none_or(|items| items.len() >= bound()),
            "minProperties" => !value.is_object() || fields().count() >= bound(),
            "required" => !value.is_object() || rule.items().iter().all(|key| value.get(key.text()).is_some()),
            "propertyNames" => fields().all(|(key, _)| passes(root, rule, &key.as_str().into())),
            "properties" => fields().all(|(key, field)| rule.get(key).is_none_or(|own| passes(root, own, field))),
            "additionalProperties" => {
                fields().all(|(key, field)| schema["properties"].get(key).is_some() || passes(root, rule, field))
            }
            other => panic!("this validator does not know the keyword {other}"),
        }
    })
}
