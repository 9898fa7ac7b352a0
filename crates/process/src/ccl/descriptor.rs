//! The CCL language: its keys and its analysis, `dataflow`.

use tickwright_core::config::ConfigValue;
use tickwright_core::descriptor::ValueType::{Text, Texts};
use tickwright_core::descriptor::{Aggregate, AnalysisKind, Column, Diagram, Key, TableSchema};
use tickwright_core::diagnostic::Result;
use tickwright_core::language::{Language, ModelAnalysis, list_kinds};
use tickwright_core::model::AnalysisRequest;
use tickwright_core::table::AnalysisOutput;

use super::{CclModel, dataflow};

pub const LANGUAGE: Language = Language {
    keys: &[
        Key::new("external", Texts, "The CCL queues to move out of the model."),
        Key::new("internal", Texts, "The `:ext` queues to bring into the model."),
    ],
    list_kinds: || list_kinds(ANALYSES),
    ..Language::new(&["ccl"], super::open_model)
};

pub(super) const ANALYSES: &[ModelAnalysis<CclModel>] = &[(&DATAFLOW, run_dataflow)];

const DATAFLOW: AnalysisKind = AnalysisKind {
    keys: &[&[Key::new("of", Text, "The nlists whose data flow to draw.")]],
    table: TableSchema::main(&[&[
        Column::number("submodel").key(),
        Column::text("process").key(),
        Column::text("operation").key(),
        Column::text("queue"),
        Column::flag("external"),
    ]]),
    headline: &[("submodels", Aggregate::Max("submodel"))],
    diagram: Diagram::new("Data flow", "Dashed arrows leave the model. "),
    ..AnalysisKind::new("dataflow")
};

fn run_dataflow(model: &CclModel, mut request: AnalysisRequest) -> Result<Option<AnalysisOutput>> {
    let of = request.keys.take_optional("of", ConfigValue::into_text)?;
    request.keys.reject_unknown_keys()?;
    let mut network = model.build_network(request.parameters)?;
    let root = network.compile_root(of.as_ref())?;
    Ok(Some(dataflow::build_diagram(&network.program, root)))
}
