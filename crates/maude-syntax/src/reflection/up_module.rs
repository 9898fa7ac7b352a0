//! The metarepresentation of the modules and views of a database.

use std::rc::Rc;

use itertools::Itertools;
use tickwright_core::diagnostic::Result;
use tickwright_term::signature::Role;
use tickwright_term::strategy::StrategyDefinition;
use tickwright_term::syntax::Term;
use tickwright_term::theory::{Attributes, PrintItem, Query, Rule};

use super::terms::Arrangement;
use super::{ListSyntax, MetaSignature, Reflection};
use crate::ast::ParameterAst;
use crate::ast::expression::{MappingItem, ModuleExpression, ModuleExpressionKind};
use crate::database::SharedDatabase;
use crate::declaration::{Gather, Operator, SyntaxAttributes, Type};
use crate::lexeme;
use crate::name::Name;
use crate::statement::{collect_own_statements, flatten_theory};
use crate::strategy::{NAME_PREFIX, StrategyDeclarationAst};
use crate::view::TemplateTerms;

/// For each kind of unit: the sort and the name of its constructor, and its number of fields.
const UNIT_CONSTRUCTORS: [(&str, &str, usize); 6] = [
    ("FModule", "fmod_is_sorts_.____endfm", 7),
    ("FTheory", "fth_is_sorts_.____endfth", 7),
    ("SModule", "mod_is_sorts_._____endm", 8),
    ("STheory", "th_is_sorts_._____endth", 8),
    ("StratModule", "smod_is_sorts_._______endsm", 10),
    ("StratTheory", "sth_is_sorts_._______endsth", 10),
];

impl MetaSignature {
    fn build_attribute(&self, name: &str, argument: impl Into<Option<Term>>) -> Term {
        self.apply_constructor("Attr", name, argument.into().into_iter().collect())
    }

    fn up_declared_type(&self, declared_type: &Type) -> Term {
        match declared_type {
            Type::Sort(name) => self.build_type_name(name),
            Type::Kind(names) => self.build_type_name(&format!("[{}]", names.join(","))),
            Type::Any => self.build_qid("Universal"),
        }
    }

    fn up_layout(&self, layout: &SyntaxAttributes) -> Vec<Term> {
        let gather = layout.gather.iter().map(|gather| match gather {
            Gather::Lower => "e",
            Gather::LowerOrEqual => "E",
            Gather::Any => "&",
        });
        let lists = [("gather", gather.collect_vec()), ("format", layout.format.iter().map(|it| &**it).collect())];
        let lists = lists.into_iter().filter(|(_, words)| !words.is_empty()).map(|(name, words)| {
            self.build_attribute(name, self.build_list(ListSyntax::QIDS, words.iter().map(|it| self.build_qid(it))))
        });
        let precedence = layout.precedence.map(|it| self.build_attribute("prec", self.build_natural(it.into())));
        lists.chain(precedence).collect()
    }

    /// Returns the name of the constructor of `item` in a renaming, and its arguments without attributes.
    fn up_mapping_item(&self, item: &MappingItem) -> (&'static str, Vec<Term>) {
        let (from, types, to) = match item {
            MappingItem::Sort(from, to) | MappingItem::Class(from, to) => {
                return ("sort_to_", vec![self.build_type_name(from), self.build_type_name(to)]);
            }
            MappingItem::Label(from, to) => return ("label_to_", vec![self.build_qid(from), self.build_qid(to)]),
            MappingItem::Operator { from, types, to, .. } => (from, types, to),
        };
        let mut fields = [from, to].map(|name| self.build_qid(name.trim_start_matches(NAME_PREFIX))).to_vec();
        if let Some((result, arguments)) = types.split_last() {
            let arguments = self.build_list(ListSyntax::QIDS, arguments.iter().map(|it| self.up_declared_type(it)));
            fields.splice(1..1, [arguments, self.up_declared_type(result)]);
        }
        let names =
            if from.starts_with(NAME_PREFIX) { ["strat_to_", "strat_:_@_to_"] } else { ["op_to_", "op_:_->_to_"] };
        (names[usize::from(!types.is_empty())], fields)
    }

    fn up_module_expression(&self, expression: &ModuleExpression) -> Term {
        let up_all = |parts: &[ModuleExpression]| parts.iter().map(|it| self.up_module_expression(it)).collect_vec();
        let (name, operands) = match &expression.value {
            ModuleExpressionKind::Named(name) => return self.build_qid(&name.name),
            ModuleExpressionKind::Sum(parts) => ("_+_", up_all(parts)),
            ModuleExpressionKind::Instance(base, arguments) => {
                ("_{_}", vec![self.up_module_expression(base), self.build_list(ListSyntax::TERMS, up_all(arguments))])
            }
            ModuleExpressionKind::Renamed(base, items) => {
                let items = items.iter().map(|item| match (self.up_mapping_item(&item.value), &item.value) {
                    ((name, mut fields), MappingItem::Operator { layout, .. }) if name.starts_with("op") => {
                        fields.push(self.build_list(ListSyntax::ATTRIBUTES, self.up_layout(layout)));
                        self.apply_constructor("Renaming", &format!("{name}[_]"), fields)
                    }
                    ((name, fields), _) => self.apply_constructor("Renaming", name, fields),
                });
                let items = self.build_list(ListSyntax::new_comma_separated("RenamingSet", ""), items);
                ("_*(_)", vec![self.up_module_expression(base), items])
            }
        };
        self.apply_constructor("ModuleExpression", name, operands)
    }

    fn up_header(&self, name: &str, parameters: &[ParameterAst]) -> Term {
        if parameters.is_empty() {
            return self.build_qid(name);
        }
        let parameters = parameters.iter().map(|ParameterAst { name, theory }| {
            let fields = vec![self.build_qid(&name.name), self.up_module_expression(theory)];
            self.apply_constructor("ParameterDecl", "_::_", fields)
        });
        let parameters = self.build_list(ListSyntax::new_comma_separated("ParameterDeclList", "nil"), parameters);
        self.apply_constructor("Header", "_{_}", vec![self.build_qid(name), parameters])
    }

    /// Represents the module `name`: with `is_flat`, together with the contents of its imports.
    pub fn up_module(self: &Rc<Self>, database: &SharedDatabase, name: &str, is_flat: bool) -> Result<Option<Term>> {
        let Some(unit) = database.find_module(name)? else { return Ok(None) };
        let (node, ast) = (&*unit.node, &unit.ast);
        let reflection = Reflection::from_symbol_table(self, node.get_symbol_table()?);
        let implicit = unit.implicit_imports.iter().map(|name| ("including_.".to_owned(), self.build_qid(name)));
        let explicit = ast.import_modes.iter().zip(&ast.imports);
        let explicit = explicit.map(|(mode, import)| (format!("{mode}_."), self.up_module_expression(import)));
        let imports = implicit.chain(explicit).filter(|_| !is_flat);
        let imports = imports.map(|(mode, import)| self.apply_constructor("Import", &mode, vec![import]));

        let modules = if is_flat { node.collect_transitive_imports() } else { vec![node] };
        let declarations = || modules.iter().map(|module| &module.declarations);
        let sorts = declarations().flat_map(|it| &it.sorts).map(|sort| self.build_type_name(sort));
        let subsorts = declarations().flat_map(|it| &it.subsorts).map(|subsort| {
            let sorts = vec![self.build_type_name(&subsort.lower), self.build_type_name(&subsort.upper)];
            self.apply_constructor("SubsortDecl", "subsort_<_.", sorts)
        });
        let operators = declarations().flat_map(|it| &it.operators).map(|it| reflection.up_operator(it));
        let strategies = declarations().flat_map(|it| &it.strategies).map(|it| reflection.up_strategy_declaration(it));

        let theory = if is_flat { flatten_theory } else { collect_own_statements }(node, node.get_symbol_table()?)?;
        let memberships = theory.memberships.iter().map(|it| {
            let right = reflection.up_type(it.sort);
            reflection.up_statement(("MembAx", "mb_:_"), &it.left, right, reflection.up_attributes(&it.attributes))
        });
        let equations = theory.equations.iter().map(|it| {
            let mut attributes = reflection.up_attributes(&it.attributes);
            attributes.extend(it.otherwise.then(|| self.build_attribute("owise", None)));
            let right = reflection.up_arranged(&it.right, Arrangement::Instance);
            reflection.up_statement(("Equation", "eq_=_"), &it.left, right, attributes)
        });
        let rules = theory.rules.iter().map(|rule| reflection.up_rule(rule));
        let definitions =
            if is_flat { node.flatten_strategy_definitions()? } else { node.get_strategy_definitions()?.to_vec() };

        let fields = vec![
            self.up_header(name, if is_flat { &[] } else { &ast.parameters }),
            self.build_list(ListSyntax::new_list("ImportList"), imports),
            self.build_list(ListSyntax::QID_SET, sorts),
            self.build_list(ListSyntax::new_set("SubsortDeclSet"), subsorts),
            self.build_list(ListSyntax::new_set("OpDeclSet"), operators.collect::<Result<Vec<_>>>()?),
            self.build_list(ListSyntax::new_set("MembAxSet"), memberships),
            self.build_list(ListSyntax::new_set("EquationSet"), equations),
            self.build_list(ListSyntax::new_set("RuleSet"), rules),
            self.build_list(ListSyntax::new_set("StratDeclSet"), strategies.collect::<Result<Vec<_>>>()?),
            self.build_list(
                ListSyntax::new_set("StratDefSet"),
                definitions.iter().map(|it| reflection.up_definition(it)),
            ),
        ];
        let level = match &*unit.keyword {
            "fmod" | "fth" | "obj" => 0,
            "smod" | "sth" => 2,
            _ => 1,
        };
        let (sort, constructor, field_count) = UNIT_CONSTRUCTORS[2 * level + usize::from(node.is_theory)];
        Ok(Some(self.apply_constructor(sort, constructor, fields[..field_count].to_vec())))
    }

    pub fn up_view(self: &Rc<Self>, database: &SharedDatabase, name: &str) -> Result<Option<Term>> {
        let Some((view, ast)) = database.find_view(name)? else { return Ok(None) };
        let from = Reflection::from_symbol_table(self, view.from.get_symbol_table()?);
        let to = Reflection::from_symbol_table(self, view.scope.get_symbol_table()?);
        let mut mappings = Vec::new();
        for (name, fields) in ast.items.iter().map(|item| self.up_mapping_item(&item.value)) {
            let sort = [("sort", "SortMapping"), ("op", "OpMapping"), ("strat", "StratMapping")];
            let sort = sort.into_iter().find(|(keyword, _)| name.starts_with(keyword));
            mappings.extend(sort.map(|(_, sort)| (sort, self.apply_constructor(sort, &format!("{name}."), fields))));
        }
        for template in &view.templates {
            let (sort, name, fields) = match template {
                TemplateTerms::Operator(left, right) => {
                    let right = to.up_arranged(right, Arrangement::Parsed);
                    ("OpMapping", "op_to term_.", vec![from.up_term(left), right])
                }
                TemplateTerms::Strategy(name, variables, right) => {
                    let left = from.up_call(name, variables, Arrangement::Parsed);
                    ("StratMapping", "strat_to expr_.", vec![left, to.up_strategy(right)])
                }
            };
            mappings.push((sort, self.apply_constructor(sort, name, fields)));
        }
        let sets = ["SortMappingSet", "OpMappingSet", "StratMappingSet"].map(|set| {
            let members = mappings.iter().filter(|(sort, _)| set.starts_with(sort));
            self.build_list(ListSyntax::new_set(set), members.map(|(_, mapping)| mapping.clone()))
        });
        let ends = [&ast.from, &ast.to].map(|expression| self.up_module_expression(expression));
        let fields = [self.up_header(name, &ast.parameters)].into_iter().chain(ends).chain(sets).collect();
        Ok(Some(self.apply_constructor("View", "view_from_to_is___endv", fields)))
    }
}

impl Reflection {
    /// Overloadings share the attributes of their symbol, apart from `ctor`, `metadata` and `special`.
    fn up_operator(&self, operator: &Operator) -> Result<Term> {
        let (meta, properties) = (&self.meta, &operator.properties);
        let id = self.object.find_declared_symbol(operator);
        let id = id.ok_or_else(|| operator.span.error("this operator has no symbol"))?;
        let symbol = self.object.signature.symbol(id);
        let role = if symbol.role == Role::Plain { properties.role } else { symbol.role };
        let flags = [
            ("assoc", symbol.axioms.associative),
            ("comm", symbol.axioms.commutative),
            ("idem", symbol.axioms.idempotent),
            ("iter", symbol.axioms.iterated),
            ("memo", symbol.memo),
            ("ctor", properties.constructor),
            ("pconst", properties.parameter_constant),
            ("config", role == Role::Configuration),
            ("object", role == Role::Object),
            ("msg", role == Role::Message),
        ];
        let mut attributes = meta.up_layout(&self.object.get_notation(id).syntax.layout);
        attributes.extend(flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| meta.build_attribute(name, None)));
        attributes.extend(symbol.axioms.identity.as_ref().map(|identity| {
            let name = if identity.left == identity.right {
                "id"
            } else if identity.left {
                "left-id"
            } else {
                "right-id"
            };
            meta.build_attribute(name, self.up_term(&identity.term))
        }));
        let polymorphic =
            operator.types.iter().positions(|it| *it == Type::Any).map(|it| (it + 1) % operator.types.len());
        let positions = [
            ("strat", symbol.strategy.iter().map(|step| *step as usize).collect_vec()),
            ("frozen", symbol.frozen.iter().positions(|is_frozen| *is_frozen).map(|index| index + 1).collect()),
            ("poly", polymorphic.collect()),
        ];
        for (name, numbers) in positions.into_iter().filter(|(_, numbers)| !numbers.is_empty()) {
            let numbers = numbers.into_iter().map(|number| meta.build_natural(number));
            attributes.push(meta.build_attribute(name, meta.build_list(ListSyntax::NATURALS, numbers)));
        }
        attributes
            .extend(properties.metadata.as_ref().map(|it| meta.build_attribute("metadata", meta.build_string(it))));
        attributes.extend(properties.hook_name.as_ref().map(|name| {
            let fields = vec![meta.build_qid(name), meta.build_list(ListSyntax::QIDS, [])];
            meta.build_attribute("special", meta.apply_constructor("Hook", "id-hook", fields))
        }));
        self.up_declaration(("OpDecl", "op_:_->_[_]."), operator.name(), &operator.types, attributes)
    }

    fn up_strategy_declaration(&self, declaration: &StrategyDeclarationAst) -> Result<Term> {
        let types = declaration.arguments.iter().chain([&declaration.subject]).cloned().collect_vec();
        let metadata =
            declaration.metadata.iter().map(|it| self.meta.build_attribute("metadata", self.meta.build_string(it)));
        self.up_declaration(("StratDecl", "strat_:_@_[_]."), &declaration.name, &types, metadata.collect())
    }

    /// `types` has the arguments and then the result.
    fn up_declaration(
        &self,
        (sort, constructor): (&str, &str),
        name: &Name,
        types: &[Type],
        attributes: Vec<Term>,
    ) -> Result<Term> {
        let up_type = |declared_type: &Type| match declared_type {
            Type::Kind(_) => {
                Ok(self.up_type(self.object.resolve_type(declared_type, &super::down_module::make_span(name))?))
            }
            _ => Ok(self.meta.up_declared_type(declared_type)),
        };
        let mut types = types.iter().map(up_type).collect::<Result<Vec<Term>>>()?;
        let result = types.remove(types.len() - 1);
        let (arguments, attributes) =
            (self.meta.build_list(ListSyntax::QIDS, types), self.meta.build_list(ListSyntax::ATTRIBUTES, attributes));
        Ok(self.meta.apply_constructor(
            sort,
            constructor,
            vec![self.meta.build_qid(name), arguments, result, attributes],
        ))
    }

    fn up_attributes(&self, attributes: &Attributes) -> Vec<Term> {
        let meta = &self.meta;
        let print_items = attributes.print.iter().map(|item| match item {
            PrintItem::Variable(variable) => self.up_term(variable),
            PrintItem::Text(text) => {
                let mut token = String::new();
                lexeme::write_string(&mut token, text.as_bytes());
                meta.build_qid(&token)
            }
        });
        let optional = [
            attributes.label.as_ref().map(|label| meta.build_attribute("label", meta.build_qid(label))),
            attributes.metadata.as_ref().map(|text| meta.build_attribute("metadata", meta.build_string(text))),
            attributes.nonexec.then(|| meta.build_attribute("nonexec", None)),
            (!attributes.print.is_empty())
                .then(|| meta.build_attribute("print", meta.build_list(ListSyntax::QIDS, print_items))),
        ];
        optional.into_iter().flatten().collect()
    }

    /// `stem` is the start of the name of the unconditional constructor, such as `eq_=_`.
    fn up_statement(&self, (sort, stem): (&str, &str), left: &Query, right: Term, attributes: Vec<Term>) -> Term {
        let pattern = self.up_arranged(&left.pattern, Arrangement::Pattern);
        self.build_statement((sort, stem), [pattern, right], &left.conditions, attributes)
    }

    fn build_statement(
        &self,
        (sort, stem): (&str, &str),
        sides: [Term; 2],
        conditions: &[tickwright_term::theory::Condition],
        attributes: Vec<Term>,
    ) -> Term {
        let mut fields = Vec::from(sides);
        fields.extend((!conditions.is_empty()).then(|| self.up_conditions(conditions)));
        fields.push(self.meta.build_list(ListSyntax::ATTRIBUTES, attributes));
        let name = if conditions.is_empty() { format!("{stem}[_].") } else { format!("c{stem}if_[_].") };
        self.meta.apply_constructor(sort, &name, fields)
    }

    pub fn up_rule(&self, rule: &Rule) -> Term {
        let right = self.up_arranged(&rule.right, Arrangement::Instance);
        self.up_statement(("Rule", "rl_=>_"), &rule.left, right, self.up_attributes(&rule.attributes))
    }

    fn up_definition(&self, definition: &StrategyDefinition) -> Term {
        let left = self.up_call(&definition.name, &definition.patterns, Arrangement::Pattern);
        let (sides, attributes) =
            ([left, self.up_strategy(&definition.body)], self.up_attributes(&definition.attributes));
        self.build_statement(("StratDefinition", "sd_:=_"), sides, &definition.conditions, attributes)
    }
}
