//! An append-only array of floats in bounded memory: all but its tail is in a temporary file.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use tickwright_core::diagnostic::{Error, Result};

/// The number of values that stay in memory. A multiple of `PAGE_LEN`.
const MAX_TAIL_LEN: usize = 1 << 20;
const PAGE_LEN: usize = 512;
const CACHED_PAGE_COUNT: usize = 61;

/// The id of a spill file and the index of a page in it, with the page's bytes.
type CachedPage = ((u64, u64), Vec<u8>);

thread_local! {
    /// A direct-mapped cache, so that a sequential replay reads each page once.
    static PAGE_CACHE: RefCell<Vec<CachedPage>> = RefCell::new(vec![Default::default(); CACHED_PAGE_COUNT]);
}

static NEXT_FILE_ID: AtomicU64 = AtomicU64::new(1);

#[derive(Default)]
pub(super) struct Column {
    /// The spill file, with its id.
    file: Option<(u64, Mutex<File>)>,
    spilled_len: u64,
    tail: Vec<f64>,
}

fn convert_io_error(cause: std::io::Error) -> Error {
    Error::limit(format!("cannot use a temporary file in {}: {cause}", std::env::temp_dir().display()))
}

impl Column {
    pub(super) fn len(&self) -> u64 {
        self.spilled_len + self.tail.len() as u64
    }

    pub(super) fn push(&mut self, value: f64) -> Result<()> {
        if self.tail.len() == MAX_TAIL_LEN {
            self.spill_tail().map_err(convert_io_error)?;
        }
        self.tail.push(value);
        Ok(())
    }

    fn spill_tail(&mut self) -> std::io::Result<()> {
        let (_, file) = match &mut self.file {
            Some(file) => file,
            None => self.file.insert((NEXT_FILE_ID.fetch_add(1, Ordering::Relaxed), tempfile::tempfile()?.into())),
        };
        self.spilled_len += self.tail.len() as u64;
        let bytes: Vec<u8> = self.tail.drain(..).flat_map(f64::to_le_bytes).collect();
        file.get_mut().unwrap_or_else(PoisonError::into_inner).write_all(&bytes)
    }

    pub(super) fn get(&self, index: u64) -> Result<f64> {
        let Some((id, file)) = self.file.as_ref().filter(|_| index < self.spilled_len) else {
            return Ok(self.tail[(index - self.spilled_len) as usize]);
        };
        let page = index / PAGE_LEN as u64;
        PAGE_CACHE.with_borrow_mut(|cache| {
            let (key, bytes) = &mut cache[((page + 7 * id) % CACHED_PAGE_COUNT as u64) as usize];
            if *key != (*id, page) {
                *key = Default::default();
                bytes.resize(8 * PAGE_LEN, 0);
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(page * bytes.len() as u64)).map_err(convert_io_error)?;
                file.read_exact(bytes).map_err(convert_io_error)?;
                *key = (*id, page);
            }
            Ok(f64::from_le_bytes(bytes.as_chunks().0[index as usize % PAGE_LEN]))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spilled_values_are_read_back() {
        let (mut column, len) = (Column::default(), 2 * MAX_TAIL_LEN as u64 + 5);
        (0..len).for_each(|index| column.push(index as f64).unwrap());
        assert_eq!((column.len(), column.tail.len()), (len, 5));
        for index in (0..len).rev().step_by(997).chain([0]) {
            assert_eq!(column.get(index).unwrap(), index as f64);
        }
    }
}
