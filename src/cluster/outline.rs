//! Turns a protobuf list of pods into JSON that holds only the fields of `model::pod::Pod`.
//!
//! Encoding JSON is most of what a list costs the API server, and skipping it most of what it costs us.
//! An outline is only ever judged: whatever is written is copied from a pod's whole JSON, and judged again from that.

use std::fmt::Write;

use Shape::{Flag, Labels, Many, Number, One, Present, Quantities, Text, Texts};

const MAGIC: &[u8] = b"k8s\0";
pub const ACCEPT: &str = "application/vnd.kubernetes.protobuf,application/json";

/// A field's number in Kubernetes' `generated.proto`, its name in JSON, and its shape.
type Schema = &'static [(u64, &'static str, Shape)];

enum Shape {
    Text,
    Number,
    Flag,
    /// Only whether the field is there matters.
    Present,
    One(Schema),
    Many(Schema),
    Texts,
    Labels,
    Quantities,
}

const NAMED: Schema = &[(1, "name", Text)];
const RESOURCES: Schema = &[(1, "limits", Quantities), (2, "requests", Quantities)];
const OWNER: Schema =
    &[(1, "kind", Text), (3, "name", Text), (4, "uid", Text), (5, "apiVersion", Text), (6, "controller", Flag)];
const META: Schema = &[
    (1, "name", Text),
    (3, "namespace", Text),
    (5, "uid", Text),
    (9, "deletionTimestamp", Present),
    (11, "labels", Labels),
    (12, "annotations", Labels),
    (13, "ownerReferences", Many(OWNER)),
    (14, "finalizers", Texts),
];
const CONTAINER: Schema = &[
    (6, "ports", Many(&[(3, "containerPort", Number), (4, "protocol", Text)])),
    (7, "env", Many(NAMED)),
    (8, "resources", One(RESOURCES)),
    (24, "restartPolicy", Text),
];
const NODE_TERM: Schema =
    &[(1, "matchExpressions", Many(&[(1, "key", Text), (2, "operator", Text), (3, "values", Texts)]))];
const NODE_AFFINITY: Schema =
    &[(1, "requiredDuringSchedulingIgnoredDuringExecution", One(&[(1, "nodeSelectorTerms", Many(NODE_TERM))]))];
const CLAIM: Schema = &[(1, "name", Text), (3, "resourceClaimName", Text), (4, "resourceClaimTemplateName", Text)];
const SPEC: Schema = &[
    (2, "containers", Many(CONTAINER)),
    (7, "nodeSelector", Labels),
    (10, "nodeName", Text),
    (18, "affinity", One(&[(1, "nodeAffinity", One(NODE_AFFINITY))])),
    (19, "schedulerName", Text),
    (20, "initContainers", Many(CONTAINER)),
    (22, "tolerations", Many(&[(1, "key", Text), (2, "operator", Text), (3, "value", Text), (4, "effect", Text)])),
    (24, "priorityClassName", Text),
    (25, "priority", Number),
    (32, "overhead", Quantities),
    (38, "schedulingGates", Many(NAMED)),
    (39, "resourceClaims", Many(CLAIM)),
    (40, "resources", One(RESOURCES)),
];
const STATUS: Schema = &[
    (1, "phase", Text),
    (2, "conditions", Many(&[(1, "type", Text), (2, "status", Text)])),
    (15, "resourceClaimStatuses", Many(&[(1, "name", Text), (2, "resourceClaimName", Text)])),
];
const POD: Schema = &[(1, "metadata", One(META)), (2, "spec", One(SPEC)), (3, "status", One(STATUS))];
const LIST_META: Schema = &[(3, "continue", Text)];
const LIST: Schema = &[(1, "metadata", One(LIST_META)), (2, "items", Many(POD))];
/// A request that accepts protobuf gets its errors that way too.
const FAILURE: Schema = &[(1, "metadata", One(LIST_META)), (3, "message", Text)];

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// The next field's number, and its value as a number or as bytes.
fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, u64, &'a [u8])> {
    let tag = varint(bytes)?;
    let length = match tag & 7 {
        0 => return Some((tag >> 3, varint(bytes)?, &[])),
        1 => 8,
        2 => usize::try_from(varint(bytes)?).ok()?,
        5 => 4,
        _ => return None,
    };
    Some((tag >> 3, 0, bytes.split_off(..length)?))
}

fn find(mut bytes: &[u8], wanted: u64) -> Option<&[u8]> {
    std::iter::from_fn(|| field(&mut bytes)).find(|(number, ..)| *number == wanted).map(|(.., value)| value)
}

fn text(bytes: &[u8], out: &mut String) -> Option<()> {
    let text = String::from_utf8_lossy(bytes);
    if bytes.iter().any(|&byte| byte < 0x20 || byte == b'"' || byte == b'\\') {
        out.push_str(&serde_json::to_string(&text).ok()?);
    } else {
        out.extend(["\"", &text, "\""]);
    }
    Some(())
}

impl Shape {
    fn brackets(&self) -> (&'static str, &'static str) {
        match self {
            Many(_) | Texts => ("[", "]"),
            Labels | Quantities => ("{", "}"),
            _ => ("", ""),
        }
    }

    fn write(&self, number: u64, bytes: &[u8], out: &mut String) -> Option<()> {
        match self {
            Text | Texts => text(bytes, out),
            Number => write!(out, "{}", number.cast_signed()).ok(),
            Flag => write!(out, "{}", number != 0).ok(),
            Present => text(b"set", out),
            One(schema) | Many(schema) => message(bytes, schema, out),
            Labels | Quantities => {
                text(find(bytes, 1)?, out)?;
                out.push(':');
                let value = find(bytes, 2).unwrap_or_default();
                text(if matches!(self, Quantities) { find(value, 1)? } else { value }, out)
            }
        }
    }
}

/// The entries of a repeated field come one after another, so each list is closed when another field starts.
fn message(mut bytes: &[u8], schema: Schema, out: &mut String) -> Option<()> {
    let (mut open, mut closing) = (None, "");
    out.push('{');
    while !bytes.is_empty() {
        let (number, value, inner) = field(&mut bytes)?;
        let Some((_, name, shape)) = schema.iter().find(|(known, ..)| *known == number) else { continue };
        if matches!(shape, Text) && inner.is_empty() {
            continue;
        }
        if open == Some(number) {
            out.push(',');
        } else {
            out.extend([closing, if open.is_some() { ",\"" } else { "\"" }, name, "\":", shape.brackets().0]);
            (open, closing) = (Some(number), shape.brackets().1);
        }
        shape.write(value, inner, out)?;
    }
    out.extend([closing, "}"]);
    Some(())
}

/// `None` unless the body is whole protobuf; a server, or something in front of it, may answer in JSON all the same.
pub fn to_json(body: &[u8], succeeded: bool) -> Option<String> {
    let object = find(body.strip_prefix(MAGIC)?, 2).filter(|object| find(object, 1).is_some())?;
    let mut json = String::with_capacity(object.len() / 3);
    message(object, if succeeded { LIST } else { FAILURE }, &mut json)?;
    if succeeded && find(object, 2).is_none() {
        json.insert_str(1, "\"items\":[],");
    }
    Some(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(number: u8, inner: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, inner.len() as u8], inner].concat()
    }

    #[test]
    fn a_list_is_outlined_whole_or_not_at_all() {
        let label =
            |key: &str, value: &str| nested(11, &[nested(1, key.as_bytes()), nested(2, value.as_bytes())].concat());
        let meta =
            [nested(1, b"p"), nested(2, b"unread"), nested(3, b""), label("a", "\"1\""), label("b", "")].concat();
        let minus_one = [0xc8, 0x01, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];
        let pod = [nested(1, &meta), nested(2, &minus_one)].concat();
        let body = [MAGIC, &nested(2, &[nested(1, &nested(3, b"next")), nested(2, &pod)].concat())].concat();
        let item = r#"{"metadata":{"name":"p","labels":{"a":"\"1\"","b":""}},"spec":{"priority":-1}}"#;
        assert_eq!(to_json(&body, true).unwrap(), format!(r#"{{"metadata":{{"continue":"next"}},"items":[{item}]}}"#));
        assert_eq!(to_json(&[MAGIC, &nested(2, b"")].concat(), true), None);
        assert!((0..body.len()).all(|cut| to_json(&body[..cut], true).is_none()));
        assert_eq!(
            to_json(&[MAGIC, &nested(2, &nested(1, b""))].concat(), true).unwrap(),
            r#"{"items":[],"metadata":{}}"#
        );
    }
}
