//! Reads indexed objects again, a page at a time.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::input::Input;
use crate::k8s::page::{Origin, Page};

/// Both are small enough to stay in a core's own cache.
const PAGE_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub enum Body {
    Held(Arc<[u8]>),
    At { input: Arc<Input>, offset: u64, length: usize },
}

#[derive(Clone)]
pub struct Entry {
    /// Its place among all objects, in the order of the files.
    pub serial: usize,
    pub origin: Origin,
    pub body: Body,
}

/// Reads entries in the order of their files, so that each file is passed once.
pub struct Pages {
    entries: std::vec::IntoIter<Entry>,
    reading: Option<(Arc<Input>, Box<dyn Read + Send>, u64)>,
}

impl Pages {
    pub fn of(mut entries: Vec<Entry>) -> Self {
        entries.sort_unstable_by_key(|entry| entry.serial);
        Self { entries: entries.into_iter(), reading: None }
    }

    fn append(&mut self, body: Body, bytes: &mut Vec<u8>) -> io::Result<()> {
        let (input, offset, length) = match body {
            Body::Held(raw) => return io::Write::write_all(bytes, &raw),
            Body::At { input, offset, length } => (input, offset, length as u64),
        };
        let open = self.reading.take().filter(|(open, ..)| Arc::ptr_eq(open, &input));
        let (input, mut reader, at) =
            open.unwrap_or_else(|| (input.clone(), Box::new(BufReader::with_capacity(BUFFER_BYTES, input.text())), 0));
        io::copy(&mut (&mut reader).take(offset - at), &mut io::sink())?;
        if (&mut reader).take(length).read_to_end(bytes)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.reading = Some((input, reader, offset + length));
        Ok(())
    }

    fn page(&mut self) -> Result<Page> {
        let (mut bytes, mut page) = (Vec::with_capacity(PAGE_BYTES + BUFFER_BYTES), Page::default());
        while bytes.len() < PAGE_BYTES
            && let Some(Entry { origin, body, .. }) = self.entries.next()
        {
            let start = bytes.len();
            self.append(body, &mut bytes)
                .with_context(|| format!("{}: the file changed while it was read", origin.file))?;
            page.ranges.push(start..bytes.len());
            page.origins.push(origin);
        }
        page.text = String::from_utf8(bytes).map_err(|error| {
            let origin =
                &page.origins[page.ranges.partition_point(|range| range.end <= error.utf8_error().valid_up_to())];
            anyhow!("{}:{}: this is not UTF-8 or UTF-16 text; save it as UTF-8", origin.file, origin.line)
        })?;
        Ok(page)
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.entries.len() > 0).then(|| self.page())
    }
}
