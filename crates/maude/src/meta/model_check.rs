//! `modelCheck` of STRATEGY-MODEL-CHECKER.
//!
//! The executions of a strategy are its infinite paths, and the finite ones that end in a solution, which stutter there.
//! So a rule that changes nothing is repeated after the strategy, and a path that still ends is exempt from the formula.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tickwright_analysis::ltl::Formula;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::limits::Limits;
use tickwright_maude_syntax::Module;
use tickwright_rewrite::ControlStrategy;
use tickwright_term::literal::Literal;
use tickwright_term::strategy::{InfixCombinator, RuleApplication, Strategy, StrategyDefinition, UnaryCombinator};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{Attributes, Query, Rule};

use super::MetaHost;
use crate::commands::model_check::{SOLUTION_LABEL, check_system};
use crate::theory::host::build_program;
use crate::theory::system::TheorySystem;
use crate::theory::terms::{build_bool, create_fresh_variable, get_kind};

impl MetaHost {
    /// `arguments` are a state, a formula, the name of a strategy, the opaque strategies and whether `matchrew` is biased.
    pub(super) fn check_under_strategy(&self, arguments: &[Term], limits: &Limits) -> Result<Option<Term>> {
        let (module, signature) = (&self.module, self.module.signature());
        let [state, formula, name, opaque, is_biased] = arguments else { return Ok(None) };
        let Head::Literal(Literal::Qid(name)) = name.head() else { return Ok(None) };
        if opaque.symbol().is_none_or(|symbol| &*signature.symbol(symbol).name != "nil") {
            return Err(Error::input("opaque strategies in `modelCheck` are not supported"));
        }
        let definitions: Arc<[StrategyDefinition]> = module.collect_strategy_definitions()?.into();
        if !definitions.iter().any(|it| it.name == *name && it.patterns.is_empty()) {
            return Err(Error::input(format!(
                "`modelCheck` finds no definition of a strategy `{name}` without arguments"
            )));
        }
        let call = Strategy::Call(name.clone(), Vec::new());
        if Some(is_biased) != build_bool(signature, true).as_ref() && has_parallel_subterms(&call, &definitions) {
            let error = Error::input("`modelCheck` does not interleave the subterms of a `matchrew`");
            return Err(error.help("pass `true` as its fifth argument, which rewrites them in order"));
        }
        let application =
            RuleApplication { label: Some(SOLUTION_LABEL.into()), is_top: true, ..RuleApplication::default() };
        let stutter = Strategy::Unary(UnaryCombinator::Star, Box::new(Strategy::Apply(application)));
        let strategy = Strategy::Infix(InfixCombinator::Sequence, vec![call, stutter]);

        let mut theory = (**module.theory()).clone();
        theory.rules.push(build_solution_rule(module, state));
        let mut system =
            TheorySystem::with_rule_labels(module, build_program(module, theory.into(), self.checker), limits);
        system.space.set_strategy(ControlStrategy { strategy, definitions })?;
        let ends = Box::new(Formula::Until(Formula::True.into(), Formula::End.into()));
        check_system(system, state, formula, |formula| Formula::Or(ends, formula.into()), limits).map(Some)
    }
}

/// It is `nonexec`, so that `all` does not apply it.
fn build_solution_rule(module: &Module, state: &Term) -> Rule {
    let variable = create_fresh_variable(module.signature(), "state", get_kind(module.signature(), state));
    let (span, label) = (Span::from_string("", SOLUTION_LABEL), Some(SOLUTION_LABEL.into()));
    Rule {
        left: Query { pattern: variable.clone(), conditions: Vec::new() },
        right: variable,
        duration: None,
        weight: None,
        attributes: Attributes { span, label, metadata: None, print: Vec::new(), nonexec: true },
    }
}

/// Returns true if `start` can reach a `matchrew` with several subterms, outside the strategies of rewrite conditions.
fn has_parallel_subterms(start: &Strategy, definitions: &[StrategyDefinition]) -> bool {
    let (mut pending, mut called) = (vec![start], FxHashSet::default());
    while let Some(strategy) = pending.pop() {
        match strategy {
            Strategy::MatchRewrite(_, _, subterms) if subterms.len() > 1 => return true,
            Strategy::Call(name, _) if called.insert(name) => {
                pending.extend(definitions.iter().filter(|it| it.name == *name).map(|it| &it.body));
            }
            Strategy::Apply(_) => {}
            _ => pending.extend(strategy.collect_operands()),
        }
    }
    false
}
