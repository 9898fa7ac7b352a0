//! The Maude language: tokens, mixfix parser, modules, printer and prelude.
//!
//! A [`Reader`] splits a file into units and commands. A [`Database`] takes the units and returns flattened
//! [`Module`]s, which parse and print terms. In between, `ast` parses a unit's declarations, `module_expression`
//! evaluates its imports into an import graph, `symbol_table` flattens their signature, and `statement` parses its
//! statements.
//!
//! ```
//! use tickwright_core::diagnostic::Span;
//! use tickwright_maude_syntax::{Database, Tokens};
//!
//! let module = Database::new().get_module(&Span::from_string("name", "NAT"))?;
//! let term = module.parse_term(&Tokens::new(&Span::from_string("term", "_quo_(7, 2)"))?, None)?;
//! assert_eq!(module.print_term(&term), "7 quo 2");
//! # Ok::<(), tickwright_core::diagnostic::Error>(())
//! ```

mod ast;
mod database;
mod declaration;
mod import_graph;
mod lexeme;
mod mapping;
mod module;
mod module_expression;
mod name;
mod object;
mod parser;
mod prelude;
mod printer;
mod reader;
pub mod reflection;
mod statement;
mod strategy;
mod symbol_table;
mod token;
mod token_stream;
mod view;

pub use self::database::{Database, SharedDatabase};
pub use self::module::{Goal, Module};
pub use self::printer::PrintOptions;
pub use self::reader::{Item, ModuleSource, Reader};
pub use self::token::{Tokens, read_file};
