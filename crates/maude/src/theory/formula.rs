//! Terms of the prelude's LTL module as formulas, and `satSolve`.

use indexmap::IndexSet;
use tickwright_analysis::ltl::Formula;
use tickwright_analysis::ltl::satisfiability::{Cube, FormulaModel, find_model};
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::limits::Limits;
use tickwright_core::stack::ensure_stack;
use tickwright_core::system::PredicateId;
use tickwright_maude_syntax::Module;
use tickwright_term::syntax::Term;

use super::terms::{apply_by_name, build_bool, find_constant, get_kind};

/// Reads the reduced `term`. `atom` is called on each maximal subterm that is not a connective.
pub(crate) fn translate_formula(
    module: &Module,
    term: &Term,
    atom: &mut impl FnMut(&Term) -> Result<PredicateId>,
) -> Result<Formula> {
    let symbol = term.symbol().map(|symbol| module.signature().symbol(symbol));
    let connective = symbol.filter(|symbol| symbol.arguments.iter().all(|kind| *kind == symbol.result));
    let mut translate_operand =
        |index: usize| ensure_stack(|| translate_formula(module, &term.arguments()[index], atom).map(Box::new));
    Ok(match connective.map_or("", |symbol| &symbol.name) {
        "True" => Formula::True,
        "False" => Formula::False,
        "~_" => Formula::Not(translate_operand(0)?),
        "O_" => Formula::Next(translate_operand(0)?),
        "_/\\_" => Formula::And(translate_operand(0)?, translate_operand(1)?),
        "_\\/_" => Formula::Or(translate_operand(0)?, translate_operand(1)?),
        "_U_" => Formula::Until(translate_operand(0)?, translate_operand(1)?),
        "_R_" => Formula::Release(translate_operand(0)?, translate_operand(1)?),
        _ => Formula::Atom(atom(term)?),
    })
}

/// Returns `false` or `model(prefix, cycle)`, or `None` if `formula` has only a kind.
pub(crate) fn solve_formula(module: &Module, formula: &Term, limits: &Limits) -> Result<Option<Term>> {
    let (signature, mut atoms) = (module.signature(), IndexSet::new());
    if signature.sort(formula.sort()).rank == 0 {
        return Ok(None);
    }
    let translated =
        translate_formula(module, formula, &mut |atom| Ok(PredicateId(atoms.insert_full(atom.clone()).0 as u32)))?;
    let kind = get_kind(signature, formula);
    let join = |terms: Vec<Term>, operator: &str, identity: &str| {
        let mut terms = terms.into_iter().rev();
        let last = terms.next().or_else(|| find_constant(module, identity, kind))?;
        terms.try_fold(last, |rest, term| apply_by_name(module, operator, &[&term, &rest]))
    };
    let build_literal = |&(predicate, truth): &(PredicateId, bool)| {
        let atom = &atoms[predicate.0 as usize];
        if truth { Some(atom.clone()) } else { apply_by_name(module, "~_", &[atom]) }
    };
    let build_cube = |cube: &Cube| join(cube.iter().map(build_literal).collect::<Option<_>>()?, "_/\\_", "True");
    let build_list = |cubes: &[Cube]| join(cubes.iter().map(build_cube).collect::<Option<_>>()?, "_;_", "nil");
    let build_model = |model: FormulaModel| {
        apply_by_name(module, "model", &[&build_list(&model.prefix)?, &build_list(&model.cycle)?])
    };
    let result = find_model(&translated, limits)?.map_or_else(|| build_bool(signature, false), build_model);
    result.map(Some).ok_or_else(|| Error::input("`satSolve` needs the operators of SAT-SOLVER under their own names"))
}
