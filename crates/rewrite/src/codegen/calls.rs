//! The runtime calls of generated code, each declared with its Rust signature.
//!
//! The compiler checks that a declaration matches its function in `helpers`, that every parameter and result is one
//! word, and that each call site passes as many arguments as there are parameters.

use std::cell::Cell;

use tickwright_term::hook::Distribution;
use tickwright_term::operation::Operation;

use super::LeafCache;
use super::clause::{MatchAction, MatchConsumer};
use super::hash_join::HashJoin;
use super::runtime_calls::{self, GroundTermCache, Template, TraceSite, Words};
use super::tail_recursion_modulo_cons::RecursionPositions;
use crate::collection::{ListSplit, MultisetPartition, TheoryData};
use crate::heap::{TermRef, WORD_BYTES};
use crate::rules::ReachableTerms;
use crate::runtime::Runtime;
use crate::store::{Index, Record, Store, Table};
use crate::transition_system::EventLoop;

/// An `extern "C"` function that takes `&Runtime` and `ARITY` more words, and returns a word.
#[derive(Clone, Copy)]
pub(crate) struct RuntimeCall<const ARITY: usize>(*const ());

impl<const ARITY: usize> RuntimeCall<ARITY> {
    pub(crate) fn address(self) -> *const () {
        self.0
    }
}

/// Returns 1, and fails to compile if `T` has another size.
const fn require_word<T>() -> usize {
    assert!(size_of::<T>() == WORD_BYTES, "a parameter or result of a runtime call must be one word");
    1
}

macro_rules! declare_calls {
    ($($name:ident = $function:ident($($parameter:ty),*) -> $result:ty;)*) => {$(
        pub(crate) const $name: RuntimeCall<{ 0 $(+ require_word::<$parameter>())* }> = {
            require_word::<$result>();
            let function: extern "C" fn(&Runtime, $($parameter),*) -> $result = runtime_calls::$function;
            RuntimeCall(function as *const ())
        };
    )*};
}

declare_calls! {
    RESOLVE = resolve_code_address(usize) -> usize;
    CALL = call_equations(usize, Words, usize) -> TermRef;
    REFILL = refill_cursor(usize) -> usize;
    MEND_SORTS = recompute_sorts(&RecursionPositions, &TermRef, *const TermRef) -> usize;
    NODE = make_node(usize, Words, usize) -> TermRef;
    HEADER = make_header(usize, Words, usize) -> u64;
    APPLY = apply_operator(usize, Words, usize) -> TermRef;
    APPLY_TO_TWO = apply_binary_operator(usize, TermRef, TermRef) -> TermRef;
    ON_WORDS = evaluate_word_operation(&Operation, TermRef, TermRef) -> TermRef;
    ON_FLOAT = evaluate_unary_float(&Operation, u64) -> u64;
    ON_FLOATS = evaluate_binary_float(&Operation, u64, u64) -> u64;
    NOW = get_current_time(usize) -> TermRef;
    DRAW = sample_distribution(&Distribution, Words, usize) -> TermRef;
    INSTANTIATE = instantiate_template(&Template, Words, usize) -> TermRef;
    GROUND = reduce_ground_term(&GroundTermCache) -> TermRef;
    FORCE = force_term(TermRef) -> TermRef;
    SETTLE_PART = reduce_redex_part(TermRef, TermRef) -> TermRef;
    WITH_TRUE_SORTS = compute_true_sorts(TermRef, TermRef) -> TermRef;
    CONSTRAIN = apply_memberships(TermRef) -> TermRef;
    SORT_OF = get_sort(TermRef) -> usize;
    EQUAL = are_equal(TermRef, TermRef) -> usize;
    NEGATED = strip_negation(TermRef) -> TermRef;
    PEEL = strip_iterations(usize, TermRef, TermRef) -> TermRef;
    SPARE_HEIGHT = count_excess_iterations(usize, TermRef, TermRef) -> TermRef;
    READ_PAIR = decompose_pair(usize, TermRef, usize, &mut [TermRef; 2]) -> usize;
    ORDER_PAIR = make_ordered_pair(usize, TermRef, TermRef) -> TermRef;
    ABSENT_BITS = compute_absent_bits(TermRef, usize) -> u64;
    NTH = get_element(TermRef, usize, &Cell<LeafCache>) -> TermRef;
    SEEK = find_first_by_key(TermRef, usize, TermRef, &Cell<LeafCache>) -> usize;
    SEEK_IN_WINDOW = find_candidate_range(TermRef, usize, &Cell<bool>, &mut usize) -> usize;
    OPEN_JOIN = open_join(&HashJoin, TermRef, Words, usize) -> u64;
    JOIN_CANDIDATE = find_join_candidate(&HashJoin, TermRef, u64, usize) -> usize;
    SKIP_COPIES = skip_copies(TermRef, usize) -> usize;
    SEEK_ELEMENT = find_element(TermRef, TermRef, &Cell<LeafCache>) -> usize;
    COUNT = count_elements(&TheoryData, TermRef) -> usize;
    SUBLIST = make_sublist(&TheoryData, TermRef, usize, usize, TermRef) -> TermRef;
    SKIP = match_sublist(&TheoryData, TermRef, usize, TermRef, usize) -> usize;
    WITH_IDENTITY = attach_identity(&TheoryData, TermRef, usize) -> TermRef;
    REMAINDER = make_remainder(&TheoryData, TermRef, Words, usize, TermRef) -> TermRef;
    LEAVES = is_remainder_equal(&TheoryData, TermRef, Words, usize, TermRef) -> usize;
    EDIT = update_multiset(&TheoryData, TermRef, Words, usize, usize) -> TermRef;
    EDIT_RESULT = update_result_multiset(&TheoryData, TermRef, Words, usize, usize) -> TermRef;
    UNITE = union_multisets(&TheoryData, Words, usize) -> TermRef;
    CONCATENATE = concatenate_lists(&TheoryData, Words, usize) -> TermRef;
    FLAT = make_flat(&TheoryData, Words, usize) -> TermRef;
    TUPLE = make_tuple(&TheoryData, Words, usize) -> TermRef;
    SUBTRACT = subtract_multiset(&TheoryData, TermRef, TermRef, usize) -> TermRef;
    PARTITION = advance_partition(&TheoryData, &MultisetPartition, usize, Words) -> usize;
    SPLIT = advance_split(&TheoryData, TermRef, &ListSplit, Words) -> usize;
    REACHABLE = get_reachable_term(&mut ReachableTerms) -> TermRef;
    FIND_BUCKET = find_bucket(&Index, Words, usize) -> Option<Record>;
    FIND_BUCKET_OF_TERM = find_bucket_of_term(&Index, TermRef) -> Option<Record>;
    CONFIRM_CANDIDATE = confirm_candidate(&mut EventLoop) -> usize;
    CONSUME_RECORD = consume_record(&Store, Record) -> usize;
    RETAIN_RECORD = retain_record(&Store, Record) -> usize;
    SEND = send_message(&Store, &Table, TermRef) -> usize;
    SCHEDULE = schedule_message(&mut EventLoop, TermRef, TermRef, u64) -> usize;
    OBSERVE = record_observation(&mut EventLoop, TermRef, TermRef, u64) -> usize;
    CANCEL = cancel_message(&mut EventLoop, TermRef) -> usize;
    CANCEL_REQUESTED = cancel_requested(&mut EventLoop, TermRef) -> usize;
    ADD_CONFIGURATION = add_configuration(&mut EventLoop, TermRef) -> usize;
    DRAW_EXPONENTIAL = sample_exponential(TermRef, TermRef) -> u64;
    DRAW_BINARY_FLOAT = sample_binary_float(&Distribution, TermRef, TermRef, TermRef) -> u64;
    ATTRIBUTES = build_attributes(&Store, Record) -> TermRef;
    ACCEPT = accept_match(usize) -> usize;
    RANDOM = compute_random(TermRef) -> TermRef;
    DRAW_BINARY = sample_binary_distribution(&Distribution, TermRef, TermRef) -> TermRef;
    CONCATENATE_TWO = concatenate_two_lists(&TheoryData, TermRef, TermRef) -> TermRef;
    PREPEND = prepend_element(&TheoryData, TermRef, TermRef) -> TermRef;
    APPEND = append_element(&TheoryData, TermRef, TermRef) -> TermRef;
    STAMP = make_timestamp(usize) -> TermRef;
    IS_NOT_ZERO = is_not_zero(TermRef) -> usize;
    OFFER = notify_match(&mut &mut dyn MatchConsumer, TermRef, TermRef) -> MatchAction;
    TAKE = notify_result(&mut &mut dyn MatchConsumer, TermRef) -> MatchAction;
    DRAW_FAILED = check_failed_sample() -> usize;
    REPORT = trace_statement(&TraceSite, Words, usize) -> usize;
}
