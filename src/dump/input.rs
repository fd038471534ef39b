//! One file of a dump, as JSON that can be read more than once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow, ensure};
use flate2::read::MultiGzDecoder;
use serde_saphyr::granit_parser::Parser;
use tempfile::SpooledTempFile;

use crate::files::{decoded, unreadable};
use crate::text::yaml;

/// What does not fit goes to a temporary file that has no name.
const IN_MEMORY: usize = 16 << 20;
const LARGEST_YAML: u64 = 1 << 30;
const LONGEST_LINE: u64 = 16 << 20;
const LARGEST_PIPE: u64 = 16 << 30;
const GZIP: [u8; 2] = [0x1f, 0x8b];

trait Store: Read + Seek + Send {}
impl<T: Read + Seek + Send> Store for T {}

#[derive(Clone)]
pub struct Input {
    pub name: Arc<str>,
    store: Arc<Mutex<dyn Store>>,
    /// Each clone reads from its own position.
    position: u64,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut store = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        store.seek(SeekFrom::Start(self.position))?;
        store.read(buffer).inspect(|&read| self.position += read as u64)
    }
}

fn read_line(reader: impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match reader.take(LONGEST_LINE).read_line(&mut line)? as u64 {
        LONGEST_LINE => {
            Err(io::Error::other(format!("a line is longer than {} MiB, which is the limit", LONGEST_LINE >> 20)))
        }
        // kubectl writes these as line breaks, by an older YAML, so the next key could vanish into the text before it.
        _ if line.contains(['\u{2028}', '\u{2029}']) => {
            Err(io::Error::other("there is a Unicode line separator (U+2028 or U+2029) here; dump it with -o json"))
        }
        _ => Ok(line),
    }
}

impl Input {
    fn new(name: &str, store: impl Store + 'static) -> Self {
        Self { name: name.into(), store: Arc::new(Mutex::new(store)), position: 0 }
    }

    fn spool(name: &str, pipe: impl Read) -> Result<Self> {
        let mut copy = SpooledTempFile::new(IN_MEMORY);
        let size = io::copy(&mut BufReader::with_capacity(1 << 20, pipe.take(LARGEST_PIPE + 1)), &mut copy);
        let size = size.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput => {
                anyhow!("{name}: the gzip file is damaged or was cut short ({error}); compress it again")
            }
            _ => anyhow!("cannot copy {name} to a temporary file: {error}"),
        })?;
        ensure!(size <= LARGEST_PIPE, "{name}: larger than {} GiB, which is the limit", LARGEST_PIPE >> 30);
        Ok(Self::new(name, copy))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut input = match path.to_str() {
            Some("-") => Self::spool("standard input", io::stdin().lock())?,
            _ if path.is_file() => Self::new(&name, File::open(path).map_err(unreadable(path))?),
            _ => Self::spool(&name, File::open(path).map_err(unreadable(path))?)?,
        };
        let mut start = [0; 2];
        if input.clone().read_exact(&mut start).is_ok() && start == GZIP {
            input = Self::spool(&input.name, MultiGzDecoder::new(input.clone()))?;
        }
        if input.is_json().map_err(unreadable(path))? { Ok(input) } else { input.converted() }
    }

    pub fn text(&self) -> impl Read + use<> {
        decoded(self.clone())
    }

    /// YAML may start with a bracket too, but then hardly with a quoted key.
    fn is_json(&self) -> io::Result<bool> {
        let bytes =
            BufReader::new(self.text()).bytes().filter(|byte| !byte.as_ref().is_ok_and(u8::is_ascii_whitespace));
        let start = bytes.take(3).collect::<io::Result<Vec<u8>>>()?;
        Ok(start.starts_with(b"{\"") || start.starts_with(b"[{\""))
    }

    fn converted(&self) -> Result<Self> {
        let size = self.store.lock().unwrap_or_else(PoisonError::into_inner).seek(SeekFrom::End(0))?;
        ensure!(
            size <= LARGEST_YAML,
            "{}: YAML over {} GiB is past the limit; dump it with -o json",
            self.name,
            LARGEST_YAML >> 30
        );
        let (mut reader, mut number, mut fault) = (BufReader::new(self.text()), 0, None);
        let lines = std::iter::from_fn(|| {
            number += 1;
            read_line(&mut reader).map_err(|error| fault = Some(error)).ok().filter(|line| !line.is_empty())
        });
        let text = lines.flat_map(|line| line.chars().collect::<Vec<_>>());
        let mut json = SpooledTempFile::new(IN_MEMORY);
        let converted = yaml::to_json(Parser::new_from_iter(text), BufWriter::new(&mut json));
        if let Some(error) = fault {
            return Err(unreadable(Path::new(&format!("{}:{number}", self.name)))(error));
        }
        let lines = || BufReader::new(self.text()).lines().map_while(Result::ok);
        let converted = converted.map_err(|error| yaml::find_misplaced_space(lines()).unwrap_or(error));
        converted.map_err(|error| anyhow!("{}:{}", self.name, error.to_string().trim_start_matches("line ")))?;
        Ok(Self::new(&self.name, json))
    }
}

fn is_dump(name: &str) -> bool {
    let name = name.to_lowercase();
    [".json", ".yaml", ".yml"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
}

/// The path itself, or the JSON and YAML files under a folder, in the order of their names.
pub fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
        let mut entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(|entry| entry.file_name());
        for entry in entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')) {
            let path = entry.path();
            if entry.file_type()?.is_dir() {
                walk(&path, files)?;
            } else if is_dump(&entry.file_name().to_string_lossy()) {
                files.push(path);
            }
        }
        Ok(())
    }
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    walk(path, &mut files).map_err(unreadable(path))?;
    ensure!(!files.is_empty(), "{}: the folder has no .json, .yaml or .yml file", path.display());
    Ok(files)
}
