//! Turns Kubernetes YAML into JSON as kubectl reads it, an event at a time, so that a dump of any size fits.
//! Each value stays on its line, which makes a line in the JSON the line to report in the YAML.

use std::collections::{HashMap, HashSet};
use std::io::Write;

use anyhow::{Result, anyhow, bail, ensure};
use serde_saphyr::granit_parser::{Event, ParseResult, ScalarStyle};

use super::odd_space;

pub const DEEPEST: usize = 100;
/// How much text anchors may hold and aliases may repeat, in one file.
pub const MOST_REPEATED: usize = 32 << 20;
/// What a node costs against `MOST_REPEATED` beside its text.
const NODE: usize = 32;

#[derive(Clone)]
enum Token {
    Scalar { text: String, plain: bool },
    Open { map: bool },
    Close,
}

impl Token {
    fn size(&self) -> usize {
        NODE + if let Self::Scalar { text, .. } = self { text.len() } else { 0 }
    }
}

/// What an unquoted scalar means to kubectl, as JSON; `None` for a string.
fn literal(text: &str) -> Option<String> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => return Some("null".into()),
        "true" | "True" | "TRUE" => return Some("true".into()),
        "false" | "False" | "FALSE" => return Some("false".into()),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return None,
        _ => {}
    }
    let octal = text.strip_prefix('0').filter(|digits| digits.starts_with(|c: char| c.is_ascii_digit()));
    if let Some(integer) = octal.and_then(|digits| i128::from_str_radix(digits, 8).ok()).or_else(|| text.parse().ok()) {
        return Some(integer.to_string());
    }
    // A short git hash such as 1234e567 overflows a float, and so stays a string.
    text.parse::<f64>().ok().filter(|float| float.is_finite()).map(|float| float.to_string())
}

/// Whether a key took in an odd space that was meant to indent it, or to follow it.
fn is_mispasted(key: &str) -> bool {
    let is_odd = |c| odd_space(c).is_some();
    key.starts_with(is_odd)
        || key.ends_with(is_odd)
        || key.split([':', '-']).skip(1).any(|rest| rest.starts_with(is_odd))
}

/// The odd space on a line that stands where YAML needs a real one: in its indentation, or after its dash or key.
fn misplaced_space(line: &str) -> Option<String> {
    let lead = line.trim_start_matches([' ', '-']);
    let after_key = lead.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_./".contains(c));
    after_key.strip_prefix(':').unwrap_or(after_key).chars().next().and_then(odd_space)
}

/// The first line with such a space, as an error. It explains whatever else a file has failed with.
pub fn find_misplaced_space(lines: impl Iterator<Item = impl AsRef<str>>) -> Option<anyhow::Error> {
    (1..).zip(lines).find_map(|(number, line)| Some(anyhow!("line {number}: {}", misplaced_space(line.as_ref())?)))
}

#[derive(Default)]
struct Frame {
    map: bool,
    filled: bool,
    key: Option<String>,
    /// Whether that key is a plain `<<`.
    merging: bool,
    seen: HashSet<String>,
    /// The values of `<<` keys, written last so that the map's own keys win.
    merged: Vec<u8>,
}

struct Writer<W> {
    out: W,
    line: usize,
    frames: Vec<Frame>,
}

impl<W: Write> Writer<W> {
    /// Output goes aside while the value of a `<<` key is open.
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self.frames.iter_mut().rev().find(|frame| frame.merging) {
            Some(frame) => frame.merged.extend(bytes),
            None => self.out.write_all(bytes)?,
        }
        Ok(())
    }

    fn entry(&mut self, value: &[u8]) -> Result<()> {
        if let Some(frame) = self.frames.last_mut().filter(|frame| !frame.merging) {
            let mut lead = Vec::from(if std::mem::replace(&mut frame.filled, true) { "," } else { "" });
            if let Some(key) = &frame.key {
                serde_json::to_writer(&mut lead, key)?;
                lead.push(b':');
            }
            self.write(&lead)?;
        }
        self.write(value)
    }

    fn merge(&mut self) -> Result<()> {
        let merged = self.frames.last_mut().map(|frame| std::mem::take(&mut frame.merged)).unwrap_or_default();
        for sources in serde_json::Deserializer::from_slice(&merged).into_iter() {
            let sources = match sources? {
                serde_json::Value::Array(several) => several,
                one => vec![one],
            };
            for source in sources {
                for (key, value) in source.as_object().ok_or_else(|| anyhow!("<< must be given a map"))? {
                    if let Some(frame) = self.frames.last_mut()
                        && frame.seen.insert(key.clone())
                    {
                        frame.key = Some(key.clone());
                        self.entry(value.to_string().as_bytes())?;
                    }
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, token: Token) -> Result<()> {
        let awaiting_key = self.frames.last_mut().filter(|frame| frame.map && frame.key.is_none());
        match (token, awaiting_key) {
            (Token::Scalar { text, plain }, Some(frame)) => {
                if let Some(cause) = text.chars().find_map(odd_space).filter(|_| plain && is_mispasted(&text)) {
                    bail!(cause);
                }
                frame.merging = plain && text == "<<";
                ensure!(
                    frame.merging || frame.seen.insert(text.clone()),
                    "a key is given twice; is a --- missing between two objects?"
                );
                frame.key = Some(text);
                return Ok(());
            }
            (Token::Open { .. }, Some(_)) => {
                bail!("a key must be plain text; is this a template that was not rendered?")
            }
            (Token::Open { map }, None) => {
                ensure!(self.frames.len() < DEEPEST, "nested more than {DEEPEST} levels deep, which is the limit");
                self.entry(if map { b"{" } else { b"[" })?;
                self.frames.push(Frame { map, ..Frame::default() });
                return Ok(());
            }
            (Token::Scalar { text, plain }, None) => match plain.then(|| literal(&text)).flatten() {
                // An empty document, or a key with no value, is as good as absent.
                Some(null) if null == "null" && self.frames.last().is_none_or(|frame| frame.map) => {}
                Some(literal) => self.entry(literal.as_bytes())?,
                None => self.entry(&serde_json::to_vec(&text)?)?,
            },
            (Token::Close, _) => {
                self.merge()?;
                let map = self.frames.pop().is_some_and(|frame| frame.map);
                self.write(if map { b"}" } else { b"]" })?;
            }
        }
        match self.frames.last_mut() {
            Some(frame) => (frame.key, frame.merging) = (None, false),
            None => self.out.write_all(b" ")?,
        }
        Ok(())
    }
}

#[derive(Default)]
struct Anchors {
    /// Each anchor that is being recorded, with the depth at which it ends.
    open: Vec<(usize, usize, Vec<Token>)>,
    done: HashMap<usize, Vec<Token>>,
    spent: usize,
}

impl Anchors {
    fn spend(&mut self, size: usize) -> Result<()> {
        self.spent += size;
        ensure!(
            self.spent <= MOST_REPEATED,
            "anchors and aliases expand to more than {} MiB, which is the limit",
            MOST_REPEATED >> 20
        );
        Ok(())
    }

    fn pass(&mut self, token: Token, writer: &mut Writer<impl Write>) -> Result<()> {
        self.spend(token.size() * self.open.len())?;
        for (_, _, tokens) in &mut self.open {
            tokens.push(token.clone());
        }
        writer.take(token)?;
        if let Some((id, _, tokens)) = self.open.pop_if(|(_, depth, _)| *depth == writer.frames.len()) {
            self.done.insert(id, tokens);
        }
        Ok(())
    }

    fn event(&mut self, event: Event, writer: &mut Writer<impl Write>) -> Result<()> {
        let anchor = event.anchor_id();
        let token = match event {
            Event::Scalar(text, style, _, tag) => {
                let plain = style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix() != "str");
                Token::Scalar { text: text.into_owned(), plain }
            }
            Event::MappingStart(..) => Token::Open { map: true },
            Event::SequenceStart(..) => Token::Open { map: false },
            Event::MappingEnd | Event::SequenceEnd => Token::Close,
            Event::Alias(id) => {
                let tokens =
                    self.done.get(&id).ok_or_else(|| anyhow!("an alias refers to the value that holds it"))?.clone();
                self.spend(tokens.iter().map(Token::size).sum())?;
                return tokens.into_iter().try_for_each(|token| self.pass(token, writer));
            }
            _ => return Ok(()),
        };
        self.open.extend(anchor.map(|id| (id, writer.frames.len(), Vec::new())));
        self.pass(token, writer)
    }
}

/// Writes each document as one JSON value. An error names its line, and never quotes the input.
pub fn to_json<'a>(events: impl Iterator<Item = ParseResult<'a>>, out: impl Write) -> Result<()> {
    let mut writer = Writer { out, line: 1, frames: Vec::new() };
    let mut anchors = Anchors::default();
    for event in events {
        let (event, span) =
            event.map_err(|error| anyhow!("line {}: not valid YAML: {}", error.marker().line(), error.info()))?;
        let line = span.start.line();
        // `key:<odd space>value`, alone in its block, reads as a text where a map was meant.
        if let Event::Scalar(text, ScalarStyle::Plain, ..) = &event
            && writer.frames.last().is_none_or(|frame| frame.key.is_some() && line > writer.line)
            && let Some(cause) = misplaced_space(text)
        {
            bail!("line {line}: {cause}");
        }
        while event.is_node() && writer.line < line {
            writer.out.write_all(b"\n")?;
            writer.line += 1;
        }
        anchors.event(event, &mut writer).map_err(|error| anyhow!("line {line}: {error}"))?;
    }
    Ok(writer.out.flush()?)
}

/// Reads a small, typed YAML file, after holding it to the limits above.
pub fn from_str<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    let checked = to_json(serde_saphyr::granit_parser::Parser::new_from_str(text), std::io::sink());
    let read = checked.and_then(|()| Ok(serde_yaml::from_str(text)?));
    read.map_err(|error| find_misplaced_space(text.lines()).unwrap_or(error))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use serde_saphyr::granit_parser::Parser;

    use super::*;

    fn read(text: &str) -> Result<Vec<Value>> {
        let mut out = Vec::new();
        to_json(Parser::new_from_str(text), &mut out)?;
        Ok(serde_json::Deserializer::from_slice(&out).into_iter().collect::<Result<_, _>>()?)
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let read =
            read("---\n# nothing\n---\n{a: 1234e567, b: 0.5, c: '7', d: 0644, e: true, f: , g: 8Gi, h: [~], i: -.inf}")
                .unwrap();
        assert_eq!(
            read,
            [json!({"a": "1234e567", "b": 0.5, "c": "7", "d": 420, "e": true, "g": "8Gi", "h": [null], "i": "-.inf"})]
        );
    }

    #[test]
    fn a_maps_own_keys_win_over_merged_ones() {
        let read =
            read("a: &a {x: 1, y: &y [1]}\nb: &b\n  x: 2\n  <<: *a\nc:\n  <<: [*b, {x: 3, z: *y}]\n  y: 4").unwrap();
        assert_eq!(read[0]["b"], json!({"x": 2, "y": [1]}));
        assert_eq!(read[0]["c"], json!({"x": 2, "y": 4, "z": [1]}));
    }

    #[test]
    fn bombs_and_mistakes_are_refused_with_their_line() {
        let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
        for (text, expected) in [
            (format!("a0: &a0 x\n{bomb}"), "expand to more than 32 MiB"),
            ("- ".repeat(200), "line 1: nested more than 100"),
            ("kind: A\nx: 1\nkind: B".into(), "line 3: a key is given twice"),
            ("a: 1\nb: [secret".into(), "line 2: not valid YAML"),
            ("a: &a [*a]".into(), "line 1"),
        ] {
            let error = read(&text).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("secret"), "{error}");
        }
    }
}
