//! Reads the user's files as text, however an editor or a shell saved them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The limit for a mapping or a configuration.
const LARGEST_TEXT: u64 = 4 << 20;

/// UTF-8, from UTF-8 or from UTF-16 with its byte-order mark.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> anyhow::Error {
    move |error| match error.kind() {
        io::ErrorKind::InvalidData => anyhow!("{}: this is not UTF-8 or UTF-16 text; save it as UTF-8", path.display()),
        _ => anyhow!("cannot read {}: {error}", path.display()),
    }
}

pub fn open(path: &Path) -> Result<impl Read> {
    File::open(path).map(decoded).map_err(unreadable(path))
}

pub fn read_small(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    open(path)?.take(LARGEST_TEXT + 1).read_to_end(&mut bytes).map_err(unreadable(path))?;
    ensure!(
        bytes.len() as u64 <= LARGEST_TEXT,
        "{}: larger than {} MiB, which is the limit",
        path.display(),
        LARGEST_TEXT >> 20
    );
    io::read_to_string(&bytes[..]).map_err(unreadable(path))
}
