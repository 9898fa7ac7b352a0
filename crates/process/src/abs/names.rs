//! What the modules of a program declare, and how one module finds a name.

use indexmap::IndexMap;
use itertools::Itertools;
use tickwright_core::diagnostic::{Result, Span};

use super::syntax::Module;

/// The module that holds the standard library.
pub(crate) const LIBRARY: usize = 0;

/// A name without its module.
pub(crate) fn strip_qualifier(name: &Span) -> &str {
    name.text().rsplit('.').next().unwrap_or_default()
}

#[derive(Clone, Copy)]
pub(crate) struct Declaration {
    pub module: usize,
    pub index: usize,
    pub parameters: usize,
    /// How many functions it takes in a first pair of brackets.
    pub functions: usize,
}

/// The declarations of one kind, by unqualified name.
#[derive(Default)]
pub(crate) struct SymbolTable(pub IndexMap<String, Vec<Declaration>>);

impl SymbolTable {
    pub(crate) fn add_declaration(&mut self, name: &Span, declared: Declaration) -> Result<()> {
        let others = self.0.entry(strip_qualifier(name).to_owned()).or_default();
        if others.iter().any(|other| other.module == declared.module && other.functions == declared.functions) {
            return Err(name.error(format!("`{}` is declared twice", name.text())));
        }
        others.push(declared);
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Names {
    /// Each with the modules that it imports from.
    modules: Vec<(String, Vec<String>)>,
    pub constructors: SymbolTable,
    pub functions: SymbolTable,
    pub classes: SymbolTable,
}

impl Names {
    pub(crate) fn new(modules: &[Module]) -> Names {
        let modules = modules.iter().map(|module| (module.name.clone(), module.imports.clone())).collect();
        Names { modules, ..Names::default() }
    }

    pub(crate) fn last_module(&self) -> usize {
        self.modules.len() - 1
    }

    /// The nearest declaration that fits: in `module` itself, in what it imports, in the library, or anywhere.
    pub(crate) fn find_declaration(
        &self,
        table: &SymbolTable,
        module: usize,
        name: &Span,
        is_match: impl Fn(&Declaration) -> bool,
    ) -> Option<Declaration> {
        let qualifier = name.text().rsplit_once('.').map(|(qualifier, _)| qualifier);
        let distance = |declared: &&Declaration| match &self.modules[declared.module].0 {
            declaring_module if Some(declaring_module.as_str()) == qualifier => 0,
            _ if declared.module == module => 1,
            declaring_module if declared.module != LIBRARY && self.modules[module].1.contains(declaring_module) => 2,
            _ => 3 + declared.module,
        };
        table.0.get(strip_qualifier(name))?.iter().filter(|declared| is_match(declared)).min_by_key(distance).copied()
    }

    /// Like `find_declaration`, matching on `arity`: the counts of function arguments and of value arguments.
    pub(crate) fn resolve_name(
        &self,
        table: &SymbolTable,
        module: usize,
        name: &Span,
        arity: [usize; 2],
        kind: &str,
    ) -> Result<Declaration> {
        self.find_declaration(table, module, name, |declared| [declared.functions, declared.parameters] == arity)
            .ok_or_else(|| {
                let Some(other) = self.find_declaration(table, module, name, |_| true) else {
                    let error = name.error(format!("there is no {kind} named `{}`", name.text()));
                    return error.suggest(strip_qualifier(name), table.0.keys());
                };
                let expected = [(other.functions, "function"), (other.parameters, "argument")];
                let expected = expected.iter().skip(usize::from(other.functions == 0));
                let expected =
                    expected.map(|&(count, kind)| format!("{count} {kind}{}", if count == 1 { "" } else { "s" }));
                name.error(format!("`{}` takes {}", name.text(), expected.format(" and ")))
            })
    }
}
