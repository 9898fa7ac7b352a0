//! Writes small .mdl files.

use std::collections::HashMap;
use std::fmt::Write;

/// A system from lines such as `Gain g Gain=2;SampleTime=1` and `u -> g -> sum:2`. Ports are numbered in their order.
pub(crate) fn build_system(text: &str, inner: &[(&str, String)]) -> String {
    let (mut out, mut ports) = (String::from("System {\n"), HashMap::new());
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let ends: Vec<(&str, &str)> = line.split(" -> ").map(|end| end.split_once(':').unwrap_or((end, "1"))).collect();
        for (index, pair) in ends.windows(2).enumerate() {
            let ((from, out_port), (to, in_port)) = (pair[0], pair[1]);
            let out_port = if index == 0 { out_port } else { "1" };
            writeln!(out, "Line {{\nSrcBlock \"{from}\"\nSrcPort {out_port}\nDstBlock \"{to}\"\nDstPort {in_port}\n}}")
                .unwrap();
        }
        if let ([_], [kind, name, settings @ ..]) = (&ends[..], &line.splitn(3, ' ').collect::<Vec<_>>()[..]) {
            writeln!(
                out,
                "Block {{\nBlockType {kind}\nName \"{name}\"\nPort {}",
                ports.entry(*kind).and_modify(|it| *it += 1).or_insert(1)
            )
            .unwrap();
            for (key, value) in settings.iter().flat_map(|it| it.split(" & ")).filter_map(|it| it.split_once('=')) {
                writeln!(out, "{key} \"{value}\"").unwrap();
            }
            out.extend(inner.iter().filter(|(owner, _)| owner == name).map(|(_, body)| body.as_str()));
            out.push_str("}\n");
        }
    }
    out + "}\n"
}

/// The settings of blocks in the library browser, where they differ from the factory defaults.
const BLOCK_DEFAULTS: [(&str, &str); 7] = [
    ("Sum", "SaturateOnIntegerOverflow off\nInputSameDT off\nOutDataTypeStr \"Inherit: Inherit via internal rule\""),
    (
        "Product",
        "SaturateOnIntegerOverflow off\nInputSameDT off\nOutDataTypeStr \"Inherit: Inherit via internal rule\"",
    ),
    ("DataTypeConversion", "SaturateOnIntegerOverflow off"),
    ("UnitDelay", "SampleTime -1"),
    ("DiscreteIntegrator", "InitialConditionSetting Auto"),
    ("DiscreteTransferFcn", "SampleTime -1"),
    ("Demux", "Outputs 2"),
];

/// A model whose step is one second.
pub(crate) fn build_model(text: &str, inner: &[(&str, String)]) -> String {
    let defaults = BLOCK_DEFAULTS.map(|(kind, values)| format!("Block {{\nBlockType {kind}\n{values}\n}}\n")).concat();
    let settings = format!("Solver FixedStepDiscrete\nFixedStep \"1\"\nBlockParameterDefaults {{\n{defaults}}}");
    format!("Model {{\n{settings}\n{}}}\n", build_system(text, inner))
}

/// One block between the inputs `a`, `b` and so on and the output `y`.
pub(crate) fn build_single_block_model(block: &str, inputs: &[&str]) -> String {
    let (kind, settings) = block.split_once(' ').unwrap_or((block, ""));
    let mut text = format!("{kind} it {settings}\nOutport y\nit -> y\n");
    for ((input, name), port) in inputs.iter().zip('a'..).zip(1..) {
        writeln!(text, "Inport {name} OutDataTypeStr={input}\n{name} -> it:{port}").unwrap();
    }
    build_model(&text, &[])
}

/// A model of one chart `C`, with the input `u` and the output `y`, from lines of these forms:
///
/// `state A.B label`, `and A.B label`, `function f y = f(x)`, `junction A.j`, `history A.h`, `event E`, `data x SCOPE`, and
/// `A: from > to label` for a transition drawn in A, with `*` as the source of a default one. `|` breaks a label's line.
pub(crate) fn build_chart_model(settings: &str, text: &str) -> String {
    let lines: Vec<[&str; 3]> = ["data u INPUT_DATA", "data y OUTPUT_DATA"]
        .into_iter()
        .chain(text.lines().map(str::trim).filter(|line| !line.is_empty()))
        .map(|line| std::array::from_fn(|index| line.splitn(3, ' ').nth(index).unwrap_or("")))
        .collect();
    let last = |path: &str| path.rsplit('.').next().unwrap().to_owned();
    let is_vertex = |kind: &str| !kind.ends_with(':') && !["data", "event"].contains(&kind);
    let id = |name: &str| {
        lines.iter().position(|[kind, path, _]| is_vertex(kind) && last(path) == name).map_or(1, |index| index + 2)
    };
    let has_parallel = |parent: &str| {
        lines.iter().any(|[kind, path, _]| *kind == "and" && path.rsplit_once('.').map_or("", |it| it.0) == parent)
    };
    let decomposition = if has_parallel("") { "SET_CHART" } else { "CLUSTER_CHART" };
    let mut out = format!(
        "Stateflow {{\nchart {{\nid 1\nname \"C\"\ntreeNode [0]\ndecomposition {decomposition}\n{settings}\n}}\n"
    );
    for ([kind, path, rest], number) in lines.iter().zip(2..) {
        let (name, parent) = (last(path), id(path.rsplit('.').nth(1).unwrap_or("")));
        let quoted = |label: &str| label.replace('\\', "\\\\").replace('"', "\\\"").replace(" | ", "\\n");
        let decomposition = if has_parallel(path) { "SET_STATE" } else { "CLUSTER_STATE" };
        let body = match *kind {
            "state" | "and" => {
                let kind = if *kind == "and" { "AND_STATE" } else { "OR_STATE" };
                format!(
                    "state {{\nlabelString \"{name}\\n{}\"\ntype {kind}\ndecomposition {decomposition}\ntreeNode [{parent}]",
                    quoted(rest)
                )
            }
            "function" => format!("state {{\nlabelString \"{rest}\"\ntype FUNC_STATE\ntreeNode [{parent}]"),
            "matlab" => format!(
                "state {{\nlabelString \"{name}\"\ntype FUNC_STATE\ntreeNode [{parent}]\neml {{\nisEML 1\nscript \"{}\"\n}}",
                quoted(rest)
            ),
            "junction" => format!("junction {{\nlinkNode [{parent}]"),
            "history" => format!("junction {{\ntype HISTORY_JUNCTION\nlinkNode [{parent}]"),
            "event" => format!("event {{\nname {name}\nscope LOCAL_EVENT\nlinkNode [{parent}]"),
            "data" => format!("data {{\nname {name}\nscope {rest}\ndataType double\nlinkNode [{parent}]"),
            "message" => format!(
                "data {{\nname {name}\nscope LOCAL_DATA\ndataType double\nlinkNode [{parent}]\nmessage {{\nisMessage 1\n}}"
            ),
            owner => {
                let (to, label) = rest[2..].split_once(' ').unwrap_or((&rest[2..], ""));
                let from = if *path == "*" { String::new() } else { format!("id {}", id(path)) };
                let (label, owner, to) = (quoted(label), id(owner.trim_end_matches(':')), id(to));
                format!(
                    "transition {{\nlabelString \"{label}\"\nlinkNode [{owner}]\nsrc {{\n{from}\n}}\ndst {{\nid {to}\n}}"
                )
            }
        };
        writeln!(out, "{body}\nid {number}\nexecutionOrder {number}\n}}").unwrap();
    }
    build_model("Inport u\nSubSystem C\nOutport y\nu -> C -> y", &[("C", build_system("Inport u\nOutport y", &[]))])
        + &out
        + "}\n"
}
