//! The per-thread garbage-collected heap of terms.
//!
//! Cells never move, so native code keeps them in registers and as immediates. Each block holds cells of one size
//! class, and allocation bumps a pointer through the free ranges between marked cells. Mark bits are sticky: a marked
//! cell is old, and as terms are immutable it refers to nothing young. So the cost of a minor collection is
//! proportional to its survivors, and the blocks that it empties are reused while they are still in the cache.
#![allow(unsafe_code, reason = "this module is the allocator")]

mod allocate;
mod cell;
mod gc;
pub(crate) mod layout;
mod stack;
mod string;

use std::alloc::{self, Layout};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::offset_of;

pub(crate) use allocate::{End, GrowResult};
pub(crate) use cell::{
    CellKind, CollectionHeader, Flags, Header, InternWord, MultiplicityEntry, Tag, TermRef, WORD_BYTES,
};
pub(crate) use gc::Marker;
pub(crate) use stack::Stack;
pub(crate) use string::StringSlice;

use super::stress::IS_GC_STRESSED;

const BLOCK_BYTES: usize = 32 << 10;
/// The offset of a block's first cell.
const FIRST_CELL_OFFSET: usize = size_of::<Block>().next_multiple_of(64);
/// Up to this many words, each size is its own class.
pub(crate) const EXACT_SIZES: usize = 16;
const LARGER_SIZES: [usize; 14] = [20, 24, 28, 36, 48, 64, 96, 128, 192, 256, 400, 670, 1000, 2000];
const SIZE_CLASS_COUNT: usize = EXACT_SIZES + 1 + LARGER_SIZES.len();
/// Bytes allocated between minor collections: well within a core's own cache.
const NURSERY_BYTES: usize = 512 << 10;

#[repr(C)]
struct Block {
    /// A bit for each word.
    marks: [u64; BLOCK_BYTES / WORD_BYTES / 64],
    cell_bytes: usize,
    marked_bytes: usize,
    /// Every cell below this address is marked or was allocated since the last collection.
    filled_to: usize,
    class: usize,
}

impl Block {
    /// The block of the cell that starts at `address`.
    #[inline(always)]
    fn from_address<'a>(address: usize) -> &'a mut Block {
        // SAFETY: blocks are aligned to their size, and no caller holds two references to one block at once.
        unsafe { &mut *((address & !(BLOCK_BYTES - 1)) as *mut Block) }
    }

    fn initialize_at(address: usize, class: usize, cell_bytes: usize) {
        let block = Block { marks: [0; _], cell_bytes, marked_bytes: 0, filled_to: 0, class };
        // SAFETY: `address` is the start of an allocation of ours that holds no live cell.
        unsafe { (address as *mut Block).write(block) }
    }

    #[inline(always)]
    fn is_marked(&self, address: usize) -> bool {
        let bit = address % BLOCK_BYTES / WORD_BYTES;
        self.marks[bit / 64] >> (bit % 64) & 1 == 1
    }

    /// The next run of free cells at or after `from`.
    fn find_free_range(&self, base: usize, mut from: usize) -> Option<(usize, usize)> {
        let end = base + BLOCK_BYTES - (BLOCK_BYTES - FIRST_CELL_OFFSET) % self.cell_bytes;
        while from < end && self.is_marked(from) {
            from += self.cell_bytes;
        }
        if from >= end {
            return None;
        }
        let bit = (from - base) / WORD_BYTES;
        let next_mark = (bit / 64..self.marks.len()).find_map(|index| {
            let word =
                if index == bit / 64 { self.marks[index] >> (bit % 64) << (bit % 64) } else { self.marks[index] };
            (word != 0).then(|| base + (index * 64 + word.trailing_zeros() as usize) * WORD_BYTES)
        });
        Some((from, next_mark.unwrap_or(end)))
    }
}

/// The free range from which one size class allocates. Native code bumps it too.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Cursor {
    next: Cell<usize>,
    limit: Cell<usize>,
}

impl Cursor {
    pub(crate) const NEXT_OFFSET: i32 = offset_of!(Cursor, next) as i32;
    pub(crate) const LIMIT_OFFSET: i32 = offset_of!(Cursor, limit) as i32;
}

/// Counts rewrites down to the next poll. A full nursery also drains it, so native code needs one check.
#[derive(Default)]
pub(crate) struct Fuel {
    pub remaining: Cell<i64>,
    /// The count of rewrites when `remaining` reaches zero.
    deadline: Cell<i64>,
}

impl Fuel {
    pub(crate) fn consumed(&self) -> u64 {
        (self.deadline.get() - self.remaining.get()) as u64
    }

    pub(crate) fn set(&self, spent: u64, remaining: i64) {
        self.deadline.set(spent as i64 + remaining);
        self.remaining.set(remaining);
    }

    /// Brings the next poll forward.
    pub(crate) fn drain(&self) {
        self.set(self.consumed(), self.remaining.get().min(0));
    }
}

#[derive(Default)]
struct Blocks {
    /// The start and the size of each run of blocks, in order of address.
    chunks: Vec<(usize, usize)>,
    /// The part of the newest chunk that is still untouched.
    unused: std::ops::Range<usize>,
    /// Cells too big for a block: the start and the size of each one's allocation.
    large: BTreeMap<usize, usize>,
    young_large: Vec<usize>,
    empty: Vec<usize>,
    recyclable: [Vec<usize>; SIZE_CLASS_COUNT],
    full: Vec<usize>,
    /// The blocks allocated from since the last collection.
    young: Vec<usize>,
    young_boxes: Vec<TermRef>,
    old_boxes: Vec<TermRef>,
    /// Bytes in marked cells and their boxes.
    old_bytes: usize,
    /// The free bytes of the `full` blocks, which are not allocated from.
    fragmented_bytes: usize,
    /// The value of `old_bytes` that triggers the next major collection.
    major_at: usize,
    /// Young terms that something old refers to.
    remembered: Vec<TermRef>,
    /// Old cells that had a hole when they were marked, which may have been filled with something young since.
    cells_with_holes: Vec<TermRef>,
}

#[derive(Default)]
pub(crate) struct Heap {
    cursors: [Cursor; SIZE_CLASS_COUNT],
    pub fuel: Fuel,
    young_bytes: Cell<usize>,
    /// Grows with the number of roots, so that scanning them stays a small fraction of the work.
    extra_nursery: Cell<usize>,
    blocks: RefCell<Blocks>,
}

fn allocate_aligned(bytes: usize) -> usize {
    let layout = Layout::from_size_align(bytes, BLOCK_BYTES).expect("sizes are bounded by the memory limit");
    // SAFETY: the size is not zero.
    match unsafe { alloc::alloc(layout) } as usize {
        0 => alloc::handle_alloc_error(layout),
        address => address,
    }
}

fn free_aligned(address: usize, bytes: usize) {
    // SAFETY: `allocate_aligned` made this allocation with this layout.
    unsafe { alloc::dealloc(address as *mut u8, Layout::from_size_align_unchecked(bytes, BLOCK_BYTES)) }
}

impl Heap {
    /// For cells of `words` words, at most `EXACT_SIZES`.
    pub(crate) fn get_cursor(&self, words: usize) -> &Cursor {
        &self.cursors[words]
    }

    #[inline(always)]
    pub(crate) fn allocate_words(&self, words: usize) -> TermRef {
        if words <= EXACT_SIZES { self.bump_allocate(words, words * WORD_BYTES) } else { self.allocate_larger(words) }
    }

    #[inline(always)]
    fn bump_allocate(&self, class: usize, bytes: usize) -> TermRef {
        let cursor = &self.cursors[class];
        if cursor.next.get() == cursor.limit.get() {
            self.refill_cursor(class, bytes);
        }
        TermRef(cursor.next.replace(cursor.next.get() + bytes) as u64)
    }

    fn allocate_larger(&self, words: usize) -> TermRef {
        if let Some(index) = LARGER_SIZES.iter().position(|size| *size >= words) {
            return self.bump_allocate(EXACT_SIZES + 1 + index, LARGER_SIZES[index] * WORD_BYTES);
        }
        let bytes = FIRST_CELL_OFFSET + words * WORD_BYTES;
        let address = allocate_aligned(bytes);
        Block::initialize_at(address, 0, words * WORD_BYTES);
        let mut blocks = self.blocks.borrow_mut();
        blocks.large.insert(address, bytes);
        blocks.young_large.push(address);
        self.record_allocation(bytes);
        TermRef((address + FIRST_CELL_OFFSET) as u64)
    }

    /// Points an exhausted cursor at the next free range.
    #[cold]
    pub(crate) fn refill_cursor(&self, class: usize, cell_bytes: usize) {
        let cursor = &self.cursors[class];
        let mut free_range = match cursor.limit.get() {
            0 => None,
            limit => Block::from_address(limit - 1).find_free_range((limit - 1) & !(BLOCK_BYTES - 1), limit),
        };
        let (start, end) = loop {
            if let Some(free_range) = free_range {
                break free_range;
            }
            let base = self.blocks.borrow_mut().acquire_block(class, cell_bytes);
            free_range = Block::from_address(base).find_free_range(base, base + FIRST_CELL_OFFSET);
        };
        Block::from_address(start).filled_to = end;
        cursor.next.set(start);
        cursor.limit.set(end);
        self.record_allocation(end - start);
    }

    fn record_allocation(&self, bytes: usize) {
        self.young_bytes.set(self.young_bytes.get() + bytes);
        if self.needs_collection() {
            self.fuel.drain();
        }
    }

    pub(crate) fn needs_collection(&self) -> bool {
        let nursery_limit = if *IS_GC_STRESSED { 0 } else { NURSERY_BYTES + self.extra_nursery.get() };
        self.young_bytes.get() > nursery_limit
    }

    /// Adds `term` to the remembered set, for the next minor collection. Its owner must trace it in each major one.
    #[inline]
    pub(crate) fn remember_term(&self, term: TermRef) {
        if !term.is_small() && !self.is_old(term) {
            self.blocks.borrow_mut().remembered.push(term);
        }
    }

    #[inline(always)]
    fn is_old(&self, cell: TermRef) -> bool {
        Block::from_address(cell.0 as usize).is_marked(cell.0 as usize)
    }

    pub(crate) fn bytes_in_use(&self) -> usize {
        let blocks = self.blocks.borrow();
        blocks.old_bytes + blocks.fragmented_bytes + self.young_bytes.get()
    }
}

impl Blocks {
    fn acquire_block(&mut self, class: usize, cell_bytes: usize) -> usize {
        let base = self.recyclable[class].pop().unwrap_or_else(|| {
            let base = self.empty.pop().unwrap_or_else(|| self.take_unused_block());
            Block::initialize_at(base, class, cell_bytes);
            base
        });
        self.young.push(base);
        base
    }

    fn take_unused_block(&mut self) -> usize {
        if self.unused.is_empty() {
            let bytes = (1 << 20) << self.chunks.len().min(6);
            let start = allocate_aligned(bytes);
            self.chunks.insert(self.chunks.partition_point(|chunk| chunk.0 < start), (start, bytes));
            self.unused = start..start + bytes;
        }
        self.unused.start += BLOCK_BYTES;
        self.unused.start - BLOCK_BYTES
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        self.young_boxes.iter().chain(&self.old_boxes).for_each(|cell| gc::free_box(*cell));
        let large = self.large.iter().map(|(address, bytes)| (*address, *bytes));
        large.chain(self.chunks.iter().copied()).for_each(|(address, bytes)| free_aligned(address, bytes));
    }
}
