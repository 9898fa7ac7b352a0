//! The graph of imports. Renaming and instantiation copy a node's declarations, but never its statements: those are
//! parsed once, where they were written, and translated when a module is flattened.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashSet};
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::stack::ensure_stack;

use super::ast::statement::StatementAst;
use super::declaration::{Declarations, Type};
use super::mapping::Mapping;
use super::name::Name;
use super::object::Completion;
use super::statement::Statements;
use super::strategy::StrategyBody;
use super::symbol_table::{KindPartition, SymbolTable};
use super::token::Tokens;
use super::token_stream::SpannedName;
use super::view::View;

/// Ranks below this belong to the prelude.
const FIRST_ID: u64 = 1 << 20;

/// Returns a unique, monotonically increasing id.
pub(crate) fn allocate_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(FIRST_ID);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Clone)]
pub(crate) struct Parameter {
    pub name: Name,
    pub theory: Arc<ModuleNode>,
    /// The theory with `X$` before its sorts.
    pub copy: Arc<ModuleNode>,
}

#[derive(Clone, Default)]
pub(crate) struct Parameters {
    pub list: Vec<Parameter>,
    /// True if the parameters are not yet bound. Otherwise they are those of an enclosing module or view.
    pub are_open: bool,
}

impl Parameters {
    pub(crate) fn find_by_name(&self, name: &str) -> Option<&Parameter> {
        self.list.iter().find(|parameter| &*parameter.name == name)
    }

    pub(crate) fn extend_unique<'a>(&mut self, others: impl IntoIterator<Item = &'a Parameter>) {
        for parameter in others {
            if self.find_by_name(&parameter.name).is_none() {
                self.list.push(parameter.clone());
            }
        }
    }
}

#[derive(Clone)]
pub(crate) enum Argument {
    View(Arc<View>),
    Parameter(Parameter),
}

#[derive(Default)]
pub(crate) struct ModuleBody {
    /// The whole unit. A module that reflection builds has no text.
    pub tokens: Option<Tokens>,
    pub variables: Vec<(SpannedName, Type)>,
    pub statements: Vec<StatementAst>,
    pub strategies: StrategyBody,
    pub completion: Option<Completion>,
    /// Written for Full Maude or Real-Time Maude.
    pub is_full_maude: bool,
    /// An invalid statement is left out, and does not make the module invalid.
    pub keeps_going: bool,
    /// The sorts that it names and leaves to an importer to declare, as Full Maude allows.
    pub late_sorts: Vec<SpannedName>,
    pub parsed: OnceLock<Result<Statements>>,
}

pub(crate) enum CopyKind {
    Renaming,
    Parameter,
    Instance(Vec<Argument>),
}

pub(crate) enum Origin {
    ModuleBody(Box<ModuleBody>),
    Sum,
    Copy { base: Arc<ModuleNode>, mapping: Arc<Mapping>, copy_kind: CopyKind },
}

pub(crate) struct ModuleNode {
    pub id: u64,
    /// The summands of a sum are imported in this order, which is that in which Maude first encounters their names.
    pub rank: u64,
    pub name: Name,
    pub span: Span,
    pub is_theory: bool,
    pub parameters: Parameters,
    pub imports: Vec<Arc<ModuleNode>>,
    pub declarations: Declarations,
    pub origin: Origin,
    pub symbol_table: OnceLock<Result<Arc<SymbolTable>>>,
    pub local_table: OnceLock<Option<Arc<SymbolTable>>>,
    pub kind_partition: OnceLock<Box<KindPartition>>,
    /// The indices of the operators that the text of an importer can refer to without their tokens.
    pub special_operators: OnceLock<Box<[usize]>>,
}

impl ModuleNode {
    /// A node that declares nothing itself.
    pub(crate) fn new_sum(
        name: Name,
        span: &Span,
        parameters: Parameters,
        imports: Vec<Arc<ModuleNode>>,
    ) -> ModuleNode {
        let id = allocate_id();
        ModuleNode {
            id,
            rank: id,
            name,
            span: span.clone(),
            is_theory: imports.iter().any(|import| import.is_theory),
            parameters,
            imports,
            declarations: Declarations::default(),
            origin: Origin::Sum,
            symbol_table: OnceLock::new(),
            local_table: OnceLock::new(),
            kind_partition: OnceLock::new(),
            special_operators: OnceLock::new(),
        }
    }

    /// Returns the transitive imports in post-order, each once. This node is the last.
    pub(crate) fn collect_transitive_imports(&self) -> Vec<&ModuleNode> {
        fn visit_imports<'a>(node: &'a ModuleNode, seen: &mut FxHashSet<u64>, modules: &mut Vec<&'a ModuleNode>) {
            if seen.insert(node.id) {
                ensure_stack(|| node.imports.iter().for_each(|import| visit_imports(import, seen, modules)));
                modules.push(node);
            }
        }
        let (mut seen, mut modules) = (FxHashSet::with_capacity_and_hasher(64, FxBuildHasher), Vec::with_capacity(64));
        self.parameters.list.iter().for_each(|parameter| visit_imports(&parameter.copy, &mut seen, &mut modules));
        visit_imports(self, &mut seen, &mut modules);
        modules
    }

    /// The node that this one is a copy of, and the mappings that lead from there to here.
    pub(crate) fn find_original(&self) -> (&ModuleNode, Vec<Arc<Mapping>>) {
        let (mut node, mut chain) = (self, Vec::new());
        while let Origin::Copy { base, mapping, .. } = &node.origin {
            chain.insert(0, mapping.clone());
            node = base;
        }
        (node, chain)
    }

    /// Whether the prelude has a module of this name.
    pub(crate) fn is_in_prelude(&self) -> bool {
        self.rank < FIRST_ID
    }

    /// Returns a sort that some module among the imports names, and that none declares.
    pub(crate) fn find_undeclared_sort(&self) -> Option<&SpannedName> {
        let modules = self.collect_transitive_imports();
        let late_sorts = || modules.iter().filter_map(|module| module.body()).flat_map(|body| &body.late_sorts);
        late_sorts().find(|sort| {
            let declared = modules.iter().flat_map(|module| &module.declarations.sorts);
            declared.filter(|name| **name == sort.name).count()
                == late_sorts().filter(|it| it.name == sort.name).count()
        })
    }

    pub(crate) fn body(&self) -> Option<&ModuleBody> {
        if let Origin::ModuleBody(text) = &self.origin { Some(text) } else { None }
    }

    pub(crate) fn get_symbol_table(&self) -> Result<&Arc<SymbolTable>> {
        self.symbol_table.get_or_init(|| SymbolTable::from_node(self).map(Arc::new)).as_ref().map_err(Clone::clone)
    }

    /// Returns a table that may have only the part of the signature that this node's own text can refer to.
    pub(crate) fn get_local_table(&self) -> Result<&Arc<SymbolTable>> {
        let build_table = || SymbolTable::from_text(self, self.body()?.tokens.as_ref()?).map(Arc::new);
        let local_table = self.local_table.get_or_init(|| self.symbol_table.get().is_none().then(build_table)?);
        local_table.as_ref().map_or_else(|| self.get_symbol_table(), Ok)
    }

    pub(crate) fn get_kind_partition(&self) -> &KindPartition {
        self.kind_partition.get_or_init(|| Box::new(KindPartition::from_modules(&self.collect_transitive_imports())))
    }

    /// Returns the statements written in this node, excluding its imports.
    pub(crate) fn get_statements(&self) -> Result<Option<&Statements>> {
        let Some(text) = self.body().filter(|text| !text.statements.is_empty() || text.parsed.get().is_some()) else {
            return Ok(None);
        };
        text.parsed.get_or_init(|| Statements::parse(self, text)).as_ref().map(Some).map_err(Clone::clone)
    }
}
