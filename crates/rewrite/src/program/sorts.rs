//! Sorts by table look-up, and what the signature proves about them.

use tickwright_term::signature::{KindId, Signature, SortId, Symbol, SymbolId};

/// The least sort of one operator's terms.
///
/// Declarations are numbered from the least result up, and the last bit stands for the error sort. The lowest bit
/// common to the arguments' masks is then the answer.
pub(crate) struct SortTable {
    /// For each argument, by sort, the declarations that admit it.
    pub masks: Vec<Box<[u64]>>,
    pub results: Vec<SortId>,
}

impl SortTable {
    /// `None` if the operator has too many declarations for a word.
    pub(crate) fn new(signature: &Signature, symbol: &Symbol) -> Option<SortTable> {
        let mut declarations: Vec<(Vec<SortId>, SortId)> = Vec::new();
        for declaration in &symbol.declarations {
            declarations.push((declaration.arguments.to_vec(), declaration.result));
            if symbol.axioms.commutative {
                declarations.push((declaration.arguments.iter().rev().copied().collect(), declaration.result));
            }
        }
        declarations.sort_by_key(|(arguments, result)| (!signature.sort(*result).rank, arguments.clone()));
        declarations.dedup();
        let error_bit = 1u64.checked_shl(declarations.len() as u32)?;
        let masks = symbol.arguments.iter().enumerate().map(|(position, kind)| {
            let mut masks = vec![error_bit; signature.sorts.len()].into_boxed_slice();
            for sort in &signature.kind(*kind).sorts {
                for (bit, (arguments, _)) in declarations.iter().enumerate() {
                    masks[sort.0 as usize] |= u64::from(signature.is_subsort(*sort, arguments[position])) << bit;
                }
            }
            masks
        });
        let results = declarations.iter().map(|(_, result)| *result).chain([signature.error_sort(symbol.result)]);
        Some(SortTable { masks: masks.collect(), results: results.collect() })
    }

    #[inline(always)]
    pub(crate) fn get_result_sort(&self, mask: u64) -> SortId {
        self.results[mask.trailing_zeros() as usize]
    }

    #[inline(always)]
    pub(crate) fn compute_least_sort(&self, arguments: impl Iterator<Item = SortId>) -> SortId {
        self.get_result_sort(arguments.zip(&self.masks).fold(!0, |mask, (sort, masks)| mask & masks[sort.0 as usize]))
    }
}

/// For each kind, whether every term built from well-sorted variables has a proper sort.
pub(crate) fn find_error_free_kinds(signature: &Signature) -> Vec<bool> {
    let mut error_free = vec![true; signature.kinds.len()];
    let covers_all = |sort: &SortId| {
        let sort = signature.sort(*sort);
        sort.below.count_ones(..) + 1 >= signature.kind(sort.kind).sorts.len()
    };
    let covering: Vec<bool> = (0..signature.sorts.len() as u32).map(|sort| covers_all(&SortId(sort))).collect();
    loop {
        let is_total = |symbol: &Symbol| {
            let proper = symbol.declarations.iter().filter(|declaration| signature.sort(declaration.result).rank > 0);
            proper.into_iter().any(|declaration| {
                declaration.arguments.iter().all(|id| {
                    let sort = signature.sort(*id);
                    sort.rank == 0 || covering[id.0 as usize] && error_free[sort.kind.0 as usize]
                })
            })
        };
        let partial =
            signature.symbols.iter().filter(|symbol| error_free[symbol.result.0 as usize] && !is_total(symbol));
        let partial: Vec<KindId> = partial.map(|symbol| symbol.result).collect();
        if partial.is_empty() {
            return error_free;
        }
        partial.iter().for_each(|kind| error_free[kind.0 as usize] = false);
    }
}

/// Whether every non-empty part of a collection of this sort has the sort too.
pub(crate) fn is_hereditary(signature: &Signature, symbol: SymbolId, sort: SortId) -> bool {
    let declarations = signature.symbol(symbol).declarations.iter();
    declarations
        .filter(|declaration| signature.is_subsort(declaration.result, sort))
        .all(|declaration| declaration.arguments.iter().all(|argument| signature.is_subsort(*argument, sort)))
        && is_closed_under(signature, symbol, sort)
}

/// Whether the union of any two terms of `sort` has `sort`.
pub(crate) fn is_closed_under(signature: &Signature, symbol: SymbolId, sort: SortId) -> bool {
    signature.is_subsort(signature.compute_least_sort(symbol, &[sort, sort]), sort)
}
