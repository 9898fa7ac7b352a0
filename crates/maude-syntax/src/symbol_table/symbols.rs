//! Turns operator declarations into symbols, numbered in the order in which Maude creates them.

use std::sync::Arc;

use itertools::Itertools;
use smallvec::SmallVec;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_term::hook::Hook;
use tickwright_term::signature::{Axioms, Declaration, Identity, KindId, Role, Signature, SortId, Symbol, SymbolId};
use tickwright_term::syntax::Term;

use super::selection::{DeclarationId, get_operator};
use super::{Notation, SymbolTable};
use crate::declaration::{Gather, MixfixSyntax, Operator, OperatorAttributes, SyntaxAttributes, Type};
use crate::import_graph::ModuleNode;
use crate::mapping::Translator;
use crate::name::{self, PLACEHOLDER};
use crate::parser::Parser;
use crate::token::Tokens;
use crate::token_stream::Diagnostics;

pub(crate) const MAX_PRECEDENCE: u8 = 127;

impl SymbolTable {
    /// Returns the first declaration of each symbol but the sort tests.
    pub(super) fn add_symbols<'a>(
        &mut self,
        node: &ModuleNode,
        operators: &[DeclarationId<'a>],
        has_sort_tests: bool,
        signature: &mut Signature,
    ) -> Result<Vec<DeclarationId<'a>>> {
        let mut polymorphs = Vec::<DeclarationId>::new();
        for &id in operators.iter().filter(|&&id| get_operator(id).is_polymorphic()) {
            if !polymorphs.iter().any(|&it| is_same_polymorph(get_operator(it), get_operator(id))) {
                polymorphs.push(id);
            }
        }
        self.symbols.reserve(operators.len() / 2);
        let sort_test_count = if has_sort_tests { self.sorts.len() } else { 0 };
        let capacity = operators.len() + polymorphs.len() * signature.kinds.len() + sort_test_count;
        signature.symbols.reserve_exact(capacity);
        self.notations.reserve_exact(capacity);
        let (mut first_declarations, mut diagnostics) = (Vec::with_capacity(capacity), Diagnostics::default());
        for &id in operators.iter().filter(|&&id| !get_operator(id).is_polymorphic()) {
            let is_local = id.0.id == node.id;
            diagnostics.record_result(self.declare_symbol(id, None, is_local, &mut first_declarations, signature));
        }
        for (declaration_id, kind) in polymorphs.into_iter().cartesian_product(0..signature.kinds.len() as u32) {
            if diagnostics
                .record_result(self.declare_symbol(
                    declaration_id,
                    Some(KindId(kind)),
                    false,
                    &mut first_declarations,
                    signature,
                ))
                .is_none()
            {
                break;
            }
        }
        diagnostics.take_result()?;
        for (id, symbol) in signature.symbols.iter().enumerate() {
            self.notations[id].resolve_precedences(symbol, signature);
            if let Some(hook) = symbol.hook {
                signature.builtin_symbols.entry(hook).or_insert(SymbolId(id as u32));
            }
        }
        if has_sort_tests {
            self.add_sort_tests(signature);
        }
        Ok(first_declarations)
    }

    /// `instance` is the kind that a polymorphic operator is made for.
    fn declare_symbol<'a>(
        &mut self,
        declaration_id: DeclarationId<'a>,
        instance: Option<KindId>,
        is_local: bool,
        first_declarations: &mut Vec<DeclarationId<'a>>,
        signature: &mut Signature,
    ) -> Result<()> {
        let declared = get_operator(declaration_id);
        let properties = &*declared.properties;
        let resolve = |declared_type: &Type| match (declared_type, instance) {
            (Type::Any, Some(kind)) => Ok(signature.error_sort(kind)),
            _ => self.resolve_type_in(signature, declared_type, &declared.span),
        };
        let (mut arguments, mut argument_kinds) = (SmallVec::<SortId, 4>::new(), SmallVec::<KindId, 4>::new());
        for declared_type in &declared.types[..declared.arity()] {
            let sort = resolve(declared_type)?;
            arguments.push(sort);
            argument_kinds.push(signature.sort(sort).kind);
        }
        let result = resolve(&declared.types[declared.arity()])?;
        let result_kind = signature.sort(result).kind;
        let overloads = |id: &SymbolId| {
            let symbol = signature.symbol(*id);
            symbol.result == result_kind && symbol.arguments.iter().eq(&argument_kinds)
        };
        let same_named = self.symbols.entry(declared.name().clone()).or_default();
        if let Some(id) = same_named.iter().copied().take_while(|_| instance.is_none()).find(overloads) {
            let warning = check_overload(get_operator(first_declarations[id.0 as usize]), declared)?;
            self.warnings.extend(warning.filter(|_| is_local));
            let symbol = &mut signature.symbols[id.0 as usize];
            symbol.hook = symbol.hook.or(properties.hook);
            if symbol.role == Role::Plain && !arguments.is_empty() {
                symbol.role = properties.role;
            }
            symbol.declarations.push(Declaration { arguments, result, constructor: properties.constructor });
            return Ok(());
        }
        if properties.ditto {
            let error = declared.span.error("`ditto` needs an earlier declaration of this operator on the same kinds");
            return Err(error.help("write the attributes out, or connect the sorts with `subsort`"));
        }
        let mut symbol = Symbol {
            name: declared.name().clone(),
            arguments: argument_kinds,
            result: result_kind,
            declarations: SmallVec::new(),
            axioms: Axioms {
                associative: properties.associative,
                commutative: properties.commutative,
                idempotent: properties.idempotent && !properties.associative,
                iterated: properties.iterated,
                identity: None,
            },
            strategy: properties.strategy.clone(),
            frozen: SmallVec::from(&properties.frozen[..]),
            memo: properties.memo,
            role: if arguments.is_empty() { Role::Plain } else { properties.role },
            hook: properties.hook,
        };
        check_kinds(declared, &symbol)?;
        if properties.associative && properties.idempotent && is_local {
            let warning = declared.span.error("`idem` has no effect beside `assoc`");
            self.warnings.push(warning.help("state idempotence as an equation, such as `eq X ; X = X .`"));
        }
        // Both branches of a conditional lie in its sort.
        let branches = match (properties.hook, arguments.as_slice()) {
            (Some(Hook::If), &[test, _, _]) => (&signature.kind(symbol.result).sorts[1..], test),
            _ => (&[][..], result),
        };
        symbol.declarations.push(Declaration { arguments, result, constructor: properties.constructor });
        let narrower = |&result| Declaration {
            arguments: SmallVec::from([branches.1, result, result]),
            result,
            constructor: false,
        };
        if !branches.0.is_empty() {
            symbol.declarations.extend(branches.0.iter().map(narrower));
        }
        same_named.push(SymbolId(signature.symbols.len() as u32));
        signature.symbols.push(symbol);
        first_declarations.push(declaration_id);
        let polymorphic =
            instance.map(|_| declared.types.iter().map(|declared_type| *declared_type == Type::Any).collect());
        self.notations.push(Notation::new(declared.syntax.clone(), polymorphic));
        Ok(())
    }

    fn add_sort_tests(&mut self, signature: &mut Signature) {
        let (Some(truth), Some(_)) =
            (signature.find_builtin_symbol(Hook::True), signature.find_builtin_symbol(Hook::False))
        else {
            return;
        };
        let result = signature.symbol(truth).declarations[0].result;
        let layout = SyntaxAttributes { precedence: Some(0), gather: vec![Gather::Any], format: Vec::new() };
        let syntax = MixfixSyntax::new("_::".into(), 1, layout);
        self.first_sort_test = Some(signature.symbols.len() as u32);
        for (index, name) in self.sorts.iter().enumerate() {
            let sort = SortId(index as u32);
            let kind = signature.sort(sort).kind;
            let arguments = SmallVec::from([signature.error_sort(kind)]);
            let symbol = Symbol {
                name: if name.ends_with('}') {
                    name::make_operator_name(["_::", name])
                } else {
                    ["_::`", name].concat().into()
                },
                arguments: SmallVec::from([kind]),
                result: signature.sort(result).kind,
                declarations: SmallVec::from([Declaration { arguments, result, constructor: false }]),
                axioms: Axioms::default(),
                strategy: Vec::new(),
                frozen: SmallVec::new(),
                memo: false,
                role: Role::Plain,
                hook: Some(Hook::SortTest(sort)),
            };
            let mut notation = Notation::new(syntax.clone(), None);
            notation.resolve_precedences(&symbol, signature);
            self.notations.push(notation);
            signature.symbols.push(symbol);
        }
    }

    /// Most identities are the name of one constant, which needs no grammar.
    fn parse_identity(&self, tokens: &Tokens, kind: KindId) -> Result<Term> {
        let (name, mut parser) = (tokens.text(0), Parser::new(self));
        let is_constant = |id: &&SymbolId| {
            self.signature.symbol(**id).result == kind && self.signature.symbol(**id).arguments.is_empty()
        };
        match self.find_symbols(name).iter().find(is_constant) {
            Some(&constant)
                if tokens.len() == 1 && !parser.is_atom(name) && self.variables.get_by_name(name).is_empty() =>
            {
                Ok(self.apply_symbol(constant, Vec::new()))
            }
            _ => parser.parse_term(tokens, Some(kind)),
        }
    }

    /// An identity is parsed in the module that declares it, and translated into every other. A partial table omits
    /// an imported identity whose symbols it lacks.
    pub(super) fn parse_identities(
        &self,
        node: &ModuleNode,
        first_declarations: &[DeclarationId],
    ) -> Result<Vec<(usize, Identity)>> {
        let (mut identities, mut diagnostics) = (Vec::new(), Diagnostics::default());
        for (id, &(module, index)) in first_declarations.iter().enumerate() {
            let Some(declared_type) = &get_operator((module, index)).properties.identity else { continue };
            let symbol = &self.signature.symbols[id];
            let (source, chain) = module.find_original();
            let term = if source.id == node.id {
                self.parse_identity(&declared_type.tokens, symbol.arguments[usize::from(!declared_type.left)])
            } else {
                let (original, theirs) = (get_operator((source, index)), source.get_local_table()?);
                let symbol = theirs.find_declared_symbol(original);
                let identity = symbol.and_then(|it| theirs.signature.symbol(it).axioms.identity.as_ref());
                let Some(identity) = identity else { continue };
                match Translator::new(theirs, &chain, self).translate_term(&identity.term) {
                    Err(_) if self.is_partial => continue,
                    term => term,
                }
            };
            let Some(term) = diagnostics.record_result(term.map_err(|error| error.with_span(&node.span))) else {
                continue;
            };
            if !term.is_ground() {
                diagnostics.push(declared_type.tokens.span().error("an identity cannot have variables"));
            }
            let both = symbol.axioms.commutative;
            identities
                .push((id, Identity { term, left: declared_type.left || both, right: declared_type.right || both }));
        }
        diagnostics.take_result().map(|()| identities)
    }
}

fn is_same_polymorph(a: &Operator, b: &Operator) -> bool {
    a.name() == b.name() && a.types == b.types
}

/// Overloadings on the same kinds are one symbol, so they must agree. A difference that changes no normal form is only
/// a warning.
fn check_overload(first: &Operator, later: &Operator) -> Result<Option<Error>> {
    let (a, b): (&OperatorAttributes, &OperatorAttributes) = (&first.properties, &later.properties);
    if b.ditto {
        return Ok(None);
    }
    let differs = |what: &str| {
        let (name, file, line) = (name::unescape_name(first.name()), &first.span.source().name, first.span.line());
        let message = format!("this declaration of `{name}` differs in `{what}` from the one at {file}:{line}");
        later.span.error(message).help("overloadings on the same kinds share their attributes: write `[ditto]`")
    };
    if let Some(((axiom, _), _)) = a.axiom_flags().into_iter().zip(b.axiom_flags()).find(|(a, b)| a != b) {
        return Err(differs(axiom));
    }
    let (ours, theirs) = (&first.syntax.layout, &later.syntax.layout);
    let differences = [
        ("prec", ours.precedence != theirs.precedence),
        ("gather", ours.gather != theirs.gather),
        ("strat", a.strategy != b.strategy),
        ("frozen", a.frozen != b.frozen),
    ];
    Ok(differences.iter().find(|(_, differs)| *differs).map(|(what, _)| differs(what)))
}

fn check_kinds(declared: &Operator, symbol: &Symbol) -> Result<()> {
    let (properties, kinds) = (&declared.properties, &symbol.arguments);
    let is_closed = kinds.iter().all(|kind| *kind == symbol.result);
    let message = if (properties.associative || properties.idempotent || properties.iterated) && !is_closed {
        "with `assoc`, `idem` or `iter`, the arguments and the result must be of one kind"
    } else if properties.commutative && kinds[0] != kinds[1] {
        "with `comm`, both arguments must be of one kind"
    } else if let Some(identity) = &properties.identity
        && (identity.left && kinds[1] != symbol.result || identity.right && kinds[0] != symbol.result)
    {
        "with an identity, the other argument and the result must be of one kind"
    } else {
        return Ok(());
    };
    Err(declared.span.error(message).help("connect the sorts with `subsort`"))
}

impl Notation {
    fn new(syntax: Arc<MixfixSyntax>, polymorphic: Option<SmallVec<bool, 8>>) -> Notation {
        let (gather, overloading, constant) = Default::default();
        Notation { syntax, precedence: 0, gather, polymorphic, overloading, constant }
    }

    /// Whether the mixfix form starts with an argument, and whether it ends with one.
    pub(crate) fn get_open_ends(&self) -> (bool, bool) {
        let items = &self.syntax.items;
        (
            items.first().is_some_and(|item| &**item == PLACEHOLDER),
            items.last().is_some_and(|item| &**item == PLACEHOLDER),
        )
    }

    /// Fills in the precedence and the gathering, with Maude's defaults where none is declared.
    fn resolve_precedences(&mut self, symbol: &Symbol, signature: &Signature) {
        let (items, layout, arity) = (&self.syntax.items, &self.syntax.layout, symbol.arguments.len());
        if items.is_empty() {
            return;
        }
        let (left, right) = self.get_open_ends();
        let default_precedence = if !left && !right {
            0
        } else if arity == 1 {
            15
        } else {
            41
        };
        let precedence = layout.precedence.unwrap_or(default_precedence);
        let tighter = precedence.saturating_sub(1);
        self.precedence = precedence;
        if layout.gather.len() == arity {
            let level = |gather: &Gather| match gather {
                Gather::Lower => tighter,
                Gather::LowerOrEqual => precedence,
                Gather::Any => MAX_PRECEDENCE,
            };
            self.gather = layout.gather.iter().map(level).collect();
            return;
        }
        let is_word = |index: usize| items.get(index).is_some_and(|item| &**item != PLACEHOLDER);
        let level = |index: usize| {
            if index > 0 && is_word(index - 1) && is_word(index + 1) { MAX_PRECEDENCE } else { precedence }
        };
        self.gather = (0..items.len()).filter(|&index| !is_word(index)).map(level).collect();
        if !(left && right) {
            return;
        }
        let last = arity - 1;
        let can_nest = |position: usize| {
            let pairs = symbol.declarations.iter().cartesian_product(&symbol.declarations);
            pairs.into_iter().any(|(inner, outer)| signature.is_subsort(inner.result, outer.arguments[position]))
        };
        if symbol.axioms.associative {
            self.gather[0] = tighter;
        } else if self.polymorphic.is_none() && [symbol.arguments[0], symbol.arguments[last]] == [symbol.result; 2] {
            match (can_nest(0), can_nest(last)) {
                (true, false) => self.gather[last] = tighter,
                (false, true) => self.gather[0] = tighter,
                _ => {}
            }
        }
    }
}
