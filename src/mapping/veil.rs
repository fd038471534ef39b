//! How a snapshot keeps an annotation that a mapping may match on, without keeping what it says.

use sha2::{Digest, Sha256};

const LONGEST: usize = 253;

/// The digest that stands for a value. `None` for one that looks like a document or a command, and is left out altogether.
pub fn veiled(value: &str) -> Option<String> {
    let is_plain = value.len() <= LONGEST && !value.contains(['\n', '{', '[', '=']) && !value.contains(": ");
    match value {
        "" => Some(String::new()),
        _ => is_plain.then(|| format!("sha256:{:.16x}", Sha256::digest(value))),
    }
}
