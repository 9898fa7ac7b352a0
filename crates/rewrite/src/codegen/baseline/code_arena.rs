//! Executable memory for baseline code. Functions share pages, as most are shorter than one.
//!
//! Invariant: no page is writable and executable at once. Only the thread that owns the arena runs its code, so a page
//! may be writable while a function is added to it.

use std::ops::Range;

use region::{Allocation, Protection};

const CHUNK_BYTES: usize = 256 << 10;
const FUNCTION_ALIGNMENT: usize = 64;

/// Dropping it unmaps the code.
#[derive(Default)]
pub(crate) struct CodeArena {
    chunks: Vec<Allocation>,
    /// The unused addresses of the last chunk.
    free: Range<usize>,
}

impl CodeArena {
    /// Copies position-independent `machine_code` to executable memory, and returns its address.
    pub(crate) fn load_function(&mut self, machine_code: &[u8]) -> region::Result<usize> {
        let len = machine_code.len();
        if self.free.len() < len {
            let chunk = region::alloc(CHUNK_BYTES.max(len), Protection::READ_WRITE)?;
            self.free = chunk.as_range();
            self.chunks.push(chunk);
        }
        let start = self.free.start;
        self.free.start += len.next_multiple_of(FUNCTION_ALIGNMENT);
        // SAFETY: the range is an unused part of a chunk. Earlier functions on its first page do not run meanwhile.
        unsafe {
            region::protect(start as *const u8, len, Protection::READ_WRITE)?;
            (start as *mut u8).copy_from_nonoverlapping(machine_code.as_ptr(), len);
            region::protect(start as *const u8, len, Protection::READ_EXECUTE)?;
        }
        Ok(start)
    }
}
