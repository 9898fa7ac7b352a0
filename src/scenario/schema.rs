//! Generates the JSON Schema (draft 7) of scenario files from the descriptors of languages and analyses.

use itertools::Itertools;
use serde_json::{Map, Value, json};
use tickwright_core::descriptor::Key;
use tickwright_core::descriptor::ValueType::{self, Amount, Any, AnyOf, Count, List, Table, Text, Texts};
use tickwright_core::language::Language;

use super::KINDS;
use crate::scenario::languages::LANGUAGES;

const INPUT_KEYS: &[Key] = &[
    Key::new("term", Text, "An initial state.").required(),
    Key::new("weight", Amount, "1 by default. Weights are normalised."),
    Key::new("name", Text, "The name of this input in the tables."),
];

/// The top-level keys of every language.
const SCENARIO_KEYS: &[Key] = &[
    Key::new("model", Texts, "The model's file or files, relative to this one.").required(),
    Key::new("initial", Text, "The initial state."),
    Key::new(
        "inputs",
        AnyOf(&[Text, List(&AnyOf(&[Text, Table(INPUT_KEYS)]))]),
        "Weighted initial states, or a CSV file with the columns term, weight and name.",
    ),
    Key::new("seed", Count, "The seed of simulations; 0 by default."),
    Key::new("clock", Text, "The expression that reads the time from a state, for every simulation."),
    Key::new("parameters", ValueType::Map(&Any), "Values for the model's parameters. A list sweeps."),
    Key::new("analysis", List(&Any), "The analyses to run, in order."),
];

/// The keys of every kind of analysis.
const ANALYSIS_KEYS: &[Key] = &[
    Key::new("name", Text, "Names the result files; by default the kind."),
    Key::new("kind", Text, "The kind of analysis.").required(),
    Key::new("require", Texts, "Tests on every row, such as \"max <= 200\"."),
];

pub fn generate_schema() -> String {
    let mut schema = build_object(SCENARIO_KEYS.iter().chain(LANGUAGES.iter().flat_map(|language| language.keys)));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "tickwright scenario".into();
    schema["not"] = json!({ "required": ["initial", "inputs"] });
    schema["properties"]["parameters"]["additionalProperties"] = json!({ "minItems": 1, "uniqueItems": true });
    schema["properties"]["analysis"]["minItems"] = 1.into();
    schema["properties"]["analysis"]["items"] = build_analysis();
    let with_parameters = LANGUAGES.iter().copied().filter(|language| !language.parameters.is_empty());
    schema["allOf"] = with_parameters.map(build_parameter_rule).collect();
    format!("{schema:#}\n")
}

/// Lists every key for completion in editors, and restricts the keys and their types by `kind`.
fn build_analysis() -> Value {
    let names = KINDS.iter().map(|kind| kind.name).unique().collect_vec();
    let mut schema = build_object(ANALYSIS_KEYS.iter());
    schema["properties"]["kind"]["enum"] = json!(names);
    for key in KINDS.iter().flat_map(|kind| kind.iter_keys()).unique_by(|key| key.name) {
        schema["properties"][key.name] = json!({ "description": key.description });
    }
    let build_rule = |name: &&str| {
        let keys = KINDS.iter().filter(|kind| kind.name == *name).flat_map(|kind| kind.iter_keys());
        let condition = json!({ "properties": { "kind": { "const": name } }, "required": ["kind"] });
        json!({ "if": condition, "then": build_object(ANALYSIS_KEYS.iter().chain(keys)) })
    };
    schema["allOf"] = names.iter().map(build_rule).collect();
    schema
}

/// Types the parameters of `language` where `model` has one of its extensions. Each may be swept over a list.
fn build_parameter_rule(language: &Language) -> Value {
    let pattern = format!(r"\.({})$", language.extensions.join("|"));
    let build_property = |key: &Key| {
        let value = build_type(key.value_type);
        let types = json!([value, { "type": "array", "items": value }]);
        (key.name.to_owned(), json!({ "description": key.description, "anyOf": types }))
    };
    let properties: Map<_, _> = language.parameters.iter().map(build_property).collect();
    json!({
        "if": { "properties": { "model": { "type": "string", "pattern": pattern } } },
        "then": { "properties": { "parameters": { "properties": properties } } },
    })
}

/// The first of several keys with one name applies.
fn build_object<'a>(keys: impl Iterator<Item = &'a Key>) -> Value {
    let keys = keys.unique_by(|key| key.name).collect_vec();
    let build_property = |key: &&Key| {
        let mut property = build_type(key.value_type);
        property["description"] = key.description.into();
        (key.name.to_owned(), property)
    };
    let properties: Map<_, _> = keys.iter().map(build_property).collect();
    let required = keys.iter().filter(|key| key.is_required).map(|key| key.name).collect_vec();
    json!({ "type": "object", "required": required, "additionalProperties": false, "properties": properties })
}

fn build_type(value_type: ValueType) -> Value {
    match value_type {
        Text => json!({ "type": "string" }),
        Texts | ValueType::Condition => json!({ "type": ["string", "array"], "items": { "type": "string" } }),
        Count => json!({ "type": "integer", "minimum": 0 }),
        Amount => json!({ "type": ["number", "string"], "minimum": 0 }),
        ValueType::Interval => {
            json!({ "type": "array", "minItems": 2, "maxItems": 2, "items": { "type": ["number", "string"] } })
        }
        ValueType::Flag => json!({ "type": "boolean" }),
        ValueType::Choice(names) => json!({ "enum": names }),
        List(item) => json!({ "type": "array", "items": build_type(*item) }),
        Table(keys) => build_object(keys.iter()),
        ValueType::Map(value) => json!({ "type": "object", "additionalProperties": build_type(*value) }),
        AnyOf(types) => json!({ "anyOf": types.iter().copied().map(build_type).collect_vec() }),
        Any => json!({}),
    }
}
