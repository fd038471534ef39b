//! Small helpers for wording, and for keeping foreign text harmless.

pub mod yaml;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

/// Among more queues than this no nearest name is sought, as every name may be misspelt.
const MOST_COMPARED: usize = 1000;

/// Control characters and direction overrides: what could redraw a terminal or reorder a line.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// The text on one line, with anything unsafe written as an escape.
pub fn clean(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A value as one line of JSON, which YAML reads too. It escapes what is unsafe, and that JSON would let through.
pub fn json_line(value: &serde_json::Value) -> String {
    let text = value.to_string();
    if !text.contains(is_unsafe) {
        return text;
    }
    text.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() }).collect()
}

/// What to say of a character that looks like a space, or like nothing, and that web pages and word processors put in.
pub fn odd_space(c: char) -> Option<String> {
    let name = match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
        '\u{200b}' | '\u{2060}' | '\u{feff}' => "a zero-width space",
        '\u{2000}'..='\u{200a}' | '\u{205f}' | '\u{3000}' => "a wide or narrow space",
        _ => return None,
    };
    Some(format!(
        "there is {name} (U+{:04X}) here, as pasting from a web page leaves; type a plain space instead",
        c as u32
    ))
}

/// "1 pod", "2 pods".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// "a, b, c and 4 more".
pub fn some_of(items: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    // Counting them one by one would cost every pod as much as there are items.
    let rest = match items.size_hint() {
        (least, Some(most)) if least == most => least,
        _ => items.count(),
    };
    match rest {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The known word that `typed` was most likely meant to be.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(256).flat_map(char::to_lowercase).collect();
    let likeness = |word: &str| {
        let word = word.to_lowercase();
        // "matchLabels" is far from "labels" letter by letter, but ends with it.
        let inside = if word.len() > 3 && typed.ends_with(&word) { 0.75 } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&typed, &word).max(inside)
    };
    let scored = known.into_iter().map(|word| (likeness(word), word)).filter(|(score, _)| *score >= 0.6);
    scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1))).map(|(_, word)| word)
}

/// Remembers the advice for each misspelt name, since thousands of pods may have the same one.
#[derive(Debug, Default)]
pub struct Spellings(Mutex<HashMap<(String, String), String>>);

impl Spellings {
    /// `did_you_mean`, where `among` tells one set of known names from another.
    pub fn advice<'a>(&self, typed: &str, among: &str, known: impl ExactSizeIterator<Item = &'a String>) -> String {
        let mut given = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = (known.len() <= MOST_COMPARED).then_some(known).into_iter().flatten();
        given
            .entry((among.into(), typed.into()))
            .or_insert_with(|| did_you_mean(typed, known.map(String::as_str)))
            .clone()
    }
}

/// " (did you mean x?)", or nothing.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|word| format!(" (did you mean {word}?)")).unwrap_or_default()
}

/// One word of a command that can be pasted into a POSIX shell.
pub fn shell(word: &str) -> Cow<'_, str> {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=,:@+".contains(c)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_text() {
        assert_eq!(clean("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        assert_eq!(shell("it's $(x)"), r"'it'\''s $(x)'");
    }

    #[test]
    fn the_nearest_spelling_is_offered_only_when_near() {
        let keys = ["labels", "match", "selector"];
        assert_eq!(nearest("label", keys), Some("labels"));
        assert_eq!(nearest("matchLabels", keys), Some("labels"));
        assert_eq!(nearest("matches", keys), Some("match"));
        assert_eq!(nearest("banana", keys), None);
    }
}
