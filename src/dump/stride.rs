//! Reads many elements of a JSON array at once, each core its own part of the text.
//!
//! Where an element starts is known only once the one before it has been read. So each part but the first starts at a guess,
//! and counts only if the part before it ends just there.

use std::ops::Range;
use std::thread;

use serde::de::DeserializeOwned;

/// A shorter part is not worth a thread.
const SHORTEST_PART: usize = 64 << 10;

/// Elements that follow one another, each with its place in the text.
pub struct Stride<T> {
    pub elements: Vec<(T, Range<usize>)>,
    /// Just past the comma that follows the last.
    pub end: usize,
}

fn past_space(text: &[u8], at: usize) -> usize {
    text.len() - text[at..].trim_ascii_start().len()
}

/// Reads the elements that start within `part`. It stops early at whatever is not an element with a comma after it.
fn read<T: DeserializeOwned>(text: &[u8], part: Range<usize>) -> Stride<T> {
    let mut stride = Stride { elements: Vec::new(), end: part.start };
    while stride.end < part.end {
        let start = past_space(text, stride.end);
        let mut values = serde_json::Deserializer::from_slice(&text[start..]).into_iter();
        let Some(Ok(value)) = values.next() else { break };
        let end = start + values.byte_offset();
        let comma = past_space(text, end);
        if text.get(comma) != Some(&b',') {
            break;
        }
        stride.elements.push((value, start..end));
        stride.end = comma + 1;
    }
    stride
}

/// One program wrote all the elements, so they mostly open alike: with the same indent, and the same first two keys.
fn guess_start(text: &[u8], from: usize) -> Option<usize> {
    let (second_colon, _) = text.iter().enumerate().take(256).filter(|(_, byte)| **byte == b':').nth(1)?;
    let opening = &text[..second_colon];
    (from..text.len()).find(|&at| text[at - 1] == b',' && text[at..].starts_with(opening))
}

/// The elements at the start of `text`, which follows a comma. Whatever is amiss, or cut off, is left for the caller to read.
pub fn elements<T: DeserializeOwned + Send>(text: &[u8], cores: usize) -> Stride<T> {
    let parts = cores.min(text.len() / SHORTEST_PART);
    let mut bounds = vec![0];
    bounds.extend((1..parts).map_while(|part| guess_start(text, part * text.len() / parts)));
    bounds.push(text.len());
    thread::scope(|threads| {
        let start = |part: &[usize]| {
            let part = part[0]..part[1];
            (part.start, threads.spawn(move || read(text, part)))
        };
        let later = Vec::from_iter(bounds[1..].windows(2).map(start));
        let mut stride = read(text, 0..bounds[1]);
        for (guess, thread) in later {
            if let Ok(mut next) = thread.join()
                && guess == stride.end
            {
                stride.elements.append(&mut next.elements);
                stride.end = next.end;
            }
        }
        stride
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_wrong_guess_or_a_fault_only_ends_a_stride_early() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut whole, mut early) = (0, 0);
        for round in 0..40 {
            // What is nested opens just as the elements do.
            let leaf = json!({"a": 1, "b": "x".repeat(500)});
            let element = |n: usize| json!({"a": 1, "b": vec![&leaf; random.usize(..round % 3 + 2)], "n": n});
            let all = Vec::from_iter((0..1000).map(element));
            let mut text = all.iter().map(|element| format!("{element},")).collect::<String>().into_bytes();
            let fault = random.usize(..text.len());
            match round % 4 {
                0 => text[fault] = 0,
                1 => text.truncate(fault),
                _ => {}
            }
            let Stride { elements, end } = elements::<Value>(&text, round % 5 + 1);
            let read = elements.iter().map(|(_, at)| format!("{},", str::from_utf8(&text[at.clone()]).unwrap()));
            assert_eq!(read.collect::<String>().as_bytes(), &text[..end]);
            assert!(elements.iter().zip(&all).all(|((value, _), expected)| value == expected));
            if round % 4 > 1 && round % 5 > 0 {
                *(if end == text.len() { &mut whole } else { &mut early }) += 1;
            }
        }
        assert!(whole > 0 && early > 0, "{whole} strides were whole, and {early} ended at a wrong guess");
    }
}
