//! Hashing and equality of messages and keys. The cost of a hash is bounded, however large the term.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use tickwright_term::literal::Literal;
use tickwright_term::syntax::Head;

use crate::collection::get_element;
use crate::heap::{CellKind, TermRef};
use crate::order::hash_prefixes;
use crate::runtime::Runtime;

/// Below this depth, `hash_prefixes` bounds the number of subterms.
const MAX_DEPTH: u32 = 4;
/// Of a longer collection or string, only the length and the two ends are read.
const MAX_HASHED_LEN: usize = 64;

/// A folded multiplication, so that each input bit affects the low bits.
#[inline(always)]
pub(crate) fn combine_hashes(first: u64, second: u64) -> u64 {
    let product = u128::from(first.rotate_left(23) ^ second) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Equal terms of one runtime have equal hashes. Pass the result through `combine_hashes` before taking its bits.
#[inline(always)]
pub(crate) fn hash_bounded(term: TermRef) -> u64 {
    hash_at_depth(term, 0)
}

#[inline(always)]
fn hash_at_depth(term: TermRef, depth: u32) -> u64 {
    hash_number(term).unwrap_or_else(|| hash_cell(term, depth))
}

#[inline(always)]
fn hash_number(term: TermRef) -> Option<u64> {
    if term.is_small() { Some(term.bits()) } else { term.as_float().map(f64::to_bits) }
}

#[inline(never)]
fn hash_cell(cell: TermRef, depth: u32) -> u64 {
    if cell.cell_kind() != CellKind::Free || depth == MAX_DEPTH {
        return hash_other_cell(cell, depth);
    }
    let mut hash = cell.tag().0.into();
    for field in cell.fields() {
        hash = combine_hashes(hash, hash_at_depth(*field, depth + 1));
    }
    hash
}

#[inline(never)]
fn hash_other_cell(cell: TermRef, depth: u32) -> u64 {
    let add_term = |hash, term| combine_hashes(hash, hash_at_depth(term, depth + 1));
    match cell.as_boxed() {
        _ if depth == MAX_DEPTH => hash_prefixes(&[cell]),
        // Quoted identifiers are interned.
        Some(Head::Literal(Literal::Qid(_))) => cell.bits(),
        _ if let Some(text) = cell.as_string().map(|text| text.bytes).filter(|text| text.len() > MAX_HASHED_LEN) => {
            FxBuildHasher.hash_one((text.len(), &text[..MAX_HASHED_LEN], &text[text.len() - MAX_HASHED_LEN..]))
        }
        _ if cell.is_collection() && cell.len() > MAX_HASHED_LEN => {
            [cell.first(), get_element(cell, cell.len() - 1)].into_iter().fold(cell.len() as u64, add_term)
        }
        _ => hash_prefixes(&[cell]),
    }
}

/// The deepest levels of two messages are compared by `Runtime::are_equal`.
const MAX_COMPARED_DEPTH: u32 = 3;

/// As `Runtime::are_equal`. Messages mostly differ in their operator or in a number among their arguments.
#[inline(always)]
pub(crate) fn are_messages_equal(runtime: &Runtime, a: TermRef, b: TermRef) -> bool {
    are_equal_at_depth(runtime, a, b, 0)
}

#[inline(always)]
fn are_equal_at_depth(runtime: &Runtime, a: TermRef, b: TermRef, depth: u32) -> bool {
    if a == b || a.is_small() || !b.has_tag(a.header().tag) {
        return a == b;
    }
    match a.as_float() {
        Some(value) => b.as_float() == Some(value),
        None => are_cells_equal(runtime, a, b, depth),
    }
}

/// `a` and `b` have the same tag.
fn are_cells_equal(runtime: &Runtime, a: TermRef, b: TermRef, depth: u32) -> bool {
    if a.cell_kind() != CellKind::Free || b.cell_kind() != CellKind::Free || depth == MAX_COMPARED_DEPTH {
        return runtime.are_equal(a, b);
    }
    a.fields().iter().zip(b.fields()).all(|(x, y)| are_equal_at_depth(runtime, *x, *y, depth + 1))
}
