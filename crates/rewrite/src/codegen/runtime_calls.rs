//! The runtime functions that generated code calls for rare or long operations. Every parameter and result is one word.

use std::cell::Cell;

use dashu_int::IBig;
use tickwright_core::diagnostic::Error;
use tickwright_core::time::Time;
use tickwright_term::hook::Distribution;
use tickwright_term::operation::Operation;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::Term;
use tickwright_term::theory::Statement;

use super::clause::{MatchAction, MatchConsumer};
use super::hash_join::HashJoin;
pub(crate) use super::simulation_calls::*;
use super::tail_recursion_modulo_cons::RecursionPositions;
use super::{CompilationUnit, LeafCache};
use crate::build::BuildMode;
use crate::collection::{self, CollectionOps, ListSplit, MultisetPartition, TheoryData, search_rope};
use crate::heap::{CellKind, End, Header, Tag, TermRef, WORD_BYTES};
use crate::rules::ReachableTerms;
use crate::runtime::Runtime;
use crate::sampling::SamplingMode;
use crate::store::{Index, Record, Store};
use crate::view::HeapTermView;

/// A ground term and, once it is known, its normal form.
#[repr(C)]
pub(crate) struct GroundTermCache {
    pub value: Cell<TermRef>,
    pub term: Term,
}

pub(crate) struct Template {
    pub term: Term,
    pub variables: Vec<Term>,
    pub mode: BuildMode,
}

pub(crate) struct TraceSite {
    pub statement: Statement,
    pub variables: Vec<Term>,
}

/// The address of words in the caller's frame.
#[repr(transparent)]
pub(crate) struct Words(*mut u64);

impl Words {
    #[inline(always)]
    fn as_slice<T>(&self, start: usize, count: usize) -> &[T] {
        const { assert!(size_of::<T>() == size_of::<u64>()) };
        // SAFETY: the caller has stored that many words there, and waits for this call to return.
        unsafe { std::slice::from_raw_parts(self.0.add(start).cast(), count) }
    }

    fn as_mut_slice<T>(&mut self, count: usize) -> &mut [T] {
        const { assert!(size_of::<T>() == size_of::<u64>()) };
        // SAFETY: as for `as_slice`, and the caller reserves these words for one loop, which makes this call.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast(), count) }
    }
}

fn to_symbol_id(symbol: usize) -> SymbolId {
    SymbolId(symbol as u32)
}

/// The address of an operator's native code, or 0 if it has none yet.
pub(crate) extern "C" fn resolve_code_address(runtime: &Runtime, symbol: usize) -> usize {
    runtime.poll_for(to_symbol_id(symbol));
    runtime.code.get_address(CompilationUnit::Equations(to_symbol_id(symbol)))
}

pub(crate) extern "C" fn call_equations(runtime: &Runtime, symbol: usize, arguments: Words, count: usize) -> TermRef {
    runtime.call_equations(to_symbol_id(symbol), arguments.as_slice(0, count))
}

pub(crate) extern "C" fn refill_cursor(runtime: &Runtime, words: usize) -> usize {
    runtime.heap.refill_cursor(words, words * WORD_BYTES);
    0
}

/// Recomputes the sorts of the chain of cells from `root` down to the word `last`.
pub(crate) extern "C" fn recompute_sorts(
    runtime: &Runtime,
    links: &RecursionPositions,
    root: &TermRef,
    last: *const TermRef,
) -> usize {
    let (mut chain, mut word) = (Vec::new(), root);
    while !std::ptr::eq(word, last) {
        chain.push(*word);
        word = &word.fields()[links[&word.header().tag.symbol()]];
    }
    for cell in chain.into_iter().rev() {
        let sorts = cell.fields().iter().map(|field| runtime.get_sort(*field));
        cell.set_sort(runtime.program.compute_least_sort(cell.header().tag.symbol(), sorts));
    }
    0
}

pub(crate) extern "C" fn make_node(runtime: &Runtime, symbol: usize, arguments: Words, count: usize) -> TermRef {
    runtime.make_node(to_symbol_id(symbol), arguments.as_slice(0, count))
}

pub(crate) extern "C" fn make_header(runtime: &Runtime, symbol: usize, arguments: Words, count: usize) -> u64 {
    let sorts = arguments.as_slice(0, count).iter().map(|argument| runtime.get_sort(*argument));
    Header::new(
        runtime.program.get_operator(to_symbol_id(symbol)).tag,
        runtime.program.compute_least_sort(to_symbol_id(symbol), sorts),
        CellKind::Free,
    )
    .bits()
}

pub(crate) extern "C" fn apply_operator(runtime: &Runtime, symbol: usize, arguments: Words, count: usize) -> TermRef {
    runtime.apply_operator(to_symbol_id(symbol), arguments.as_slice(0, count))
}

pub(crate) extern "C" fn apply_binary_operator(
    runtime: &Runtime,
    symbol: usize,
    first: TermRef,
    second: TermRef,
) -> TermRef {
    runtime.apply_operator(to_symbol_id(symbol), &[first, second])
}

pub(crate) extern "C" fn evaluate_word_operation(
    runtime: &Runtime,
    operation: &Operation,
    a: TermRef,
    b: TermRef,
) -> TermRef {
    runtime.apply_to_words(*operation, a, b).unwrap_or(TermRef::NONE)
}

/// Takes and returns float bit patterns. The result is NaN if the operation is undefined.
pub(crate) extern "C" fn evaluate_unary_float(_: &Runtime, operation: &Operation, a: u64) -> u64 {
    operation.apply_to_float(f64::from_bits(a) + 0.0).unwrap_or(f64::NAN).to_bits()
}

pub(crate) extern "C" fn evaluate_binary_float(_: &Runtime, operation: &Operation, a: u64, b: u64) -> u64 {
    operation.apply_to_floats(f64::from_bits(a) + 0.0, f64::from_bits(b) + 0.0).unwrap_or(f64::NAN).to_bits()
}

pub(crate) extern "C" fn get_current_time(runtime: &Runtime, symbol: usize) -> TermRef {
    runtime.make_current_time(to_symbol_id(symbol))
}

pub(crate) extern "C" fn sample_distribution(
    runtime: &Runtime,
    distribution: &Distribution,
    arguments: Words,
    count: usize,
) -> TermRef {
    runtime.reduce_literal(runtime.sample_distribution(*distribution, arguments.as_slice(0, count)))
}

pub(crate) extern "C" fn instantiate_template(
    runtime: &Runtime,
    template: &Template,
    values: Words,
    count: usize,
) -> TermRef {
    runtime.instantiate_term(&template.term, &template.variables, values.as_slice(0, count), template.mode)
}

pub(crate) extern "C" fn reduce_ground_term(runtime: &Runtime, ground: &GroundTermCache) -> TermRef {
    ground.value.set(runtime.pin_term(runtime.instantiate_term(&ground.term, &[], &[], BuildMode::Reduced)));
    ground.value.get()
}

pub(crate) extern "C" fn force_term(runtime: &Runtime, term: TermRef) -> TermRef {
    term.to_option().map_or(term, |term| runtime.force_term(term))
}

/// Reduces the `part` of `redex` that a variable matched. Its elements are reduced, and `redex` itself is already being
/// reduced.
pub(crate) extern "C" fn reduce_redex_part(runtime: &Runtime, part: TermRef, redex: TermRef) -> TermRef {
    let is_proper =
        !part.is_none() && runtime.get_tag(part) == runtime.get_tag(redex) && !runtime.are_equal(part, redex);
    if is_proper { runtime.reduce_at_root(part) } else { part }
}

pub(crate) extern "C" fn compute_true_sorts(runtime: &Runtime, term: TermRef, except: TermRef) -> TermRef {
    if term == except { term } else { runtime.compute_true_sorts(term) }
}

pub(crate) extern "C" fn apply_memberships(runtime: &Runtime, term: TermRef) -> TermRef {
    runtime.apply_memberships(term)
}

pub(crate) extern "C" fn get_sort(runtime: &Runtime, term: TermRef) -> usize {
    runtime.get_sort(term).0 as usize
}

pub(crate) extern "C" fn are_equal(runtime: &Runtime, a: TermRef, b: TermRef) -> usize {
    runtime.are_equal(a, b).into()
}

pub(crate) extern "C" fn strip_negation(runtime: &Runtime, term: TermRef) -> TermRef {
    runtime.strip_negation(term).unwrap_or(TermRef::MISMATCH)
}

pub(crate) extern "C" fn strip_iterations(runtime: &Runtime, symbol: usize, term: TermRef, count: TermRef) -> TermRef {
    runtime.strip_iterations(to_symbol_id(symbol), term, count).unwrap_or(TermRef::MISMATCH)
}

/// Returns the iteration count of `term` minus `count`. If `count` is `NONE`, returns how many iterations can be
/// removed leaving at least one.
pub(crate) extern "C" fn count_excess_iterations(
    runtime: &Runtime,
    symbol: usize,
    term: TermRef,
    count: TermRef,
) -> TermRef {
    let iteration_count = runtime.split_iterated(to_symbol_id(symbol), term).1;
    let needed = count
        .to_option()
        .and_then(|count| runtime.as_integer(count))
        .unwrap_or_else(|| iteration_count.clone().min(IBig::ONE));
    let extra = iteration_count - needed;
    if extra < IBig::ZERO { TermRef::MISMATCH } else { runtime.make_integer(extra) }
}

pub(crate) extern "C" fn decompose_pair(
    runtime: &Runtime,
    symbol: usize,
    term: TermRef,
    attempt: usize,
    out: &mut [TermRef; 2],
) -> usize {
    runtime.decompose_pair(to_symbol_id(symbol), term, attempt).map(|pair| *out = pair).is_some().into()
}

/// Builds a cell of an operator whose only axiom is commutativity.
pub(crate) extern "C" fn make_ordered_pair(runtime: &Runtime, symbol: usize, a: TermRef, b: TermRef) -> TermRef {
    runtime.make_node(to_symbol_id(symbol), &if runtime.compare_terms(a, b).is_gt() { [b, a] } else { [a, b] })
}

pub(crate) extern "C" fn compute_absent_bits(runtime: &Runtime, collection: TermRef, max_len: usize) -> u64 {
    runtime.compute_absent_bits(collection, max_len)
}

/// Returns a callback that stores a leaf of `node`, from which generated code loads its next element, in `cache`.
#[inline(always)]
fn cache_leaf(cache: &Cell<LeafCache>, node: TermRef) -> impl FnOnce(&[TermRef], usize) {
    move |leaf, start| cache.set(LeafCache { node, start, len: leaf.len(), elements: leaf.as_ptr() })
}

pub(crate) extern "C" fn get_element(_: &Runtime, node: TermRef, index: usize, cache: &Cell<LeafCache>) -> TermRef {
    if let Some(element) = cache.get().find_element(node, index) {
        return element;
    }
    let (leaf, start) = collection::find_leaf(&node, index);
    cache_leaf(cache, node)(leaf, start);
    leaf[index - start]
}

/// The index of the first element with this tag, and this first argument unless that is `NONE`.
pub(crate) extern "C" fn find_first_by_key(
    runtime: &Runtime,
    multiset: TermRef,
    tag: usize,
    key: TermRef,
    cache: &Cell<LeafCache>,
) -> usize {
    let tag = Tag(tag as u32);
    if key.is_none() {
        return if runtime.get_tag(multiset.first()) >= tag {
            0
        } else {
            search_rope(multiset, |element| runtime.get_tag(element) < tag, cache_leaf(cache, multiset))
        };
    }
    search_rope(
        multiset,
        #[inline(always)]
        |element| {
            let found = runtime.get_tag(element);
            found < tag || found == tag && runtime.compare_terms(element.get_field(0), key).is_lt()
        },
        cache_leaf(cache, multiset),
    )
}

/// As `find_first_by_key` with no key, and sets `end` if the candidates are filtered.
pub(crate) extern "C" fn find_candidate_range(
    runtime: &Runtime,
    multiset: TermRef,
    tag: usize,
    allowed: &Cell<bool>,
    end: &mut usize,
) -> usize {
    let mut first = find_first_by_key(runtime, multiset, tag, TermRef::NONE, &runtime.code.leaf_caches[0]);
    if allowed.get()
        && let Some(window) = runtime.filter_candidates(multiset, Tag(tag as u32), first)
    {
        (first, *end) = window;
    }
    first
}

pub(crate) extern "C" fn open_join(
    runtime: &Runtime,
    join: &HashJoin,
    multiset: TermRef,
    values: Words,
    count: usize,
) -> u64 {
    join.prepare_lookup(runtime, multiset, values.as_slice(0, count)).into()
}

pub(crate) extern "C" fn find_join_candidate(
    _: &Runtime,
    join: &HashJoin,
    multiset: TermRef,
    key: u64,
    from: usize,
) -> usize {
    join.find_candidate(multiset, key as u32, from)
}

/// The index after the last copy of an element.
pub(crate) extern "C" fn skip_copies(runtime: &Runtime, multiset: TermRef, index: usize) -> usize {
    collection::find_run_end(runtime, multiset, index).1
}

/// The index of an element's first copy. If it has none, the index of another element or the end.
pub(crate) extern "C" fn find_element(
    runtime: &Runtime,
    multiset: TermRef,
    target: TermRef,
    cache: &Cell<LeafCache>,
) -> usize {
    if let Some(entries) = multiset.as_counted().filter(|_| runtime.is_unique(target)) {
        let mut start = 0;
        for entry in entries {
            if entry.element == target {
                cache_leaf(cache, multiset)(std::slice::from_ref(&entry.element), start);
                break;
            }
            start = entry.end;
        }
        return start;
    }
    search_rope(multiset, |element| runtime.compare_terms(element, target).is_lt(), cache_leaf(cache, multiset))
}

pub(crate) extern "C" fn count_elements(runtime: &Runtime, theory_data: &TheoryData, term: TermRef) -> usize {
    CollectionOps { runtime, theory_data }.count_elements(term)
}

pub(crate) extern "C" fn make_sublist(
    runtime: &Runtime,
    theory_data: &TheoryData,
    list: TermRef,
    from: usize,
    to: usize,
    empty: TermRef,
) -> TermRef {
    let lists = CollectionOps { runtime, theory_data };
    lists.finish_part(list, lists.make_sublist(list, from, to)).to_option().unwrap_or(empty)
}

/// Returns the end index of `expected` if `list` contains it at `from`, and otherwise `usize::MAX`.
pub(crate) extern "C" fn match_sublist(
    runtime: &Runtime,
    theory_data: &TheoryData,
    list: TermRef,
    from: usize,
    expected: TermRef,
    min_len: usize,
) -> usize {
    let lists = CollectionOps { runtime, theory_data };
    if min_len == 0 && lists.is_identity(expected) {
        return from;
    }
    let (to, len) = (from + lists.count_elements(expected), lists.count_elements(list));
    if to <= len && runtime.are_equal(lists.make_sublist(list, from, to), expected) {
        return to;
    }
    // `expected` may contain a one-sided identity, which is absorbed inside the list.
    let is_inside =
        || if runtime.program.get_operator(theory_data.symbol).identity_sides.0 { to <= len } else { from > 0 };
    let fits = || {
        runtime.are_equal(attach_identity(runtime, theory_data, lists.make_sublist(list, from, to - 1), 1), expected)
    };
    if theory_data.one_sided && from + 1 < to && to <= len + 1 && is_inside() && fits() { to - 1 } else { usize::MAX }
}

/// Returns `list`, or if `extra` is 1, `list` with its one-sided identity at the end where that is not absorbed.
pub(crate) extern "C" fn attach_identity(
    runtime: &Runtime,
    theory_data: &TheoryData,
    list: TermRef,
    extra: usize,
) -> TermRef {
    let (identity, is_left) =
        (theory_data.identity.get(), runtime.program.get_operator(theory_data.symbol).identity_sides.0);
    let parts = if is_left { [list, identity] } else { [identity, list] };
    if extra == 0 { list } else { CollectionOps { runtime, theory_data }.concatenate_lists(&parts) }
}

pub(crate) extern "C" fn make_remainder(
    runtime: &Runtime,
    theory_data: &TheoryData,
    multiset: TermRef,
    selected: Words,
    count: usize,
    empty: TermRef,
) -> TermRef {
    let multisets = CollectionOps { runtime, theory_data };
    multisets
        .finish_part(multiset, multisets.update_multiset(multiset, selected.as_slice(0, count), &[]))
        .to_option()
        .unwrap_or(empty)
}

pub(crate) extern "C" fn is_remainder_equal(
    runtime: &Runtime,
    theory_data: &TheoryData,
    multiset: TermRef,
    selected: Words,
    count: usize,
    expected: TermRef,
) -> usize {
    CollectionOps { runtime, theory_data }.is_remainder_equal(multiset, selected.as_slice(0, count), expected).into()
}

pub(crate) extern "C" fn update_multiset(
    runtime: &Runtime,
    theory_data: &TheoryData,
    multiset: TermRef,
    words: Words,
    selected: usize,
    added: usize,
) -> TermRef {
    let multisets = CollectionOps { runtime, theory_data };
    multisets.or_identity(multisets.update_multiset(
        multiset,
        words.as_slice(0, selected),
        words.as_slice(selected, added),
    ))
}

/// As `update_multiset`, for the entire right-hand side of a rule in a simulation.
pub(crate) extern "C" fn update_result_multiset(
    runtime: &Runtime,
    theory_data: &TheoryData,
    multiset: TermRef,
    words: Words,
    selected: usize,
    added: usize,
) -> TermRef {
    let Some(simulator) = &runtime.simulator else {
        return update_multiset(runtime, theory_data, multiset, words, selected, added);
    };
    simulator.edit_result(
        CollectionOps { runtime, theory_data },
        multiset,
        words.as_slice(0, selected),
        words.as_slice(selected, added),
    )
}

pub(crate) extern "C" fn union_multisets(
    runtime: &Runtime,
    theory_data: &TheoryData,
    parts: Words,
    count: usize,
) -> TermRef {
    let multisets = CollectionOps { runtime, theory_data };
    let parts = parts.as_slice(0, count);
    if let &[a, b] = parts
        && let Some(union) = multisets.try_prepend_least(a, b).or_else(|| multisets.try_prepend_least(b, a))
    {
        return union;
    }
    multisets.or_identity(multisets.update_multiset(TermRef::NONE, &[], parts))
}

pub(crate) extern "C" fn concatenate_lists(
    runtime: &Runtime,
    theory_data: &TheoryData,
    parts: Words,
    count: usize,
) -> TermRef {
    let lists = CollectionOps { runtime, theory_data };
    lists.or_identity(lists.concatenate_lists(parts.as_slice(0, count)))
}

/// The collection of elements that are already in order.
pub(crate) extern "C" fn make_flat(
    runtime: &Runtime,
    theory_data: &TheoryData,
    elements: Words,
    count: usize,
) -> TermRef {
    CollectionOps { runtime, theory_data }.make_flat(elements.as_slice(0, count), 0)
}

pub(crate) extern "C" fn make_tuple(
    runtime: &Runtime,
    theory_data: &TheoryData,
    values: Words,
    count: usize,
) -> TermRef {
    runtime.heap.allocate_flat(theory_data.tag, SortId(0), 0, values.as_slice(0, count))
}

pub(crate) extern "C" fn subtract_multiset(
    runtime: &Runtime,
    theory_data: &TheoryData,
    multiset: TermRef,
    part: TermRef,
    copies: usize,
) -> TermRef {
    let multisets = CollectionOps { runtime, theory_data };
    match multisets.subtract_multiset(multiset, part, copies) {
        rest @ (TermRef::MISMATCH | TermRef::NONE) => rest,
        rest => multisets.finish_part(multiset, rest),
    }
}

pub(crate) extern "C" fn advance_partition(
    runtime: &Runtime,
    theory_data: &TheoryData,
    partition: &MultisetPartition,
    subject_len: usize,
    mut state: Words,
) -> usize {
    let state = state.as_mut_slice(partition.count_state_words());
    CollectionOps { runtime, theory_data }.advance_partition(partition, subject_len, state).into()
}

pub(crate) extern "C" fn advance_split(
    runtime: &Runtime,
    theory_data: &TheoryData,
    list: TermRef,
    split: &ListSplit,
    mut state: Words,
) -> usize {
    CollectionOps { runtime, theory_data }
        .advance_split(list, split, state.as_mut_slice(split.count_state_words()))
        .into()
}

pub(crate) extern "C" fn get_reachable_term(runtime: &Runtime, search: &mut ReachableTerms) -> TermRef {
    search.find_next_term(runtime).unwrap_or(TermRef::MISMATCH)
}

pub(crate) extern "C" fn accept_match(runtime: &Runtime, match_count: usize) -> usize {
    runtime.sampler.accept_match(1.0, match_count as f64).into()
}

/// Returns `NONE` unless `index` is a small natural number.
pub(crate) extern "C" fn compute_random(runtime: &Runtime, index: TermRef) -> TermRef {
    runtime.compute_random(index).unwrap_or(TermRef::NONE)
}

/// `sample_distribution`, specialized for two arguments.
pub(crate) extern "C" fn sample_binary_distribution(
    runtime: &Runtime,
    distribution: &Distribution,
    a: TermRef,
    b: TermRef,
) -> TermRef {
    runtime.sample_distribution(*distribution, &[a, b])
}

pub(crate) extern "C" fn concatenate_two_lists(
    runtime: &Runtime,
    theory_data: &TheoryData,
    front: TermRef,
    back: TermRef,
) -> TermRef {
    let lists = CollectionOps { runtime, theory_data };
    let attached = lists.try_attach(front, back, End::Back).or_else(|| lists.try_attach(back, front, End::Front));
    attached.unwrap_or_else(|| concatenate_any_two(lists, front, back))
}

/// `concatenate_two_lists`, for a `front` that is one element.
pub(crate) extern "C" fn prepend_element(
    runtime: &Runtime,
    theory_data: &TheoryData,
    front: TermRef,
    back: TermRef,
) -> TermRef {
    let lists = CollectionOps { runtime, theory_data };
    lists.try_attach_element(back, front, End::Front).unwrap_or_else(|| concatenate_any_two(lists, front, back))
}

/// `concatenate_two_lists`, for a `back` that is one element.
pub(crate) extern "C" fn append_element(
    runtime: &Runtime,
    theory_data: &TheoryData,
    front: TermRef,
    back: TermRef,
) -> TermRef {
    let lists = CollectionOps { runtime, theory_data };
    lists.try_attach_element(front, back, End::Back).unwrap_or_else(|| concatenate_any_two(lists, front, back))
}

#[inline(never)]
fn concatenate_any_two(lists: CollectionOps, front: TermRef, back: TermRef) -> TermRef {
    lists.or_identity(lists.concatenate_lists(&[front, back]))
}

pub(crate) extern "C" fn find_bucket(_: &Runtime, index: &Index, key: Words, count: usize) -> Option<Record> {
    index.find_bucket(key.as_slice(0, count))
}

pub(crate) extern "C" fn build_attributes(runtime: &Runtime, store: &Store, record: Record) -> TermRef {
    store.build_attributes(runtime, record)
}

pub(crate) extern "C" fn make_timestamp(runtime: &Runtime, sort: usize) -> TermRef {
    let time = runtime.simulator.as_ref().map_or(Time::ZERO, |simulator| simulator.get_external_time());
    runtime.make_time_term(&time, SortId(sort as u32))
}

pub(crate) extern "C" fn is_not_zero(_: &Runtime, duration: TermRef) -> usize {
    (duration != TermRef::ZERO && duration.as_float() != Some(0.0)).into()
}

pub(crate) extern "C" fn notify_match(
    _: &Runtime,
    consumer: &mut &mut dyn MatchConsumer,
    duration: TermRef,
    weight: TermRef,
) -> MatchAction {
    consumer.on_match(duration, weight)
}

pub(crate) extern "C" fn notify_result(
    _: &Runtime,
    consumer: &mut &mut dyn MatchConsumer,
    result: TermRef,
) -> MatchAction {
    consumer.on_result(result)
}

pub(crate) extern "C" fn check_failed_sample(runtime: &Runtime) -> usize {
    if runtime.sampler.mode.get() == SamplingMode::Enumerate && runtime.sampler.has_choices() {
        let error = Error::input(
            "a condition fails for some outcomes of a probabilistic choice, so the step has no distribution",
        );
        runtime.abort_in_rule(error.help("test the sampled value with if_then_else_fi on the right-hand side"));
    }
    0
}

pub(crate) extern "C" fn trace_statement(runtime: &Runtime, site: &TraceSite, values: Words, count: usize) -> usize {
    runtime.stack.run_on_parent_stack(|| {
        let terms = values.as_slice(0, count).iter().map(|value| Term::from_view(HeapTermView::new(runtime, *value)));
        let bindings: Vec<(Term, Term)> = site.variables.iter().cloned().zip(terms).collect();
        runtime.tracer.iter().for_each(|tracer| tracer.borrow_mut().on_statement(site.statement, &bindings));
    });
    0
}
