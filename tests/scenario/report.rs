//! The text of `report.html`. tests/python/test_report.py looks at it in a browser.

use rand::{RngExt, SeedableRng};
use tickwright::scenario::KINDS;
use tickwright_core::config::ConfigTable;
use tickwright_core::diagnostic::Span;
use tickwright_core::system::RandomGenerator;
use tickwright_core::table::{AnalysisOutput, Cell, Table};
use tickwright_report::{AnalysisResult, Results, html};

use super::{create_scenario, run_and_read_table};

fn render_report(kind: &str, swept: &[&str], output: AnalysisOutput) -> String {
    let keys = ConfigTable::new(Span::from_string("", ""), Vec::new());
    let kind = KINDS.iter().find(|known| known.name == kind).unwrap();
    let analysis = AnalysisResult { name: "a".into(), kind, keys, output, requirements: Vec::new() };
    let swept = swept.iter().map(|name| name.to_string()).collect();
    html::render_page(&Results { analyses: vec![analysis], swept, ..Results::default() })
}

fn build_table(columns: &str, rows: usize, mut cell: impl FnMut(usize, &str) -> Cell) -> Table {
    let mut table = Table::new(columns.split(','));
    (0..rows).for_each(|row| table.push(columns.split(',').map(|column| cell(row, column)).collect()));
    table
}

#[test]
fn model_text_is_html_escaped() {
    let directory = create_scenario(r#"inputs = ['{say("<script>&</script>")}']"#, "");
    run_and_read_table(&directory, &[], 1);
    let page = directory.read("results/s/report.html");
    assert!(page.contains("&lt;script&gt;&amp;") && !page.contains("<script"));
}

#[test]
fn report_size_is_bounded() {
    let cell = |row: usize, column: &str| match column {
        "input" => format!("input {}", row / 1000).into(),
        "task" => format!("task {}", row % 100).into(),
        "state" => "running".into(),
        "label" | "of" => "long ".repeat(20).into(),
        _ => row.into(),
    };
    let mut output = AnalysisOutput::from(build_table("input,min,max", 20_000, cell));
    output.extra_tables.push(("witness".into(), build_table("input,of,step,time,label,state", 20_000, cell)));
    output.extra_tables.push(("timeline".into(), build_table("task,state,start,end", 20_000, cell)));
    let page = render_report("delay", &[], output);
    assert!(page.len() < 600_000, "{} bytes", page.len());
    assert!(page.contains("The first 200 of 20000 rows") && page.contains("920 steps left out"));
}

#[test]
fn charts_accept_extreme_values() {
    let numbers = [0.0, 1.0, 1.0 + 1e-15, -3.5, 1e-320, 1e-140, 1e18, 1e149, 1e308, f64::INFINITY, f64::NAN];
    let mut random = RandomGenerator::seed_from_u64(1);
    for round in 0..300 {
        let few: Vec<f64> = (0..3).map(|_| numbers[random.random_range(0..numbers.len())]).collect();
        let mut cell = |row: usize, column: &str| match column {
            "measure" | "task" => "m".into(),
            "state" => "running".into(),
            "n" if round % 2 == 0 => row.into(),
            _ => few.get(random.random_range(0..4)).copied().into(),
        };
        let mut output = AnalysisOutput::from(build_table("n,measure,estimate,low,high,min,max", round % 5, &mut cell));
        output.extra_tables.push(("histogram".into(), build_table("n,measure,low,high,count", round % 4, &mut cell)));
        output.extra_tables.push(("timeline".into(), build_table("n,task,state,start,end", round % 3, &mut cell)));
        for kind in ["delay", "estimate"] {
            assert!(!render_report(kind, &["n"], output.clone()).contains("cannot be drawn"), "round {round}: {few:?}");
        }
    }
}

#[test]
fn small_graphs_render_all_nodes_and_edges() {
    let mut random = RandomGenerator::seed_from_u64(1);
    for round in 0..100 {
        let (nodes, edges) = (random.random_range(1..8), random.random_range(0..14));
        let mut dot: String = (0..nodes).map(|node| format!("{node} [label=\"<{node}>\"];\n")).collect();
        for _ in 0..edges {
            let (from, to) = (random.random_range(0..nodes), random.random_range(0..nodes));
            dot += &format!("{from} -> {to} [label=\"{}\"];\n", ["", "a\\\"b"][random.random_range(0..2)]);
        }
        let files = vec![("dot".into(), format!("digraph {{\n{dot}}}"))];
        let page = render_report("graph", &[], AnalysisOutput { files, ..AnalysisOutput::default() });
        let drawn = (page.matches("<rect").count(), page.matches("<path").count());
        assert_eq!(drawn, (nodes, edges), "round {round}:\n{dot}");
        assert!(page.contains("&lt;0&gt;") && !page.contains("NaN"), "round {round}:\n{dot}");
    }
}

#[test]
fn a_sampled_result_is_shown_as_no_proof() {
    // The state `{at(1)}` is reachable, but ticks of 2 skip it.
    let model = "tmod M is pr NAT-TIME-DOMAIN . op at : Time -> System . vars T R : Time .
        crl [tick] : {at(T)} => {at(T + R)} in time R if R <= 10 monus T [nonexec] . endtm";
    for bound in ["", "until = 4"] {
        let text = format!(
            "model = 'm.rtmaude'\ninitial = '{{at(0)}}'\ntick = 'def 2'\n\
             [[analysis]]\nkind = 'invariant'\nnever = '{{at(1)}}'\n{bound}"
        );
        let directory = super::TestDirectory::with_files(&[("m.rtmaude", model), ("s.toml", &text)]);
        for options in [&[][..], &["--quiet"], &["--check", "--quiet"]] {
            let run = super::run_scenario(&directory, options);
            assert!(run.stdout.contains("invariant is no proof"), "{}{}", run.stdout, run.stderr);
        }
        assert!(directory.read("results/s/report.html").contains("which is no proof</h2>"));
    }
}
