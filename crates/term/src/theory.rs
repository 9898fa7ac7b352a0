//! The statements of one flattened module, in the order in which Maude tries them.

use std::sync::Arc;

use tickwright_core::diagnostic::Span;

use super::signature::{Signature, SortId};
use super::syntax::Term;

#[derive(Clone, Debug)]
pub struct Theory {
    pub signature: Arc<Signature>,
    pub memberships: Vec<Membership>,
    pub equations: Vec<Equation>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub enum Condition {
    /// `t = u`; a bare Boolean term is `t = true`.
    Equal(Term, Term),
    /// `pattern := subject`.
    Match {
        pattern: Term,
        subject: Term,
    },
    Sort(Term, SortId),
    /// `subject => pattern`.
    Rewrite {
        subject: Term,
        pattern: Term,
    },
}

/// A left-hand side, or what a search looks for.
#[derive(Clone, Debug)]
pub struct Query {
    pub pattern: Term,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug)]
pub enum PrintItem {
    Text(String),
    Variable(Term),
}

#[derive(Clone, Debug)]
pub struct Attributes {
    pub span: Span,
    pub label: Option<String>,
    pub metadata: Option<String>,
    pub print: Vec<PrintItem>,
    /// The engine leaves such a statement out. In any other, each variable is bound before it is used.
    pub nonexec: bool,
}

#[derive(Clone, Debug)]
pub struct Membership {
    pub left: Query,
    pub sort: SortId,
    pub attributes: Attributes,
}

#[derive(Clone, Debug)]
pub struct Equation {
    pub left: Query,
    pub right: Term,
    pub otherwise: bool,
    pub attributes: Attributes,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub left: Query,
    pub right: Term,
    /// Set where a tick rule's `in time` has been taken off its right-hand side. Such a rule applies only to a whole
    /// state, and never with a duration of zero.
    pub duration: Option<Term>,
    /// How likely a simulation is to choose this rule, against 1 for a rule with no weight.
    pub weight: Option<Term>,
    pub attributes: Attributes,
}

/// An index into one of a theory's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Membership(usize),
    Equation(usize),
    Rule(usize),
}

impl Theory {
    pub fn get_attributes(&self, statement: Statement) -> &Attributes {
        match statement {
            Statement::Membership(index) => &self.memberships[index].attributes,
            Statement::Equation(index) => &self.equations[index].attributes,
            Statement::Rule(index) => &self.rules[index].attributes,
        }
    }
}
