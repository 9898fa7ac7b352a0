//! Maude and Real-Time Maude: a theory as a `System`, and the commands.
//!
//! ```
//! use std::cell::RefCell;
//! use std::rc::Rc;
//!
//! use tickwright_core::diagnostic::Span;
//! use tickwright_core::limits::Limits;
//! use tickwright_maude::commands::Session;
//!
//! let output = Rc::new(RefCell::new(Vec::new()));
//! let mut session = Session::new(&Limits::default(), output.clone());
//! session.run_text(&Span::from_string("example.maude", "reduce in NAT : 6 * 7 ."), &mut |_| panic!("a diagnostic"));
//! assert!(String::from_utf8_lossy(&output.borrow()).contains("result NzNat: 42"));
//! ```

pub mod commands;
mod dense;
mod meta;
pub mod theory;
