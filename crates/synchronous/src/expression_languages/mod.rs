//! The textual languages: MATLAB, Stateflow's C, and SAL's expressions. They share one parser and one evaluator.

pub(crate) mod arithmetic;
pub(crate) mod builtins;
pub(crate) mod evaluate;
pub(crate) mod lexer;
pub(crate) mod matfile;
pub(crate) mod statements;
pub(crate) mod syntax;
pub(crate) mod value;
pub(crate) mod workspace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Matlab,
    /// Stateflow's C action language, which the Fcn and If blocks resemble.
    C,
    /// SAL, and the conditions of scenarios.
    Sal,
    /// The data model of state machines. It shares the lexer and the token stream, but its values are dynamically typed.
    EcmaScript,
}
