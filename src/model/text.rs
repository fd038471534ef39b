//! Small helpers for wording, and for keeping foreign text harmless.

use std::borrow::Cow;

/// Control characters and direction overrides: what could redraw a terminal or reorder a line.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// The text on one line, with anything unsafe written as an escape.
pub fn clean(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// "1 pod", "2 pods".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// "a, b, c and 4 more".
pub fn some_of(items: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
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
