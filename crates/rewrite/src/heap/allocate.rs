//! Allocates and initializes cells of each kind.

use tickwright_term::literal::Literal;
use tickwright_term::signature::SortId;
use tickwright_term::syntax::Head;

use super::Heap;
use super::cell::{CellKind, CollectionHeader, Flags, Header, InternWord, MultiplicityEntry, Tag, TermRef, WORD_BYTES};
use super::layout::{self, BoxedCell, BranchCell, ELEMENTS_WORD, ENTRIES_WORD, FloatCell, SliceCell, count_words};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Front,
    Back,
}

/// The second word of a buffer: the range of its initialized elements.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct InitializedRange {
    pub start: u32,
    pub end: u32,
}

/// The result of growing a leaf in place.
pub(crate) enum GrowResult<'a> {
    Grown(TermRef, &'a [TermRef]),
    /// The leaf ends at the end of its owner's initialized range, and the owner has too little capacity left.
    Full,
    /// Another leaf has already grown past this one.
    Occupied,
}

impl TermRef {
    #[inline(always)]
    fn write_extent(self, extent: CollectionHeader) {
        // SAFETY: a `CollectionHeader` is eight bytes with no padding.
        self.write_word(layout::EXTENT.word, unsafe { std::mem::transmute::<CollectionHeader, u64>(extent) });
    }

    #[inline(always)]
    fn write_words(self, from: usize, words: &[TermRef]) {
        if words.len() <= 4 {
            // A call of `memcpy` would cost more than the copy.
            for index in 0..4 {
                if let Some(word) = words.get(index) {
                    self.write_word(from + index, *word);
                }
            }
        } else {
            // SAFETY: the cell was allocated with capacity for these words, which nothing refers to yet.
            unsafe { self.get_word_ptr::<TermRef>(from).copy_from_nonoverlapping(words.as_ptr(), words.len()) }
        }
    }
}

impl Heap {
    #[inline(always)]
    pub(super) fn allocate_cell(&self, header: Header, words: usize) -> TermRef {
        let cell = self.allocate_words(words);
        // One store, as a load of the whole word would stall on a store for each field.
        cell.write_word(layout::HEADER.word, header.bits());
        cell
    }

    /// Allocates a free or an iterated cell. A constant has a spare word for its intern id.
    #[inline(always)]
    pub(crate) fn allocate_node(&self, header: Header, fields: &[TermRef]) -> TermRef {
        let cell = self.allocate_cell(header, layout::ARGUMENTS.word + fields.len().max(1));
        cell.write_words(layout::ARGUMENTS.word, fields);
        cell
    }

    /// A copy of a free cell, with one other argument and the same sort.
    #[inline(always)]
    pub(crate) fn copy_with_field(&self, original: TermRef, index: usize, field: TermRef) -> TermRef {
        let fields = original.fields();
        assert!(index < fields.len());
        let header = Header { flags: Flags::empty(), ..original.header() };
        // With a constant length, the size class and the copy need no branch.
        let cell = match *fields {
            [left, right] => self.allocate_node(header, &[left, right]),
            _ => self.allocate_node(header, fields),
        };
        cell.write_word(layout::ARGUMENTS.word + index, field);
        cell
    }

    #[inline(always)]
    pub(crate) fn allocate_float(&self, tag: Tag, sort: SortId, value: f64) -> TermRef {
        let cell = self.allocate_cell(Header::new(tag, sort, CellKind::Float), count_words::<FloatCell>());
        cell.set(layout::FLOAT_VALUE, value);
        cell
    }

    pub(crate) fn allocate_boxed(&self, tag: Tag, sort: SortId, head: Head, serial: u64) -> TermRef {
        // The spare word is for its number.
        let cell = self.allocate_cell(Header::new(tag, sort, CellKind::Boxed), count_words::<BoxedCell>() + 1);
        let bytes = estimate_boxed_bytes(&head);
        cell.set(layout::BOXED_HEAD, Box::into_raw(Box::new(head)));
        cell.set(layout::BOXED_SERIAL, serial);
        self.blocks.borrow_mut().young_boxes.push(cell);
        self.record_allocation(bytes);
        cell
    }

    #[inline(always)]
    pub(crate) fn allocate_flat(&self, tag: Tag, sort: SortId, classes: u16, elements: &[TermRef]) -> TermRef {
        let cell = self.allocate_unfilled_flat(tag, sort, classes, elements.len());
        cell.write_words(ELEMENTS_WORD, elements);
        cell
    }

    /// A flat cell without a sort. Its fields are written one by one, as a block copy of words that were just stored stalls.
    #[inline(always)]
    pub(crate) fn allocate_record<const N: usize>(&self, tag: Tag, fields: &[TermRef; N]) -> TermRef {
        let cell = self.allocate_unfilled_flat(tag, SortId(0), 0, N);
        (0..N).for_each(|index| cell.write_word(ELEMENTS_WORD + index, fields[index]));
        cell
    }

    /// Replaces the fields of a record, to which no reference may be held.
    #[inline(always)]
    pub(crate) fn overwrite_record<const N: usize>(&self, record: TermRef, fields: &[TermRef; N]) {
        assert!(record.cell_kind() == CellKind::Flat && record.len() == N);
        (0..N).for_each(|index| record.write_word(ELEMENTS_WORD + index, fields[index]));
        if self.is_old(record) {
            fields.iter().filter(|field| !field.is_none()).for_each(|field| self.remember_term(*field));
        }
    }

    #[inline(always)]
    fn allocate_unfilled_flat(&self, tag: Tag, sort: SortId, classes: u16, len: usize) -> TermRef {
        let cell = self.allocate_cell(Header::new(tag, sort, CellKind::Flat), ELEMENTS_WORD + len);
        cell.write_extent(CollectionHeader { len: len as u32, classes, height: 0 });
        cell.set(layout::LEAF_DATA, cell.get_word_ptr::<TermRef>(ELEMENTS_WORD).cast_const());
        cell
    }

    /// Copies `leaf`, with the elements at `indices` replaced by `new` and the same sort.
    #[inline(always)]
    pub(crate) fn copy_with_elements(
        &self,
        leaf: TermRef,
        elements: &[TermRef],
        indices: &[usize],
        new: &[TermRef],
    ) -> TermRef {
        let cell = self.allocate_flat(
            leaf.header().tag,
            SortId(leaf.header().sort.into()),
            leaf.collection_header().classes,
            elements,
        );
        for (index, element) in indices.iter().zip(new) {
            assert!(*index < elements.len());
            cell.write_word(ELEMENTS_WORD + index, *element);
        }
        cell
    }

    /// `elements` must lie in `owner`.
    #[inline(always)]
    pub(crate) fn allocate_slice(
        &self,
        tag: Tag,
        sort: SortId,
        classes: u16,
        owner: TermRef,
        elements: &[TermRef],
    ) -> TermRef {
        let cell = self.allocate_cell(Header::new(tag, sort, CellKind::Slice), count_words::<SliceCell>());
        cell.write_extent(CollectionHeader { len: elements.len() as u32, classes, height: 0 });
        cell.set(layout::LEAF_DATA, elements.as_ptr());
        cell.set(layout::SLICE_OWNER, owner);
        cell
    }

    #[inline(always)]
    pub(crate) fn allocate_branch(
        &self,
        tag: Tag,
        sort: SortId,
        collection_header: CollectionHeader,
        left: TermRef,
        right: TermRef,
    ) -> TermRef {
        let cell = self.allocate_cell(Header::new(tag, sort, CellKind::Branch), count_words::<BranchCell>());
        cell.write_extent(collection_header);
        cell.set(layout::LEAF_DATA, std::ptr::null());
        cell.set(layout::BRANCH_HALVES, [left, right]);
        cell.set(layout::BRANCH_FIRST, left.first());
        cell
    }

    /// `multiplicities` has each element with its count.
    #[inline(always)]
    pub(crate) fn allocate_counted(
        &self,
        tag: Tag,
        sort: SortId,
        collection_header: CollectionHeader,
        multiplicities: &[(TermRef, usize)],
    ) -> TermRef {
        let (cell, mut end) = (
            self.allocate_cell(
                Header::new(tag, sort, CellKind::Counted),
                ENTRIES_WORD + count_words::<MultiplicityEntry>() * multiplicities.len(),
            ),
            0,
        );
        cell.write_extent(collection_header);
        cell.set(layout::LEAF_DATA, std::ptr::null());
        cell.set(layout::RUN_COUNT, multiplicities.len());
        for (index, &(element, count)) in multiplicities.iter().enumerate() {
            end += count;
            cell.write_word(
                ENTRIES_WORD + count_words::<MultiplicityEntry>() * index,
                MultiplicityEntry { end, element },
            );
        }
        cell
    }

    /// `count` elements of the flat cell or buffer `owner`, from index `start`.
    #[inline(always)]
    fn borrow_elements(&self, owner: TermRef, start: usize, count: usize) -> &[TermRef] {
        // SAFETY: both callers pass a range that they have written or compared, and elements are written only once.
        unsafe { std::slice::from_raw_parts(owner.get_word_ptr(ELEMENTS_WORD + start), count) }
    }

    /// Allocates a buffer with `front` then `back`, with large spare capacity at `end` and small spare capacity at the
    /// other end.
    pub(crate) fn allocate_buffer(&self, front: &[TermRef], back: &[TermRef], end: End) -> (TermRef, &[TermRef]) {
        let len = front.len() + back.len();
        let (large_slack, small_slack) = (len + 4, len / 4);
        let start = if end == End::Front { large_slack } else { small_slack };
        let capacity = len + large_slack + small_slack;
        let cell = self.allocate_cell(Header::new(Tag::ABSENT, SortId(0), CellKind::Buffer), ELEMENTS_WORD + capacity);
        cell.set(layout::BUFFER_WRITTEN, InitializedRange { start: start as u32, end: (start + len) as u32 });
        cell.set(layout::BUFFER_CAPACITY, capacity);
        cell.write_words(ELEMENTS_WORD + start, front);
        cell.write_words(ELEMENTS_WORD + start + front.len(), back);
        (cell, self.borrow_elements(cell, start, len))
    }

    /// Adds to one end of a leaf's elements without moving them. No other leaf sees a change.
    #[inline(always)]
    pub(crate) fn grow_in_place(
        &self,
        leaf: TermRef,
        elements: &[TermRef],
        added: &[TermRef],
        end: End,
    ) -> GrowResult<'_> {
        let owner = leaf.owner();
        let (mut initialized, capacity) = match owner.cell_kind() {
            CellKind::Buffer => (owner.get(layout::BUFFER_WRITTEN), owner.get(layout::BUFFER_CAPACITY)),
            _ => (InitializedRange { start: 0, end: owner.len() as u32 }, owner.len()),
        };
        let start = (elements.as_ptr() as usize - owner.get_word_ptr::<TermRef>(ELEMENTS_WORD) as usize) / WORD_BYTES;
        let (initialized_slack, slack) = match end {
            End::Front => (start - initialized.start as usize, start),
            End::Back => (initialized.end as usize - start - elements.len(), capacity - start - elements.len()),
        };
        if slack < added.len() {
            return if initialized_slack == 0 { GrowResult::Full } else { GrowResult::Occupied };
        }
        let at = if end == End::Front { start - added.len() } else { start + elements.len() };
        if initialized_slack == 0 {
            owner.write_words(ELEMENTS_WORD + at, added);
            initialized.start = initialized.start.min(at as u32);
            initialized.end = initialized.end.max((at + added.len()) as u32);
            owner.set(layout::BUFFER_WRITTEN, initialized);
            if owner.has_flag(Flags::OLD) {
                added.iter().for_each(|element| self.remember_term(*element));
            }
        } else if initialized_slack < added.len()
            || !owner.get_word_slice(ELEMENTS_WORD + at, added.len()).iter().eq(added)
        {
            return GrowResult::Occupied;
        }
        GrowResult::Grown(owner, self.borrow_elements(owner, at.min(start), elements.len() + added.len()))
    }

    /// Returns `term` with `word` attached. Constants and boxed atoms are updated in place, and so stay
    /// unique.
    pub(crate) fn attach_intern_word(&self, term: TermRef, word: InternWord) -> TermRef {
        let size = term.size_in_words();
        let has_spare_word = size == 1 || term.cell_kind() == CellKind::Boxed || term.has_flag(Flags::LITERAL);
        let cell = if has_spare_word { term } else { self.allocate_words(size + 1) };
        if cell != term {
            cell.write_words(0, term.get_word_slice(0, size));
            if term.cell_kind() == CellKind::Flat {
                cell.set(layout::LEAF_DATA, cell.get_word_ptr::<TermRef>(ELEMENTS_WORD).cast_const());
            }
        }
        cell.write_word(size, word);
        cell.set_flag(Flags::INTERNED);
        cell
    }
}

/// Roughly what a boxed atom takes outside the heap, with the spare capacity of its digits and its list entries.
pub(super) fn estimate_boxed_bytes(head: &Head) -> usize {
    size_of::<Head>()
        + match head {
            Head::Literal(Literal::Integer(value)) => (value.as_sign_words().1.len() * 5 / 4 + 8) * WORD_BYTES,
            // Its entry in a table of unique cells takes three slots while that table grows.
            Head::Literal(Literal::Qid(name)) => name.len() + 3 * (size_of::<Head>() + 4 * WORD_BYTES),
            _ => 0,
        }
}
