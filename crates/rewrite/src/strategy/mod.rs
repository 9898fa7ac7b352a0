//! Controlled rewriting: the strategy language, and the single matches and rule applications of the meta-level.
//!
//! A [`StrategyProgram`] is a graph of nodes whose matching runs in generated clauses. A [`StrategySearch`] executes it
//! on configurations, each a term and a stack of pending nodes, which a `Store` hash-conses.

mod compiler;
mod controller;
mod execution;
mod matcher;
mod matches;
mod search;
mod store;

pub use self::compiler::{StrategyId, StrategyProgram};
pub use self::controller::ControlStrategy;
pub(crate) use self::controller::{Control, Controller};
pub use self::matches::{MatchSearch, MatchSolution, PatternSet};
pub use self::search::{SearchOrder, StrategySearch};
pub(crate) use self::store::RootedTerms;
