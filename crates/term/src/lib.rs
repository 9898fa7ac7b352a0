//! Sorts, operators, terms and numbers: what the Maude front end hands to the rewrite engine.
//!
//! ```
//! use tickwright_term::literal::Literal;
//! use tickwright_term::operation::{Operation, OperationResult};
//!
//! let product = Operation::Multiply.apply_to_literals(&[Literal::Integer(6.into()), Literal::Integer(7.into())]);
//! assert!(matches!(product, Some(OperationResult::Literal(Literal::Integer(value))) if value == 42.into()));
//! ```

pub mod hook;
pub mod literal;
pub mod meta;
pub mod operation;
pub mod signature;
pub mod strategy;
pub mod syntax;
pub mod theory;
