//! The layout of terms in memory.
//!
//! A `TermRef` may be read only while the collector can see it: on the engine's stack, among the runtime's roots, or
//! below a term that is. Collections happen only in `Runtime::poll`, so code that runs no equation holds any `TermRef`
//! safely. That is the contract of `Heap::collect`, the only operation that invalidates a `TermRef`. A reference into a cell
//! borrows the `TermRef` that it came from.

use std::mem::offset_of;

use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::Head;

use super::layout::{self, BoxedCell, ELEMENTS_WORD, ENTRIES_WORD, Field, FloatCell, TextCell, count_words};

/// A term: a 63-bit integer if the low bit is set, and otherwise the address of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct TermRef(pub(super) u64);

/// An operator's arity in the bits above its symbol id, so that tags compare as Maude orders symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub(crate) struct Tag(pub u32);

impl Tag {
    pub(crate) const MAX_ARITY: usize = 254;
    /// A tag that no term has.
    pub(crate) const ABSENT: Tag = Tag(u32::MAX);

    pub(crate) fn new(symbol: SymbolId, arity: usize) -> Tag {
        Tag((arity as u32) << 24 | symbol.0)
    }

    #[inline(always)]
    pub(crate) fn symbol(self) -> SymbolId {
        SymbolId(self.0 & 0xff_ffff)
    }

    #[inline(always)]
    pub(crate) fn arity(self) -> usize {
        (self.0 >> 24) as usize
    }
}

/// What follows the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum CellKind {
    /// The arguments.
    Free,
    /// The argument and the count of `f^n(t)`.
    Iterated,
    Float,
    /// A `Box<Head>` (a big integer, a quoted identifier or a variable), and a serial number.
    Boxed,
    /// A `CollectionHeader`, a pointer to the elements, and the elements.
    Flat,
    /// A `CollectionHeader`, a pointer to the elements, and the cell that owns them.
    Slice,
    /// A `CollectionHeader`, a null pointer, the two children and the first element.
    Branch,
    /// A `CollectionHeader`, a null pointer, the number of entries, and each `MultiplicityEntry`.
    Counted,
    /// Storage for elements: the start and end of the initialized range, the capacity, and the elements. Not a term.
    Buffer,
    /// A string: its length, a pointer to its bytes, and the cell that holds them.
    String,
    /// As a buffer, with bytes for elements.
    Bytes,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Flags: u8 {
        /// Was built under a lazy operator, and has yet to be reduced.
        const UNREDUCED = 1;
        /// No rule applies at the top of this term.
        const NO_REDEX_AT_ROOT = 2;
        /// No rule applies below the top of this term.
        const NO_REDEX_BELOW = 4;
        /// Carries its number in the state store, in one more word.
        const INTERNED = 8;
        /// A buffer that has survived a collection, so that writes to it must be remembered.
        const OLD = 16;
        /// Its elements have been copied to a larger buffer once, which used up their credit.
        const REALLOCATED = 32;
        /// No element occurs twice in this node of a multiset.
        const DISTINCT = 64;
        /// A string literal of the program, which has a spare word for its number in the state store.
        const LITERAL = 128;
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct Header {
    pub tag: Tag,
    pub sort: u16,
    pub cell_kind: CellKind,
    pub flags: Flags,
}

impl Header {
    pub(crate) const CELL_KIND_OFFSET: i32 = offset_of!(Header, cell_kind) as i32;
    pub(crate) const SORT_OFFSET: i32 = offset_of!(Header, sort) as i32;

    #[inline(always)]
    pub(crate) fn new(tag: Tag, sort: SortId, cell_kind: CellKind) -> Header {
        Header { tag, sort: sort.0 as u16, cell_kind, flags: Flags::empty() }
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u64 {
        // SAFETY: a header is eight bytes with no padding.
        unsafe { std::mem::transmute(self) }
    }
}

/// The second word of a list or a multiset.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct CollectionHeader {
    pub len: u32,
    /// Covers the sort classes of the elements.
    pub classes: u16,
    pub height: u16,
}

/// The word that follows an interned cell.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct InternWord {
    /// Its number in the state store.
    pub id: u32,
    /// The state codec's cached encoding of `id`.
    pub encoding: u32,
}

/// One element of a counted multiset.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct MultiplicityEntry {
    /// The index after its last copy.
    pub end: usize,
    pub element: TermRef,
}

pub(crate) const WORD_BYTES: usize = 8;

impl TermRef {
    /// No term: a failed attempt, or an empty part of a collection.
    pub(crate) const NONE: TermRef = TermRef(0);
    /// A failed match, where `NONE` means an empty part.
    pub(crate) const MISMATCH: TermRef = TermRef(2);
    pub(crate) const ZERO: TermRef = TermRef(1);
    pub(crate) const ONE: TermRef = TermRef(3);
    pub(crate) const LEN_OFFSET: i32 = layout::EXTENT.byte_offset() + offset_of!(CollectionHeader, len) as i32;
    pub(crate) const CLASSES_OFFSET: i32 = layout::EXTENT.byte_offset() + offset_of!(CollectionHeader, classes) as i32;
    pub(crate) const ELEMENTS_OFFSET: i32 = layout::LEAF_DATA.byte_offset();

    #[inline(always)]
    pub(crate) fn from_i64(value: i64) -> Option<TermRef> {
        value.checked_mul(2).map(|doubled| TermRef(doubled as u64 | 1))
    }

    #[inline(always)]
    pub(crate) fn from_usize(value: usize) -> TermRef {
        TermRef((value as u64) << 1 | 1)
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn is_small(self) -> bool {
        self.0 & 1 == 1
    }

    #[inline(always)]
    pub(crate) fn as_small(self) -> Option<i64> {
        self.is_small().then_some(self.0 as i64 >> 1)
    }

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self == TermRef::NONE
    }

    #[inline(always)]
    pub(crate) fn to_option(self) -> Option<TermRef> {
        (!self.is_none()).then_some(self)
    }

    #[inline(always)]
    pub(super) fn get_word_ptr<T>(self, word: usize) -> *mut T {
        debug_assert!(self.0.is_multiple_of(8) && self.0 != 0);
        (self.0 as usize + word * WORD_BYTES) as *mut T
    }

    #[inline(always)]
    pub(super) fn read_word<T: Copy>(self, word: usize) -> T {
        // SAFETY: the cell is live, and callers pass a word that its cell kind has.
        unsafe { self.get_word_ptr::<T>(word).read() }
    }

    #[inline(always)]
    pub(super) fn write_word<T>(self, word: usize, value: T) {
        // SAFETY: as for `read_word`; no reference to the word is held.
        unsafe { self.get_word_ptr::<T>(word).write(value) }
    }

    /// The cell must have a shape with this field.
    #[inline(always)]
    pub(super) fn get<T: Copy>(self, field: Field<T>) -> T {
        self.read_word(field.word)
    }

    #[inline(always)]
    pub(super) fn set<T>(self, field: Field<T>, value: T) {
        self.write_word(field.word, value);
    }

    #[inline(always)]
    pub(super) fn get_word_slice(&self, from: usize, count: usize) -> &[TermRef] {
        // SAFETY: the words are initialised, and are never written again.
        unsafe { std::slice::from_raw_parts(self.get_word_ptr(from), count) }
    }

    #[inline(always)]
    pub(crate) fn header(self) -> Header {
        self.get(layout::HEADER)
    }

    #[inline(always)]
    pub(crate) fn cell_kind(self) -> CellKind {
        self.header().cell_kind
    }

    /// False for a small integer, whatever the tag.
    #[inline(always)]
    pub(crate) fn has_tag(self, tag: Tag) -> bool {
        !self.is_small() && self.header().tag == tag
    }

    #[inline(always)]
    pub(crate) fn has_cell_kind(self, cell_kind: CellKind) -> bool {
        !self.is_small() && self.cell_kind() == cell_kind
    }

    /// Loads one byte. Loading the whole header would stall after `set_flag`.
    #[inline(always)]
    pub(crate) fn flags(self) -> Flags {
        // SAFETY: the cell is live, and starts with its header.
        unsafe { (*self.get_word_ptr::<Header>(layout::HEADER.word)).flags }
    }

    /// Loads only the tag, for the same reason as `flags`.
    #[inline(always)]
    pub(crate) fn tag(self) -> Tag {
        // SAFETY: as for `flags`.
        unsafe { (*self.get_word_ptr::<Header>(layout::HEADER.word)).tag }
    }

    #[inline(always)]
    pub(crate) fn has_flag(self, flag: Flags) -> bool {
        !self.is_small() && self.header().flags.intersects(flag)
    }

    #[inline(always)]
    pub(crate) fn set_flag(self, flag: Flags) {
        if !self.is_small() {
            self.set(layout::HEADER, Header { flags: self.header().flags | flag, ..self.header() });
        }
    }

    #[inline(always)]
    pub(crate) fn set_sort(self, sort: SortId) {
        self.set(layout::HEADER, Header { sort: sort.0 as u16, ..self.header() });
    }

    /// Of a free cell its arguments; of an iterated one its argument and its count; of an atom nothing.
    #[inline(always)]
    pub(crate) fn fields(&self) -> &[TermRef] {
        match self.cell_kind() {
            CellKind::Free => self.get_word_slice(layout::ARGUMENTS.word, self.header().tag.arity()),
            CellKind::Iterated => self.get_word_slice(layout::ARGUMENTS.word, 2),
            _ => &[],
        }
    }

    /// An argument of a free cell that is known to have it.
    #[inline(always)]
    pub(crate) fn get_field(self, index: usize) -> TermRef {
        debug_assert!(index < self.fields().len());
        self.read_word(layout::ARGUMENTS.word + index)
    }

    #[inline(always)]
    pub(crate) fn as_float(self) -> Option<f64> {
        self.has_cell_kind(CellKind::Float).then(|| self.get(layout::FLOAT_VALUE))
    }

    #[inline(always)]
    pub(crate) fn as_boxed(&self) -> Option<&Head> {
        // SAFETY: the box is freed only when its cell is.
        self.has_cell_kind(CellKind::Boxed).then(|| unsafe { &*self.get(layout::BOXED_HEAD) })
    }

    /// Whether a cell is a literal or a variable, with no terms below it.
    #[inline(always)]
    pub(crate) fn is_atom(self) -> bool {
        matches!(self.cell_kind(), CellKind::Float | CellKind::Boxed | CellKind::String)
    }

    /// Orders variables, and quoted identifiers by their first bytes. It is 0 for integers.
    #[inline(always)]
    pub(crate) fn serial(self) -> u64 {
        self.get(layout::BOXED_SERIAL)
    }

    #[inline(always)]
    pub(crate) fn is_collection(self) -> bool {
        !self.is_small()
            && matches!(self.cell_kind(), CellKind::Flat | CellKind::Slice | CellKind::Branch | CellKind::Counted)
    }

    #[inline(always)]
    pub(crate) fn collection_header(self) -> CollectionHeader {
        debug_assert!(self.is_collection());
        self.get(layout::EXTENT)
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.collection_header().len as usize
    }

    /// Returns the elements of a collection, unless it is a branch or a counted multiset.
    #[inline(always)]
    pub(crate) fn as_leaf(&self) -> Option<&[TermRef]> {
        let start = self.get(layout::LEAF_DATA);
        // SAFETY: the pointer and the length describe written elements of a cell that this one keeps alive.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, self.len()) })
    }

    /// Returns the entries of a counted multiset, and `None` for other cells.
    #[inline(always)]
    pub(crate) fn as_counted(&self) -> Option<&[MultiplicityEntry]> {
        // SAFETY: a counted multiset has that many entries, which are never written again.
        (self.cell_kind() == CellKind::Counted).then(|| unsafe {
            std::slice::from_raw_parts(self.get_word_ptr(ENTRIES_WORD), self.get(layout::RUN_COUNT))
        })
    }

    #[inline(always)]
    pub(crate) fn children(self) -> (TermRef, TermRef) {
        debug_assert_eq!(self.cell_kind(), CellKind::Branch);
        self.get(layout::BRANCH_HALVES).into()
    }

    /// As `halves`, for a descent that returns a reference into a leaf.
    #[inline(always)]
    pub(crate) fn borrow_halves(&self) -> (&TermRef, &TermRef) {
        debug_assert_eq!(self.cell_kind(), CellKind::Branch);
        let halves = self.get_word_slice(layout::BRANCH_HALVES.word, 2);
        (&halves[0], &halves[1])
    }

    #[inline(always)]
    pub(crate) fn first(self) -> TermRef {
        self.as_leaf().map_or_else(|| self.get(layout::BRANCH_FIRST), |elements| elements[0])
    }

    /// The cell that holds the elements of a leaf.
    #[inline(always)]
    pub(crate) fn owner(self) -> TermRef {
        if self.cell_kind() == CellKind::Slice { self.get(layout::SLICE_OWNER) } else { self }
    }

    /// The size of a cell that can be interned, excluding its id.
    #[inline(always)]
    pub(super) fn size_in_words(self) -> usize {
        // A table is cheaper than the indirect jump of a `match`.
        const FIXED_SIZES: [u8; CellKind::Bytes as usize + 1] = {
            let mut sizes = [0; _];
            sizes[CellKind::Iterated as usize] = layout::ARGUMENTS.word as u8 + 2;
            sizes[CellKind::Float as usize] = count_words::<FloatCell>() as u8;
            sizes[CellKind::Boxed as usize] = count_words::<BoxedCell>() as u8;
            sizes[CellKind::String as usize] = count_words::<TextCell>() as u8;
            sizes
        };
        if self.cell_kind() == CellKind::Free {
            return layout::ARGUMENTS.word + self.tag().arity();
        }
        std::hint::cold_path();
        debug_assert!(self.cell_kind() == CellKind::Flat || FIXED_SIZES[self.cell_kind() as usize] > 0);
        match self.cell_kind() {
            CellKind::Flat => ELEMENTS_WORD + self.len(),
            cell_kind => FIXED_SIZES[cell_kind as usize].into(),
        }
    }

    #[inline(always)]
    pub(crate) fn intern_word(self) -> Option<InternWord> {
        self.has_flag(Flags::INTERNED).then(|| self.read_word(self.size_in_words()))
    }

    #[inline(always)]
    pub(crate) fn intern_id(self) -> Option<u32> {
        self.intern_word().map(|word| word.id)
    }
}
