//! The types, variables and instances of a module, and which definition belongs to which variable.

use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::stack::ensure_stack;

use super::{Lowering, VariableEntry, is_two_state, resolve_module};
use crate::expression_languages::evaluate::{self, Context};
use crate::ir::{Domain, Role};
use crate::sal::read::{Module, TypeName};

const MAX_NESTING: usize = 100;

impl<'a> Lowering<'a> {
    fn resolve_domain(&mut self, module: &Module, kind: &TypeName, visible: usize) -> Result<Domain> {
        let (name, bounds) = match kind {
            TypeName::Named(name, bounds) => (name, bounds),
            TypeName::Enumeration(names) if names.is_empty() => {
                return Err(Error::input("an enumeration needs a value"));
            }
            TypeName::Enumeration(names) => {
                for (name, value) in names.iter().zip(0..).map(|(name, value)| (name.span.text(), f64::from(value))) {
                    self.values.entry(name.to_owned()).or_insert(Some(value)).take_if(|declared| *declared != value);
                }
                return Ok(Domain::from_names(names.iter().map(|name| name.span.text().to_owned()).collect()));
            }
        };
        let domain = match (
            name.text(),
            module.types[..visible].iter().position(|(declared, _)| declared.text() == name.text()),
        ) {
            (_, Some(at)) => ensure_stack(|| self.resolve_domain(module, &module.types[at].1, at))?,
            ("bool" | "boolean", _) => Domain::BOOLEAN,
            ("int" | "integer", _) => Domain::INTEGER,
            ("real", _) => Domain::REAL,
            (other, _) => {
                let declared = module.types.iter().map(|(name, _)| name.text()).chain(["bool", "int", "real"]);
                return Err(name.error(format!("there is no type `{other}`")).suggest(other, declared));
            }
        };
        let evaluate_bound = |bound| match evaluate::lower_array(self, bound)? {
            bound if bound.expect_scalar()?.is_closed() => Ok(bound.expect_scalar()?.evaluate(&[])),
            bound => bound.expect_constant(),
        };
        match bounds.iter().map(evaluate_bound).collect::<Result<Vec<f64>>>()?[..] {
            [] => Ok(domain),
            [low, high] if low <= high && [low, high].iter().all(|it| it.is_infinite() || domain.contains(*it)) => {
                Ok(Domain { low, high, ..domain })
            }
            _ => Err(name.error("expected two bounds of this type, the lower one first")),
        }
    }

    pub(super) fn declare_instance(&mut self, module: &'a Module, prefix: &str, depth: usize) -> Result<()> {
        self.instances.push((module, prefix.to_owned()));
        self.builder.charge_work(10)?;
        self.context.prefix = prefix.to_owned();
        for (name, value) in &module.constants {
            let name = format!("{prefix}{}", name.text());
            let value =
                self.parameters.get_override(&name).cloned().map_or_else(|| evaluate::lower_value(self, value), Ok)?;
            self.constants.insert(name, value);
        }
        for (name, role, kind) in &module.variables {
            let (qualified_name, domain) = (
                format!("{prefix}{}", name.text()),
                self.resolve_domain(module, kind, module.types.len()).map_err(|it| it.with_span(name))?,
            );
            let role = match role {
                Role::State if name.text().starts_with("__") => Role::Temporary,
                _ if depth > 0 => Role::State,
                _ => *role,
            };
            let var = self.builder.declare_variable(&qualified_name, domain.clone(), role, domain.nearest_to_zero());
            let entry = VariableEntry {
                name,
                var,
                domain,
                before: None,
                initially: None,
                value: None,
                progress: Default::default(),
            };
            if self.constants.contains_key(&qualified_name) || self.entries.insert(qualified_name, entry).is_some() {
                return Err(name.error("this name is declared twice"));
            }
        }
        for definition in &module.definitions {
            let entry = self.resolve_entry(prefix, &definition.name)?;
            if entry.value.is_some() || entry.initially.is_some() {
                return Err(definition.name.error("this variable is defined twice"));
            }
            entry.initially = definition.initially.as_ref().map(|value| (value, prefix.to_owned()));
            entry.value = definition
                .value
                .as_ref()
                .map(|(value, is_step)| (value, prefix.to_owned(), *is_step || is_two_state(value)));
        }
        let is_misdefined = |(name, role, _): &&(Span, Role, _)| {
            self.entries[&format!("{prefix}{}", name.text())].value.is_some() == (*role == Role::Input)
        };
        if let Some((name, role, _)) = module.variables.iter().find(is_misdefined) {
            return Err(name.error(if *role == Role::Input {
                "a monitored variable cannot be defined"
            } else {
                "this variable has no definition"
            }));
        }
        for instance in &module.instances {
            if depth == MAX_NESTING {
                return Err(instance
                    .module
                    .error(format!("module instantiation is cyclic or exceeds depth {MAX_NESTING}")));
            }
            let (inner, inner_prefix) =
                (resolve_module(self.modules, &instance.module)?, format!("{prefix}{}.", instance.name.text()));
            self.declare_instance(inner, &inner_prefix, depth + 1)?;
            for (name, value) in &instance.arguments {
                if self
                    .resolve_entry(&inner_prefix, name)?
                    .value
                    .replace((value, prefix.to_owned(), is_two_state(value)))
                    .is_some()
                {
                    return Err(name.error("this is not a monitored variable, or it is given twice"));
                }
            }
            if let Some((name, ..)) = inner
                .variables
                .iter()
                .find(|it| self.entries[&format!("{inner_prefix}{}", it.0.text())].value.is_none())
            {
                return Err(instance.name.error(format!("this instance needs a value for `{}`", name.text())));
            }
        }
        Ok(())
    }

    fn resolve_entry(&mut self, prefix: &str, name: &Span) -> Result<&mut VariableEntry<'a>> {
        match self.entries.get_index_of(&format!("{prefix}{}", name.text())) {
            Some(id) => Ok(&mut self.entries[id]),
            None => Err(self.make_unknown_error(name.text()).with_span(name)),
        }
    }
}
