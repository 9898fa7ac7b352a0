//! Encodes states as bytes, with hash-consing. The spine of a state, down to its collections, is encoded inline; each
//! subterm below is interned once for all threads and encoded as its id. Equal states have equal bytes.
//!
//! Each runtime caches cells that hold their ids, and builds decoded states from them. So encoding a successor costs a
//! look-up only for the subterms that its transition created.

use std::hash::{BuildHasher, Hasher};
use std::sync::Mutex;

use hashbrown::HashTable;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use smallvec::SmallVec;
use tickwright_core::system::{read_varint, write_varint};
use tickwright_term::literal::Literal;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::Head;

use super::lock_mutex;
use super::stepper::StepContext;
use super::varint::{ShortVarint, read_code, write_code};
use crate::collection::{Multiplicities, collect_elements, for_each_distinct, has_many_copies};
use crate::heap::{CellKind, Flags, Header, InternWord, Marker, TermRef};
use crate::order::hash_term;
use crate::program::TheoryKind;
use crate::runtime::{Runtime, ensure_stack_at_depth};

/// A runtime clears its cache of interned cells at this size.
const INTERN_CACHE_SIZE: usize = 1 << 17;
/// The memory limit is reached long before this id is.
const NO_ID: u32 = u32::MAX;
/// How deep the spine may go.
const MAX_SPINE_DEPTH: u32 = 3;

/// The low bits of a code: a stored subterm has 0 in the lowest.
const INTEGER: u64 = 0b01;
const INLINE: u64 = 0b11;
/// No element of a collection is inline, so there these bits mark the number of further copies of the previous element.
const REPEAT: u64 = INLINE;

/// Stands for the length of a multiset that is written as elements with counts.
const COUNTED: u64 = 0;

/// The first varint of a stored node.
const ATOM: u64 = 0;
const REDUCED_NODE: u64 = 1;
const UNREDUCED_NODE: u64 = 2;

#[derive(Default)]
struct Nodes {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    ids: HashTable<u32>,
    atoms: IndexSet<(Head, SortId), FxBuildHasher>,
}

#[derive(Default)]
pub(crate) struct SubtermStore(Mutex<Nodes>);

fn get_node_bytes<'a>(bytes: &'a [u8], ends: &[usize], id: u32) -> &'a [u8] {
    &bytes[id.checked_sub(1).map_or(0, |before| ends[before as usize])..ends[id as usize]]
}

impl SubtermStore {
    fn intern_node(&self, node: &[u8]) -> u32 {
        let Nodes { bytes, ends, ids, .. } = &mut *lock_mutex(&self.0);
        let hash = FxBuildHasher.hash_one(node);
        if let Some(id) = ids.find(hash, |id| get_node_bytes(bytes, ends, *id) == node) {
            return *id;
        }
        let id = u32::try_from(ends.len()).expect("the memory limit is reached long before");
        bytes.extend_from_slice(node);
        ends.push(bytes.len());
        ids.insert_unique(hash, id, |id| FxBuildHasher.hash_one(get_node_bytes(bytes, ends, *id)));
        id
    }

    pub(crate) fn bytes_in_use(&self) -> usize {
        let nodes = lock_mutex(&self.0);
        nodes.bytes.len()
            + size_of_val(&nodes.ends[..])
            + nodes.ids.allocation_size()
            + nodes.atoms.len() * 2 * size_of::<Head>()
    }
}

/// One runtime's interned cells, by content and by id.
#[derive(Default)]
pub(crate) struct InternCache {
    by_content: HashTable<(u64, TermRef)>,
    /// Each cell with its id, indexed by the low bits of the id.
    by_id: Vec<(u32, TermRef)>,
    /// By the id of a reduced term, its unreduced copy for use in a lazy argument.
    unreduced_copies: FxHashMap<u32, TermRef>,
}

impl InternCache {
    pub(crate) fn trace_roots(&self, marker: &mut Marker) {
        self.by_content.iter().for_each(|(_, cell)| marker.mark_term(*cell));
        self.unreduced_copies.values().for_each(|cell| marker.mark_term(*cell));
    }
}

/// Turns terms into bytes and back. It runs no equation, so nothing is collected meanwhile.
pub(crate) struct StateCodec<'a> {
    runtime: &'a Runtime,
    store: &'a SubtermStore,
    cache: std::cell::RefMut<'a, InternCache>,
    /// The operators and arguments of a term do not determine its sort.
    has_memberships: bool,
}

const INLINE_PARTS: usize = 32;
const SHORT_PART_COUNT: usize = 12;
type Parts = SmallVec<TermRef, 16>;

/// Returns the code of a small integer or of an interned cell.
#[inline(always)]
fn find_code(term: TermRef) -> Option<u64> {
    match term.as_small() {
        Some(value) => (value.unsigned_abs() < 1 << 60).then_some(((value << 1 ^ value >> 63) as u64) << 2 | INTEGER),
        None => term.intern_id().map(|id| u64::from(id) << 1),
    }
}

/// A faster `find_code` for most terms, which also returns the varint.
#[inline(always)]
fn find_short_code(term: TermRef) -> Option<(u64, ShortVarint)> {
    if !term.is_small() {
        let InternWord { id, encoding } = term.intern_word()?;
        return Some((u64::from(id) << 1, ShortVarint::from_bits(encoding)?));
    }
    // The code of a natural number is 8n + 1, and its word is 2n + 1.
    let code = (term.bits() < ShortVarint::TWO_BYTE_LIMIT / 4).then(|| 4 * term.bits() - 3)?;
    Some((code, ShortVarint::new(code)?))
}

#[inline(always)]
fn count_leading_copies(elements: &[TermRef], element: TermRef) -> usize {
    let is_run = |chunk: &&[TermRef; 4]| chunk.iter().fold(true, |is_run, other| is_run & (*other == element));
    let count = 4 * elements.as_chunks().0.iter().take_while(is_run).count();
    count + elements[count..].iter().take_while(|other| **other == element).count()
}

fn get_children(cell: &TermRef) -> &[TermRef] {
    if cell.is_collection() { cell.as_leaf().unwrap_or_default() } else { cell.fields() }
}

#[inline(always)]
fn are_reduced_alike(a: TermRef, b: TermRef) -> bool {
    !(a.flags() ^ b.flags()).contains(Flags::UNREDUCED)
}

#[inline(always)]
fn hash_node(cell: TermRef, parts: &[TermRef]) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write_u32(cell.header().tag.0);
    parts.iter().for_each(|part| hasher.write_u64(part.bits()));
    hasher.finish()
}

impl<'a> StateCodec<'a> {
    #[inline]
    pub(super) fn new(StepContext { runtime, simulator, system: space }: StepContext<'a>) -> StateCodec<'a> {
        let mut cache = simulator.known.borrow_mut();
        if cache.by_content.len() >= INTERN_CACHE_SIZE {
            cache.by_content.clear();
            cache.by_id.clear();
            cache.unreduced_copies.clear();
        }
        StateCodec {
            runtime,
            store: &space.store,
            cache,
            has_memberships: !runtime.program.theory.memberships.is_empty(),
        }
    }

    /// Encodes a pre-initial state: the initial term with index `start` has yet to be sampled.
    pub(crate) fn encode_unsampled(&self, start: usize, out: &mut Vec<u8>) {
        write_varint(out, u64::from(self.runtime.program.tuple_symbol().0) << 2 | INLINE);
        write_varint(out, start as u64);
    }

    pub(crate) fn decode_unsampled(&self, mut bytes: &[u8]) -> Option<usize> {
        let code = u64::from(self.runtime.program.tuple_symbol().0) << 2 | INLINE;
        (read_varint(&mut bytes) == code).then(|| read_varint(&mut bytes) as usize)
    }

    /// Writes a term at this depth of the spine.
    #[inline(always)]
    pub(crate) fn encode_term(&mut self, term: TermRef, depth: u32, out: &mut Vec<u8>) {
        if term.is_small() || term.header().tag.arity() == 0 {
            self.encode_interned(term, out)
        } else {
            self.encode_application(term, depth, out)
        }
    }

    fn encode_application(&mut self, term: TermRef, depth: u32, out: &mut Vec<u8>) {
        let (tag, cell_kind) = (term.tag(), term.cell_kind());
        let operator = self.runtime.program.get_operator(tag.symbol());
        let on_spine = !term.flags().contains(Flags::UNREDUCED)
            && operator.strategy.is_none()
            && match cell_kind {
                CellKind::Free => depth == 0 || depth < MAX_SPINE_DEPTH && operator.wraps_collection,
                _ => term.is_collection(),
            };
        if !on_spine {
            return self.encode_interned(term, out);
        }
        write_code(out, u64::from(tag.symbol().0) << 2 | INLINE);
        if self.has_memberships {
            write_varint(out, term.header().sort.into());
        }
        if cell_kind == CellKind::Free {
            return term.fields().iter().for_each(|field| self.encode_term(*field, depth + 1, out));
        }
        let (start, is_multiset) = (out.len(), operator.theory_kind == TheoryKind::AssocComm);
        let distinct_count = match term.as_counted() {
            Some(entries) => entries.len(),
            None => self.encode_elements(&collect_elements(&term), out),
        };
        // A rope is encoded like the equal counted multiset, as equal states must have equal bytes.
        if is_multiset && has_many_copies(term.len(), distinct_count) {
            out.truncate(start);
            self.encode_multiplicities(term, distinct_count, out);
        }
    }

    /// Writes the number of `elements` and their codes, with run-length encoding, as queues and markings have long runs.
    /// Returns the number of runs.
    #[inline(always)]
    #[allow(unsafe_code, reason = "a state's elements are written in the innermost loop of a search")]
    fn encode_elements(&mut self, mut elements: &[TermRef], out: &mut Vec<u8>) -> usize {
        let (mut run_count, mut previous_code) = (elements.len(), REPEAT);
        write_code(out, elements.len() as u64);
        loop {
            out.reserve(size_of::<ShortVarint>() * elements.len());
            let (spare, mut written) = (out.spare_capacity_mut().as_mut_ptr().cast::<u8>(), 0);
            // This loop has no call, so its variables stay in registers.
            while let [element, rest @ ..] = elements
                && let Some((code, varint)) = find_short_code(*element)
                && code != previous_code
            {
                // SAFETY: four bytes are reserved for each element, and each advances `written` by at most three.
                unsafe { spare.add(written).cast::<[u8; 4]>().write(varint.bits().to_le_bytes()) };
                (written, previous_code, elements) = (written + varint.len(), code, rest);
            }
            // SAFETY: that many bytes of the spare capacity are initialised.
            unsafe { out.set_len(out.len() + written) };
            let mut repeat_count = 0;
            let next_code = loop {
                let Some(&element) = elements.split_off_first() else { break None };
                let code = self.get_code(element);
                if code != previous_code {
                    break Some(code);
                }
                let copy_count = count_leading_copies(elements, element);
                (repeat_count, elements) = (repeat_count + 1 + copy_count, &elements[copy_count..]);
            };
            if repeat_count > 0 {
                write_code(out, (repeat_count as u64) << 2 | REPEAT);
                run_count -= repeat_count;
            }
            let Some(code) = next_code else { return run_count };
            write_code(out, code);
            previous_code = code;
        }
    }

    #[inline(never)]
    fn encode_multiplicities(&mut self, multiset: TermRef, distinct: usize, out: &mut Vec<u8>) {
        write_varint(out, COUNTED);
        write_varint(out, distinct as u64);
        for_each_distinct(multiset, |element, count| {
            self.encode_interned(element, out);
            write_varint(out, count as u64);
        });
    }

    #[inline(always)]
    pub(crate) fn encode_interned(&mut self, term: TermRef, out: &mut Vec<u8>) {
        match find_short_code(term) {
            Some((_, varint)) => varint.write_to(out),
            None => write_code(out, self.get_code(term)),
        }
    }

    #[inline(always)]
    fn get_code(&mut self, term: TermRef) -> u64 {
        find_code(term).unwrap_or_else(|| u64::from(self.get_intern_id(term)) << 1)
    }

    #[inline(never)]
    fn get_intern_id(&mut self, term: TermRef) -> u32 {
        if term.is_small() { self.intern_atom(term) } else { self.intern_term(term, 0).intern_id().unwrap_or_default() }
    }

    fn intern_atom(&self, term: TermRef) -> u32 {
        let head = term.as_boxed().cloned().or_else(|| self.runtime.as_literal(term).map(Head::Literal));
        let atom =
            (head.expect("an atom is a literal or a variable"), SortId(self.runtime.get_header(term).sort.into()));
        let index = lock_mutex(&self.store.0).atoms.insert_full(atom).0;
        let mut node = vec![ATOM as u8];
        write_varint(&mut node, index as u64);
        self.store.intern_node(&node)
    }

    #[inline(always)]
    fn intern_term(&mut self, term: TermRef, depth: u32) -> TermRef {
        if term.is_small() || term.has_flag(Flags::INTERNED) {
            term
        } else {
            ensure_stack_at_depth(depth, || self.find_or_intern(term, depth + 1))
        }
    }

    /// As `intern_term`, for a lazy argument. It is stored as if it had never been reduced, or else two derivations of
    /// one term would yield two states.
    #[inline(never)]
    fn intern_lazy_argument(&mut self, term: TermRef, depth: u32) -> TermRef {
        if term.is_small() || term.is_atom() || term.has_flag(Flags::UNREDUCED) {
            return self.intern_term(term, depth);
        }
        if let Some(copy) = term.intern_id().and_then(|id| self.cache.unreduced_copies.get(&id)) {
            return *copy;
        }
        let mut parts = Parts::new();
        ensure_stack_at_depth(depth, || self.intern_children(term, |_| true, &mut parts, depth + 1));
        let copy = self.runtime.build_unreduced(term.header().tag.symbol(), &parts);
        let copy = self.intern_term(copy, depth);
        self.cache.unreduced_copies.extend(term.intern_id().map(|id| (id, copy)));
        copy
    }

    #[inline(always)]
    fn intern_children(&mut self, term: TermRef, is_lazy: impl Fn(usize) -> bool, parts: &mut Parts, depth: u32) {
        let children = if term.is_collection() { collect_elements(&term) } else { term.fields().into() };
        for (position, &part) in children.iter().enumerate() {
            let is_lazy = is_lazy(position);
            parts.push(if is_lazy { self.intern_lazy_argument(part, depth) } else { self.intern_term(part, depth) });
        }
    }

    fn find_or_intern(&mut self, term: TermRef, depth: u32) -> TermRef {
        let is_strict = !term.flags().contains(Flags::UNREDUCED)
            && self.runtime.program.get_operator(term.tag().symbol()).strategy.is_none();
        // With a constant number of children, their hashing and comparison need no loop.
        match (term.cell_kind(), term.tag().arity()) {
            (CellKind::Free, 1) if is_strict => self.intern_free_node::<1>(term, depth),
            (CellKind::Free, 2) if is_strict => self.intern_free_node::<2>(term, depth),
            (CellKind::Free, 3) if is_strict => self.intern_free_node::<3>(term, depth),
            (CellKind::Free, 4) if is_strict => self.intern_free_node::<4>(term, depth),
            (CellKind::Free, 5) if is_strict => self.intern_free_node::<5>(term, depth),
            (CellKind::Flat | CellKind::Slice, _) if is_strict && term.len() <= SHORT_PART_COUNT => {
                let mut parts = [TermRef::NONE; SHORT_PART_COUNT];
                for (part, element) in parts.iter_mut().zip(term.as_leaf().unwrap_or_default()) {
                    *part = self.intern_term(*element, depth);
                }
                let parts = &parts[..term.len()];
                let is_equal = |cell: TermRef| cell.as_leaf().is_some_and(|elements| elements.iter().eq(parts));
                self.find_or_insert_node(term, parts, is_equal)
            }
            _ => self.intern_any_cell(term, is_strict, depth),
        }
    }

    #[inline(always)]
    fn intern_free_node<const ARITY: usize>(&mut self, term: TermRef, depth: u32) -> TermRef {
        let mut parts = [TermRef::NONE; ARITY];
        (0..ARITY).for_each(|index| parts[index] = self.intern_term(term.get_field(index), depth));
        self.find_or_insert_node(term, &parts, |cell| (0..ARITY).all(|index| cell.get_field(index) == parts[index]))
    }

    #[inline(never)]
    fn intern_any_cell(&mut self, term: TermRef, is_strict: bool, depth: u32) -> TermRef {
        if term.is_atom() {
            let hash = hash_term(term);
            let is_equal = |&(other_hash, cell): &(u64, TermRef)| {
                other_hash == hash && are_reduced_alike(cell, term) && self.runtime.are_equal(cell, term)
            };
            // A literal is numbered in place even if an equal cell is cached, so that it is never hashed again.
            let cached = (!term.has_flag(Flags::LITERAL)).then(|| self.cache.by_content.find(hash, is_equal)).flatten();
            return cached.map(|(_, cell)| *cell).unwrap_or_else(|| self.cache_cell(term, self.intern_atom(term)));
        }
        let (operator, mut parts) = (self.runtime.program.get_operator(term.header().tag.symbol()), Parts::new());
        let is_lazy = |position| !is_strict && (term.has_flag(Flags::UNREDUCED) || !operator.is_evaluated(position));
        self.intern_children(term, is_lazy, &mut parts, depth);
        self.find_or_insert_node(term, &parts, |cell| get_children(&cell).iter().eq(&parts))
    }

    /// Returns the interned copy of `term`, whose children have the interned copies `parts`. `has_parts` receives cells
    /// that are not atoms and have the operator of `term`.
    #[inline(always)]
    fn find_or_insert_node(
        &mut self,
        term: TermRef,
        parts: &[TermRef],
        has_parts: impl Fn(TermRef) -> bool,
    ) -> TermRef {
        let (header, hash) = (term.header(), hash_node(term, parts));
        let is_equal = |&(other_hash, cell): &(u64, TermRef)| {
            other_hash == hash
                && cell.header().tag == header.tag
                && are_reduced_alike(cell, term)
                && !cell.is_atom()
                && has_parts(cell)
        };
        match self.cache.by_content.find(hash, is_equal) {
            Some((_, cell)) => *cell,
            None => self.intern_new_node(term, parts),
        }
    }

    #[inline(never)]
    fn intern_new_node(&mut self, term: TermRef, parts: &[TermRef]) -> TermRef {
        let (header, mut node) = (term.header(), Vec::with_capacity(8 + 3 * parts.len()));
        let state = if term.has_flag(Flags::UNREDUCED) { UNREDUCED_NODE } else { REDUCED_NODE };
        [state, header.tag.symbol().0.into(), header.sort.into()]
            .into_iter()
            .for_each(|id| write_varint(&mut node, id));
        parts.iter().for_each(|part| self.encode_interned(*part, &mut node));
        let cell = if parts.is_empty() {
            term
        } else {
            self.make_cell(header.tag.symbol(), Some(SortId(header.sort.into())), parts)
        };
        cell.set_flag(header.flags & Flags::UNREDUCED);
        self.cache_cell(cell, self.store.intern_node(&node))
    }

    fn cache_cell(&mut self, cell: TermRef, id: u32) -> TermRef {
        let encoding = ShortVarint::new(u64::from(id) << 1).map_or(0, ShortVarint::bits);
        let (cell, cache) = (self.runtime.heap.attach_intern_word(cell, InternWord { id, encoding }), &mut *self.cache);
        let hash = if cell.is_atom() { hash_term(cell) } else { hash_node(cell, get_children(&cell)) };
        cache.by_content.insert_unique(hash, (hash, cell), |(hash, _)| *hash);
        let slot = id as usize % INTERN_CACHE_SIZE;
        if cache.by_id.len() <= slot {
            cache.by_id.resize(slot + 1, (NO_ID, TermRef::NONE));
        }
        cache.by_id[slot] = (id, cell);
        self.runtime.heap.remember_term(cell);
        cell
    }

    /// A new cell of parts that are already in order.
    #[inline]
    fn make_cell(&self, symbol: SymbolId, sort: Option<SortId>, parts: &[TermRef]) -> TermRef {
        let (runtime, operator) = (self.runtime, self.runtime.program.get_operator(symbol));
        let cell = match operator.theory_kind {
            TheoryKind::Assoc | TheoryKind::AssocComm => runtime.get_collection_ops(symbol).make_flat(parts, 0),
            TheoryKind::Free | TheoryKind::CommIdIdem => runtime.make_node(symbol, parts),
            TheoryKind::Iterated => {
                runtime.heap.allocate_node(Header::new(operator.tag, SortId(0), CellKind::Iterated), parts)
            }
        };
        sort.into_iter().for_each(|sort| cell.set_sort(sort));
        cell
    }

    #[inline(always)]
    pub(crate) fn decode_term(&mut self, bytes: &mut &[u8], depth: u32) -> TermRef {
        self.decode_code(read_code(bytes), bytes, depth)
    }

    #[inline(always)]
    fn decode_code(&mut self, code: u64, bytes: &mut &[u8], depth: u32) -> TermRef {
        if code & 1 == 0 {
            let id = (code >> 1) as u32;
            return match self.cache.by_id.get(id as usize % INTERN_CACHE_SIZE) {
                Some(&(cached_id, cell)) if cached_id == id => cell,
                _ => ensure_stack_at_depth(depth, || self.load_subterm(id, depth + 1)),
            };
        }
        if code & 3 == INTEGER {
            let zigzag = (code >> 2) as i64;
            return TermRef::from_i64(zigzag >> 1 ^ -(zigzag & 1)).unwrap_or(TermRef::ZERO);
        }
        self.decode_spine(SymbolId((code >> 2) as u32), bytes)
    }

    fn decode_spine(&mut self, symbol: SymbolId, bytes: &mut &[u8]) -> TermRef {
        let operator = self.runtime.program.get_operator(symbol);
        let sort = self.has_memberships.then(|| SortId(read_varint(bytes) as u32));
        let is_collection = matches!(operator.theory_kind, TheoryKind::Assoc | TheoryKind::AssocComm);
        let count = match is_collection.then(|| read_varint(bytes)) {
            Some(COUNTED) => {
                let runs: Multiplicities = (0..read_varint(bytes))
                    .map(|_| (self.decode_term(bytes, 0), read_varint(bytes) as usize))
                    .collect();
                let cell = self.runtime.get_collection_ops(symbol).build_from_multiplicities(&runs, 0);
                sort.into_iter().for_each(|sort| cell.set_sort(sort));
                return cell;
            }
            Some(len) => len as usize,
            None => operator.tag.arity(),
        };
        let (mut inline_parts, mut heap_parts) = ([TermRef::NONE; INLINE_PARTS], Vec::new());
        let parts = inline_parts.get_mut(..count).unwrap_or_else(|| {
            heap_parts.resize(count, TermRef::NONE);
            &mut heap_parts
        });
        let mut remaining = *bytes;
        let (mut index, mut previous) = (0, TermRef::NONE);
        while index < count {
            let code = read_code(&mut remaining);
            if is_collection && code & 3 == REPEAT {
                let repeat_count = (code >> 2) as usize;
                parts[index..][..repeat_count].fill(previous);
                index += repeat_count;
            } else {
                previous = self.decode_code(code, &mut remaining, 0);
                parts[index] = previous;
                index += 1;
            }
        }
        *bytes = remaining;
        self.make_cell(symbol, sort, parts)
    }

    #[inline(never)]
    fn load_subterm(&mut self, id: u32, depth: u32) -> TermRef {
        let node = {
            let nodes = lock_mutex(&self.store.0);
            SmallVec::<u8, 32>::from(get_node_bytes(&nodes.bytes, &nodes.ends, id))
        };
        let bytes = &mut &node[..];
        let state = read_varint(bytes);
        if state == ATOM {
            let (head, sort) = lock_mutex(&self.store.0).atoms[read_varint(bytes) as usize].clone();
            let cell = match head {
                Head::Literal(Literal::Integer(value))
                    if let Some(small) = i64::try_from(&value).ok().and_then(TermRef::from_i64) =>
                {
                    return small;
                }
                Head::Literal(literal) => self.runtime.make_literal(literal),
                variable => self.runtime.intern_variable(&variable, sort),
            };
            cell.set_sort(sort);
            return self.cache_cell(cell, id);
        }
        let (symbol, sort) = (SymbolId(read_varint(bytes) as u32), SortId(read_varint(bytes) as u32));
        let mut parts = Parts::new();
        while !bytes.is_empty() {
            parts.push(self.decode_term(bytes, depth));
        }
        let cell = if parts.is_empty() && state == REDUCED_NODE {
            self.runtime.get_constant(symbol)
        } else {
            self.make_cell(symbol, None, &parts)
        };
        cell.set_sort(sort);
        cell.set_flag(if state == UNREDUCED_NODE { Flags::UNREDUCED } else { Flags::empty() });
        self.cache_cell(cell, id)
    }
}
