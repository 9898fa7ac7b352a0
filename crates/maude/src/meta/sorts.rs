//! The descent functions on sorts and kinds.

use itertools::Itertools;
use tickwright_maude_syntax::reflection::ListSyntax;
use tickwright_term::meta::Descent;
use tickwright_term::signature::SortId;
use tickwright_term::syntax::Term;

use super::descent::ObjectModule;
use super::{Failure, Outcome, RequireWellFormed};

/// The `items` that `is_below` puts below no other, each once.
fn find_maximal<T: PartialEq + Clone>(items: &[T], is_below: impl Fn(&T, &T) -> bool) -> Vec<T> {
    items.iter().filter(|item| !items.iter().any(|other| other != *item && is_below(item, other))).cloned().collect()
}

impl ObjectModule {
    pub(super) fn down_type(&self, meta: &Term) -> Outcome<SortId> {
        self.reflection.down_type(meta).require_well_formed()
    }

    pub(super) fn evaluate_sort_function(&self, descent: Descent, arguments: &[Term]) -> Outcome<Term> {
        if let (Descent::MaximalAritySet, [name, arity, result]) = (descent, arguments) {
            return self.find_maximal_arities(name, arity, self.down_type(result)?);
        }
        let (meta, signature) = (&self.meta, self.module.signature());
        let get_kind = |sort: SortId| signature.kind(signature.sort(sort).kind);
        let list_below =
            |sort: SortId| get_kind(sort).sorts.iter().copied().filter(move |it| signature.is_subsort(*it, sort));
        let is_subsort = |lower: &SortId, upper: &SortId| signature.is_subsort(*lower, *upper);
        let sorts = match (descent, &arguments.iter().map(|it| self.down_type(it)).collect::<Outcome<Vec<_>>>()?[..]) {
            (Descent::SortLeq, [lower, upper]) => return Ok(meta.build_boolean(is_subsort(lower, upper))),
            (Descent::SameKind, [first, second]) => {
                return Ok(meta.build_boolean(signature.sort(*first).kind == signature.sort(*second).kind));
            }
            (Descent::CompleteName, &[sort]) => vec![sort],
            (Descent::GetKind, &[sort]) => vec![get_kind(sort).sorts[0]],
            (Descent::GetKinds, []) => signature.kinds.iter().map(|kind| kind.sorts[0]).collect(),
            (Descent::LesserSorts, &[sort]) => list_below(sort).filter(|it| *it != sort).collect(),
            (Descent::GlbSorts, [first, second]) => {
                find_maximal(&list_below(*first).filter(|it| is_subsort(it, second)).collect_vec(), is_subsort)
            }
            (Descent::MaximalSorts, &[kind]) if signature.sort(kind).rank == 0 => {
                find_maximal(&get_kind(kind).sorts[1..], is_subsort)
            }
            (Descent::MinimalSorts, &[kind]) if signature.sort(kind).rank == 0 => {
                find_maximal(&get_kind(kind).sorts[1..], |upper, lower| is_subsort(lower, upper))
            }
            _ => return Err(Failure::IllFormed),
        };
        Ok(meta.build_list(ListSyntax::QID_SET, sorts.into_iter().map(|sort| self.reflection.up_type(sort))))
    }

    /// The maximal lists of argument sorts with which the operator `name` on the kinds of `arity` has the sort `result`.
    fn find_maximal_arities(&self, name: &Term, arity: &Term, result: SortId) -> Outcome<Term> {
        let (meta, signature) = (&self.meta, self.module.signature());
        let kinds =
            meta.split_list(ListSyntax::QIDS, arity).iter().map(|it| Ok(signature.sort(self.down_type(it)?).kind));
        let kinds = kinds.collect::<Outcome<Vec<_>>>()?;
        let mut symbols = self
            .module
            .find_symbols(meta.read_qid(name).require_well_formed()?)
            .into_iter()
            .map(|id| signature.symbol(id));
        let symbol = symbols
            .find(|it| it.arguments[..] == kinds && it.result == signature.sort(result).kind)
            .require_well_formed()?;
        let declarations = symbol.declarations.iter().filter(|it| signature.is_subsort(it.result, result));
        let mut arities = declarations.map(|it| it.arguments.to_vec()).collect_vec();
        if symbol.axioms.commutative {
            arities.extend(arities.clone().into_iter().map(|arity| vec![arity[1], arity[0]]));
        }
        let maximal =
            find_maximal(&arities, |lower, upper| lower.iter().zip(upper).all(|(a, b)| signature.is_subsort(*a, *b)));
        let up_arity = |arity: Vec<SortId>| {
            meta.build_list(ListSyntax::QIDS, arity.into_iter().map(|it| self.reflection.up_type(it)))
        };
        Ok(meta.build_list(ListSyntax::QID_SET, maximal.into_iter().unique().map(up_arity)))
    }
}
