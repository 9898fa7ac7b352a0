//! Splits a rule at its rewrite conditions into stages, between which a resumable iterator can suspend it.

use std::cell::{Cell, OnceCell};

use super::MatchMode;
use super::clause::Clause;
use crate::program::Program;
use crate::runtime::Runtime;

pub(crate) struct Stage {
    pub(super) clause: Clause,
    /// 0 until it is compiled.
    pub(super) address: Cell<usize>,
    pub may_have_several_solutions: bool,
}

/// Twice the index of a rule, or of one of `Program::collapses` after the rules, plus 1 under a lazy operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StagedRuleId(u32);

impl StagedRuleId {
    pub(crate) fn from_rule(rule: usize, is_lazy: bool) -> StagedRuleId {
        StagedRuleId(2 * rule as u32 + u32::from(is_lazy))
    }

    pub(crate) fn from_collapse(program: &Program, collapse: usize, is_lazy: bool) -> StagedRuleId {
        StagedRuleId::from_rule(program.rules.len() + collapse, is_lazy)
    }
}

pub(super) struct StageTable(Box<[OnceCell<Box<[Stage]>>]>);

impl StageTable {
    pub(super) fn new(program: &Program) -> StageTable {
        StageTable((0..2 * (program.rules.len() + program.collapses.len())).map(|_| OnceCell::new()).collect())
    }

    pub(super) fn get_stage(&self, rule: StagedRuleId, index: u32) -> &Stage {
        &self.0[rule.0 as usize].get().expect("`get_rule_stages` precedes any use of a stage")[index as usize]
    }

    pub(super) fn clear_addresses(&self) {
        self.0.iter().filter_map(OnceCell::get).flatten().for_each(|stage| stage.address.set(0));
    }
}

impl Runtime {
    /// The stages of a rule, as `Clause::split_into_stages` describes them.
    pub(crate) fn get_rule_stages(&self, id: StagedRuleId) -> &[Stage] {
        let split = || {
            let (program, index) = (&self.program, id.0 as usize / 2);
            let rule = program.rules.get(index).map(|facts| (index, facts.top));
            let rule = rule.unwrap_or_else(|| program.collapses[index - program.rules.len()]);
            let match_mode = if id.0 % 2 == 1 { MatchMode::Lazy } else { MatchMode::Ordered };
            let make_stage = |clause: Clause| Stage {
                may_have_several_solutions: clause.may_have_several_solutions(program),
                address: Cell::new(0),
                clause,
            };
            Clause::from_rule(self, rule, match_mode).split_into_stages().into_iter().map(make_stage).collect()
        };
        self.code.stages.0[id.0 as usize].get_or_init(|| self.stack.run_on_parent_stack(split))
    }
}
