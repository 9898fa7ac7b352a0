//! Signature morphisms, and the translation of terms from one module into another through them.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::stack::ensure_stack;
use tickwright_term::hook::Hook;
use tickwright_term::signature::{KindId, SortId, SymbolId};
use tickwright_term::strategy::Strategy;
use tickwright_term::syntax::{Head, Term};

use super::declaration::{Declarations, MixfixSyntax, Operator, Subsort, SyntaxAttributes, Type};
use super::name::{self, Name, Replacement};
use super::symbol_table::SymbolTable;

/// Identifies an operator by its name and by one sort from the kind of each argument and of the result.
#[derive(Clone, Debug)]
pub(crate) struct OperatorKey {
    pub name: Name,
    pub sorts: Vec<Name>,
}

impl OperatorKey {
    /// Stands at the polymorphic positions. No sort has this name.
    pub(crate) const ANY: &str = "(any)";

    pub(crate) fn from_operator(operator: &Operator) -> OperatorKey {
        let sort =
            |declared_type: &Type| declared_type.sorts().first().cloned().unwrap_or_else(|| OperatorKey::ANY.into());
        OperatorKey { name: operator.name().clone(), sorts: operator.types.iter().map(sort).collect() }
    }
}

/// The right side of `op f(X, Y) to term t`, or of `strat s(X, Y) to expr e`.
#[derive(Clone)]
pub(crate) struct Template<T = Term> {
    pub variables: Vec<Name>,
    pub term: T,
    pub symbol_table: Arc<SymbolTable>,
    /// The mappings applied since that symbol table.
    pub chain: Vec<Arc<Mapping>>,
}

#[derive(Clone)]
pub(crate) enum Target {
    /// The layout is kept if none is given.
    Name(Name, Option<SyntaxAttributes>),
    Term(Template),
    Strategy(Template<Arc<Strategy>>),
}

#[derive(Clone)]
pub(crate) struct OperatorMap {
    /// The sorts in the kind of each argument and of the result.
    pub kinds: Vec<Vec<Name>>,
    pub target: Target,
}

#[derive(Clone, Default)]
pub(crate) struct Mapping {
    pub sorts: FxHashMap<Name, Name>,
    /// For the sorts and constants that have parameters in their names.
    pub replacements: Vec<Replacement>,
    pub operators: FxHashMap<Name, Vec<OperatorMap>>,
    pub labels: FxHashMap<Name, Name>,
}

impl Mapping {
    pub(crate) fn add_operator(&mut self, name: Name, kinds: Vec<Vec<Name>>, target: Target) {
        self.operators.entry(name).or_default().push(OperatorMap { kinds, target });
    }

    pub(crate) fn map_sort(&self, sort: &Name) -> Name {
        match self.sorts.get(sort) {
            Some(renamed) => renamed.clone(),
            None if !self.replacements.is_empty() && sort.ends_with('}') => {
                name::instantiate_name(sort, &self.replacements).into()
            }
            None => sort.clone(),
        }
    }

    pub(crate) fn map_label(&self, label: &str) -> Name {
        self.labels.get(label).cloned().unwrap_or_else(|| label.into())
    }

    /// The name of a constant such as `nil{X}`, once its parameters are replaced.
    pub(crate) fn map_constant(&self, constant: &Name) -> Name {
        if self.replacements.is_empty() || !constant.ends_with("`}") || constant.contains(name::PLACEHOLDER) {
            return constant.clone();
        }
        name::make_operator_name([name::instantiate_name(&name::unescape_name(constant), &self.replacements).as_str()])
    }

    pub(crate) fn map_operator(&self, operator_key: &OperatorKey) -> Target {
        let holds = |(kind, sort): (&Vec<Name>, &Name)| kind.iter().any(|it| it == sort || &**it == OperatorKey::ANY);
        let fits = |map: &&OperatorMap| {
            map.kinds.len() == operator_key.sorts.len() && map.kinds.iter().zip(&operator_key.sorts).all(holds)
        };
        let map = self.operators.get(&operator_key.name).and_then(|maps| maps.iter().find(fits));
        map.map_or_else(|| Target::Name(self.map_constant(&operator_key.name), None), |map| map.target.clone())
    }

    /// Composes: maps the target `earlier` of a previous mapping. `sorts` are those of its operator, between the two
    /// mappings.
    pub(crate) fn map_target(self: &Arc<Mapping>, earlier: &Target, sorts: Vec<Name>) -> Target {
        match earlier.clone() {
            Target::Name(name, _) => self.map_operator(&OperatorKey { name, sorts }),
            Target::Term(mut template) => {
                template.chain.push(self.clone());
                Target::Term(template)
            }
            Target::Strategy(mut template) => {
                template.chain.push(self.clone());
                Target::Strategy(template)
            }
        }
    }

    /// Returns false only if this renaming names nothing that `declarations` declare.
    pub(crate) fn may_rename(&self, declarations: &Declarations) -> bool {
        declarations.sorts.iter().any(|sort| self.sorts.contains_key(sort))
            || declarations.labels.iter().any(|label| self.labels.contains_key(label))
            || declarations.operators.iter().any(|operator| self.operators.contains_key(operator.name()))
            || !declarations.strategies.is_empty()
    }

    pub(crate) fn map_declarations(&self, original: &Declarations) -> Declarations {
        let subsort = |Subsort { lower, upper, span }: &Subsort| Subsort {
            lower: self.map_sort(lower),
            upper: self.map_sort(upper),
            span: span.clone(),
        };
        let operator = |operator: &Operator| {
            let target = match self.operators.contains_key(operator.name()) {
                true => self.map_operator(&OperatorKey::from_operator(operator)),
                false => Target::Name(self.map_constant(operator.name()), None),
            };
            let syntax = match target {
                Target::Name(name, None) if name == *operator.name() => operator.syntax.clone(),
                Target::Name(name, layout) => {
                    MixfixSyntax::new(name, operator.arity(), layout.unwrap_or_else(|| operator.syntax.layout.clone()))
                }
                Target::Term(_) | Target::Strategy(_) => operator.syntax.clone(),
            };
            let types = operator
                .types
                .iter()
                .map(|declared_type| declared_type.map_sorts(|sort| self.map_sort(sort)))
                .collect();
            Operator { syntax, types, properties: operator.properties.clone(), span: operator.span.clone() }
        };
        Declarations {
            sorts: original.sorts.iter().map(|sort| self.map_sort(sort)).collect(),
            subsorts: original.subsorts.iter().map(subsort).collect(),
            operators: original.operators.iter().map(operator).collect(),
            labels: original.labels.iter().map(|label| self.map_label(label)).collect(),
            strategies: original.strategies.iter().map(|strategy| strategy.apply_mapping(self)).collect(),
        }
    }
}

#[derive(Clone)]
enum Image {
    Symbol(SymbolId),
    Term(Arc<Template>),
}

pub(crate) struct Translator<'a> {
    pub from: &'a SymbolTable,
    chain: &'a [Arc<Mapping>],
    pub to: &'a SymbolTable,
    images: FxHashMap<SymbolId, Image>,
    /// The cached images of kinds.
    kinds: Vec<Option<KindId>>,
    /// The cached images of constants, literals and variables.
    leaves: FxHashMap<Term, Term>,
    /// The values of a template's variables.
    pub bindings: Vec<(Name, Term)>,
}

impl<'a> Translator<'a> {
    /// More applications of an iterated operator than this are not expanded into the term that it is mapped to.
    const MAX_EXPANSIONS: usize = 1_000_000;

    pub(crate) fn new(from: &'a SymbolTable, chain: &'a [Arc<Mapping>], to: &'a SymbolTable) -> Translator<'a> {
        let (images, kinds, leaves, bindings) = Default::default();
        Translator { from, chain, to, images, kinds, leaves, bindings }
    }

    pub(crate) fn translate_label(&self, label: &str) -> String {
        self.chain.iter().fold(label.to_owned(), |label, mapping| mapping.map_label(&label).to_string())
    }

    pub(crate) fn translate_sort(&self, sort: SortId) -> Result<SortId> {
        let name =
            self.chain.iter().fold(self.from.get_representative_name(sort), |name, mapping| mapping.map_sort(&name));
        let image = self.to.find_sort(&name).ok_or_else(|| Error::input(format!("the sort `{name}` is missing")))?;
        Ok(if self.from.signature.sort(sort).rank == 0 { self.to.get_error_sort(image) } else { image })
    }

    /// The image of a symbol whose name no mapping changes.
    fn find_same_named_symbol(&mut self, id: SymbolId) -> Option<SymbolId> {
        let (symbol, to) = (self.from.signature.symbol(id), self.to);
        if symbol.name.ends_with('}') || self.chain.iter().any(|mapping| mapping.operators.contains_key(&symbol.name)) {
            return None;
        }
        let candidates = to.find_symbols(&symbol.name);
        if let [only] = candidates {
            return Some(*only);
        }
        let mut arguments = SmallVec::<KindId, 8>::new();
        for kind in &symbol.arguments {
            arguments.push(self.translate_kind(*kind)?);
        }
        let result = self.translate_kind(symbol.result)?;
        to.select_overloading(candidates, &arguments, result)
    }

    fn translate_kind(&mut self, kind: KindId) -> Option<KindId> {
        self.kinds.resize(self.from.signature.kinds.len(), None);
        if self.kinds[kind.0 as usize].is_none() {
            let sort = self.translate_sort(self.from.signature.error_sort(kind)).ok()?;
            self.kinds[kind.0 as usize] = Some(self.to.get_kind(sort));
        }
        self.kinds[kind.0 as usize]
    }

    /// Applies the chain of mappings to `key`, and returns its final target.
    pub(crate) fn map_key(&self, key: &mut OperatorKey) -> Target {
        let mut target = Target::Name(key.name.clone(), None);
        for mapping in self.chain {
            target = mapping.map_target(&target, key.sorts.clone());
            key.sorts.iter_mut().for_each(|sort| *sort = mapping.map_sort(sort));
        }
        if let Target::Name(name, _) = &target {
            key.name = name.clone();
        }
        target
    }

    fn find_image(&mut self, symbol: SymbolId) -> Result<Image> {
        if let Some(Hook::SortTest(sort)) = self.from.signature.symbol(symbol).hook {
            let test = self.to.get_sort_test(self.translate_sort(sort)?);
            return test.map(Image::Symbol).ok_or_else(|| Error::input("a sort test needs the module `BOOL`"));
        }
        if let Some(same) = self.find_same_named_symbol(symbol) {
            return Ok(Image::Symbol(same));
        }
        let mut operator_key = self.from.get_operator_key(symbol);
        if let Target::Term(template) = self.map_key(&mut operator_key) {
            return Ok(Image::Term(Arc::new(template)));
        }
        let missing =
            || format!("the operator `{}` on {} is missing", operator_key.name, operator_key.sorts.iter().join(", "));
        self.to.find_symbol(&operator_key).map(Image::Symbol).ok_or_else(|| Error::input(missing()))
    }

    fn expand_template(&self, template: &Template, arguments: Vec<Term>) -> Result<Term> {
        let mut translator = Translator::new(&template.symbol_table, &template.chain, self.to);
        translator.bindings = template.variables.iter().cloned().zip(arguments).collect();
        translator.translate_term(&template.term)
    }

    pub(crate) fn translate_term(&mut self, term: &Term) -> Result<Term> {
        if !term.arguments().is_empty() {
            return ensure_stack(|| self.translate_uncached(term));
        }
        if let Some(cached) = self.leaves.get(term) {
            return Ok(cached.clone());
        }
        self.translate_uncached(term).inspect(|image| _ = self.leaves.insert(term.clone(), image.clone()))
    }

    fn translate_uncached(&mut self, term: &Term) -> Result<Term> {
        let symbol = match term.head() {
            Head::Variable(name) => {
                return match self.bindings.iter().find(|(bound, _)| bound == name) {
                    Some((_, value)) => Ok(value.clone()),
                    None => Ok(Term::new_variable(name.clone(), self.translate_sort(term.sort())?)),
                };
            }
            Head::Literal(literal) => {
                let missing = || Error::input("a module of built-in data is missing");
                return Term::new_literal(&self.to.signature, literal.clone()).ok_or_else(missing);
            }
            Head::Symbol(symbol) | Head::Iterate(symbol, _) => *symbol,
        };
        let mut arguments = Vec::with_capacity(term.arguments().len());
        for argument in term.arguments() {
            arguments.push(self.translate_term(argument)?);
        }
        let image = match self.images.get(&symbol) {
            Some(image) => image.clone(),
            None => self.find_image(symbol).inspect(|image| _ = self.images.insert(symbol, image.clone()))?,
        };
        let apply = |arguments| match &image {
            Image::Symbol(symbol) => Ok(self.to.apply_symbol(*symbol, arguments)),
            Image::Term(template) => self.expand_template(template, arguments),
        };
        let axioms =
            if let Image::Symbol(symbol) = image { Some(&self.to.signature.symbol(symbol).axioms) } else { None };
        match (term.head(), &image) {
            (Head::Iterate(_, count), Image::Symbol(symbol)) if axioms.is_some_and(|axioms| axioms.iterated) => {
                Ok(self.to.apply_iterated(*symbol, count.clone(), arguments.remove(0)))
            }
            (Head::Iterate(_, count), _) => {
                let count = usize::try_from(count).ok().filter(|&count| count <= Translator::MAX_EXPANSIONS);
                let count = count.ok_or_else(|| Error::input("an iterated operator is too large to be mapped"))?;
                (0..count).try_fold(arguments.remove(0), |inner, _| apply(vec![inner]))
            }
            _ if arguments.len() > self.from.signature.symbol(symbol).arguments.len()
                && !axioms.is_some_and(|axioms| axioms.associative) =>
            {
                let last = arguments.remove(arguments.len() - 1);
                arguments.into_iter().rev().try_fold(last, |rest, first| apply(vec![first, rest]))
            }
            _ => apply(arguments),
        }
    }
}
