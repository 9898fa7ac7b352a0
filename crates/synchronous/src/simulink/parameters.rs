//! Factory defaults, and the check that each parameter of a model is modelled or harmless. The data is in parameters.toml.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tickwright_core::diagnostic::{Result, Span};

use super::diagram::Diagram;
use super::file::Node;
use super::mask::Mask;
use crate::ir::make_unsupported_error;

/// Callbacks that run before a simulation, and so can change the workspace or the diagram.
const SETUP_CALLBACKS: [&str; 3] = ["LoadFcn", "InitFcn", "StartFcn"];

enum Rule {
    /// Any value is modelled. This one is the default.
    Default(String),
    /// Only values with one of these prefixes are modelled. The first is the default.
    Restricted(Vec<String>),
}

#[derive(Default)]
pub(crate) struct Schema {
    rules: FxHashMap<String, Rule>,
    /// Patterns of the other keys that are accepted.
    patterns: Vec<String>,
}

static SCHEMAS: LazyLock<FxHashMap<String, Schema>> = LazyLock::new(|| {
    let tables: toml::Table = include_str!("parameters.toml").parse().expect("parameters.toml is valid TOML");
    let build_schema = |table_name: &str| {
        let mut schema = Schema::default();
        if !["chart", "solver"].contains(&table_name) {
            schema.include_table(&tables, "common");
        }
        schema.include_table(&tables, table_name);
        schema
    };
    tables.keys().flat_map(|name| name.split(' ').map(move |kind| (kind.to_owned(), build_schema(name)))).collect()
});

pub(crate) fn get_schema(block_type: &str) -> Option<&'static Schema> {
    SCHEMAS.get(block_type)
}

impl Schema {
    fn include_table(&mut self, tables: &toml::Table, name: &str) {
        let to_text = |value: &toml::Value| value.as_str().expect("values are strings").to_owned();
        for (key, value) in tables[name].as_table().expect("each entry is a table") {
            match (key.as_str(), value.as_array()) {
                ("include", _) => to_text(value).split(' ').for_each(|group| self.include_table(tables, group)),
                ("optional" | "harmless", _) => self.patterns.extend(to_text(value).split_whitespace().map(Into::into)),
                (_, Some(values)) => {
                    self.rules.insert(key.clone(), Rule::Restricted(values.iter().map(to_text).collect()));
                }
                (_, None) => _ = self.rules.insert(key.clone(), Rule::Default(to_text(value))),
            }
        }
    }

    /// `#` in a rule's key stands for the number of a dimension.
    fn find_rule(&self, key: &str) -> Option<&Rule> {
        let is_digit = |letter: char| letter.is_ascii_digit();
        self.rules.get(key).or_else(|| {
            let (prefix, rest) = key.split_at(key.find(is_digit)?);
            self.rules.get(&format!("{prefix}#{}", rest.trim_start_matches(is_digit)))
        })
    }

    pub(crate) fn get_default(&self, key: &str) -> Option<&str> {
        self.find_rule(key).map(|rule| match rule {
            Rule::Default(value) => value.as_str(),
            Rule::Restricted(values) => values[0].as_str(),
        })
    }

    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.find_rule(key).is_some() || self.patterns.iter().any(|pattern| matches_pattern(pattern, key))
    }

    /// Rejects the first property of `node` that has an unmodelled value, or an unknown key that `is_exempt` does not accept.
    fn check_node(&self, node: &Node, path: &str, is_exempt: impl Fn(&str) -> bool) -> Result<()> {
        for (key, _) in &node.properties {
            // The first occurrence of a key overrides the defaults that follow it.
            let value = node.get_text(key).trim();
            let is_accepted = match self.find_rule(key) {
                Some(Rule::Restricted(prefixes)) => prefixes.iter().any(|prefix| value.starts_with(prefix)),
                _ if SETUP_CALLBACKS.contains(&key.as_str()) && self.has_key(key) => {
                    !["=", "assignin", "evalin", "set_param"].iter().any(|effect| value.contains(effect))
                }
                _ => self.has_key(key) || is_exempt(key),
            };
            if !is_accepted {
                return Err(make_unsupported_error(format!("{key} = `{value}`"))
                    .with_span(&Span::from_string(format!("{path}, {key}"), value)));
            }
        }
        Ok(())
    }
}

fn matches_pattern(pattern: &str, key: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == key };
    key.strip_prefix(prefix)
        .is_some_and(|tail| (0..=tail.len()).filter_map(|start| tail.get(start..)).any(|it| matches_pattern(rest, it)))
}

/// Rejects, by name, any parameter of a block, a chart or the solver that is neither modelled nor harmless.
pub(crate) fn check_parameters(diagram: &Diagram) -> Result<()> {
    let check_block = |kind: &str, node: &Node, path: &str| {
        let mask = Mask::from_block(node);
        get_schema(kind)
            .map_or(Ok(()), |schema| schema.check_node(node, path, |key| mask.get_parameter_text(key).is_some()))
    };
    for block in &diagram.blocks {
        check_block(&block.kind, block.node, &block.path)?;
        if let Some(chart) = block.chart() {
            SCHEMAS["chart"].check_node(chart, &block.path, |_| false)?;
        }
    }
    for system in &diagram.systems[1..] {
        let path = format!("{}/{}", diagram.path, system.name.trim_end_matches('.').replace('.', "/"));
        check_block("SubSystem", system.node, &path)?;
    }
    let document = diagram.document;
    SCHEMAS["solver"].check_node(&document.solver, &document.name, |_| false)?;
    SCHEMAS["solver"].check_node(&document.settings, &document.name, |_| true)
}
