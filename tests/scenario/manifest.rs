//! Which files of a results directory a run replaces, removes and leaves intact.

use serde_json::{Value, json};

use super::{TestDirectory, assert_rejected, create_scenario, run_scenario};

const LAMP: &str = "module lamp
monitored variables   button : bool;
controlled variables  light : {Off, On};
definitions
  var light initially Off := if button' then On else Off fi
end module";
const PASSING_SUITE: &str = "button,light\n1,On\n";
const USER_TABLE: &str = "meeting,room\nreview,4\n";
const AUTOMATON: &str = "des (0, 1, 2)\n(0, \"a\", 1)\n";

fn create_replay(keys: &str) -> TestDirectory {
    let text = format!("model = 'lamp.sal'\n[[analysis]]\nkind = 'replay'\n{keys}");
    let failing_suite = "button,light\n1,Off\n";
    TestDirectory::with_files(&[
        ("lamp.sal", LAMP),
        ("s.toml", &text),
        ("good.csv", PASSING_SUITE),
        ("bad.csv", failing_suite),
    ])
}

fn list_results(directory: &TestDirectory) -> Vec<String> {
    let entries = directory.path("results/s").read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_suite_is_not_replaced() {
    let directory = create_replay("name = 'good'\nsuite = 'good.csv'");
    assert_rejected(run_scenario(&directory, &["--out", "."]), &["good.csv, which is an input"]);
    assert_eq!(directory.read("good.csv"), PASSING_SUITE);
}

#[test]
fn a_second_model_is_not_replaced_even_if_an_earlier_run_wrote_it() {
    let graph = "model = 'm.aut'\n[[analysis]]\nkind = 'graph'\n";
    let directory = TestDirectory::with_files(&[("m.aut", AUTOMATON), ("s.toml", graph)]);
    assert_eq!(run_scenario(&directory, &["--out", "."]).status, 0);
    let exported = directory.read("graph.aut");
    directory.write("m.aut", AUTOMATON.replace("\"a\"", "\"b\""));
    directory.write("s.toml", format!("{graph}[[analysis]]\nkind = 'equivalence'\nwith.model = 'graph.aut'"));
    assert_rejected(run_scenario(&directory, &["--out", "."]), &["graph.aut, which is an input"]);
    assert_eq!(run_scenario(&directory, &["--out", ".", "--set", "graph.files=['dot']"]).status, 1);
    assert_eq!(directory.read("graph.aut"), exported);
}

#[test]
fn a_file_that_is_not_a_result_is_not_replaced() {
    let directory = TestDirectory::with_files(&[("tasks.csv", "name,period,wcet\na,10,2\n"), ("m.aut", AUTOMATON)]);
    for (index, (model, name, content)) in [
        ("tasks.csv", "schedule.csv", USER_TABLE),
        ("tasks.csv", "schedule.timeline.csv", USER_TABLE),
        ("tasks.csv", "report.html", "<h1>Annual report</h1>"),
        ("tasks.csv", "manifest.json", r#"{"name": "app"}"#),
        ("m.aut", "graph.dot", "digraph {\n}\n"),
    ]
    .into_iter()
    .enumerate()
    {
        let path = format!("{index}/{name}");
        directory.write(&path, content);
        directory.write("s.toml", "model = 'm.aut'\n[[analysis]]\nkind = 'graph'");
        let file = if model == "m.aut" { "s.toml" } else { model };
        assert_rejected(directory.run(&["run", file, "--out", &index.to_string()]), &[name]);
        assert_eq!(directory.read(&path), content);
        assert_eq!(directory.path(&index.to_string()).read_dir().unwrap().count(), 1);
    }
}

#[test]
fn a_listed_file_with_other_columns_is_neither_replaced_nor_removed() {
    let directory = create_scenario("initial = '{wait(1)}'", "");
    assert_eq!(run_scenario(&directory, &[]).status, 0);
    directory.write("results/s/d.witness.csv", USER_TABLE);
    assert_rejected(run_scenario(&directory, &[]), &["d.witness.csv, which is not a result"]);
    assert_eq!(run_scenario(&directory, &["--set", "d.witness=false"]).status, 0);
    assert_eq!(directory.read("results/s/d.witness.csv"), USER_TABLE);
}

#[test]
fn stale_files_are_removed_in_both_formats() {
    for is_format_1 in [false, true] {
        let directory = create_replay("suite = 'good.csv'");
        assert_eq!(run_scenario(&directory, &["--set", "replay.suite='bad.csv'"]).status, 1);
        assert!(directory.path("results/s/replay.differences.csv").exists());
        if is_format_1 {
            std::fs::remove_file(directory.path("results/s/manifest.json")).unwrap();
        }
        directory.write("results/s/replay.notes.txt", "keep");
        assert_eq!(run_scenario(&directory, &[]).status, 0);
        assert_eq!(list_results(&directory), ["manifest.json", "replay.csv", "replay.notes.txt", "report.html"]);
        assert_eq!(run_scenario(&directory, &["--check"]).status, 0);
    }
}

#[test]
fn a_format_1_table_with_other_parameters_is_replaced_after_a_spreadsheet_saved_it() {
    let directory = create_scenario("initial = '{wait(1)}'", "");
    directory.write("results/s/d.csv", "\u{feff}scale;min;max;max_arriving;coverage\r\n2;2;2;2;complete\r\n");
    assert_eq!(run_scenario(&directory, &[]).status, 0);
    assert!(directory.read("results/s/d.csv").starts_with("min,"));
}

#[test]
fn a_renamed_analysis_loses_its_files_and_another_scenario_keeps_its_own() {
    let directory = create_scenario("initial = '{wait(1)}'", "witness = false");
    let rename_analysis = |name: &str| directory.read("s.toml").replace("name = 'd'", &format!("name = '{name}'"));
    directory.write("other.toml", rename_analysis("other"));
    assert_eq!(run_scenario(&directory, &[]).status, 0);
    assert_eq!(directory.run(&["run", "other.toml", "--out", "results/s"]).status, 0);
    directory.write("s.toml", rename_analysis("renamed"));
    assert_eq!(run_scenario(&directory, &[]).status, 0);
    assert_eq!(list_results(&directory), ["manifest.json", "other.csv", "renamed.csv", "report.html"]);
}

#[test]
fn the_manifest_and_the_report_record_the_overrides() {
    let directory = create_scenario("initial = '{wait(1)}'", "");
    assert_eq!(run_scenario(&directory, &["--seed", "7", "--set", "scale=3"]).status, 0);
    let manifest: Value = serde_json::from_str(&directory.read("results/s/manifest.json")).unwrap();
    assert_eq!(
        json!(["format", "scenario", "seed", "overrides", "files"].map(|key| &manifest[key])),
        json!([2, "s.toml", 7, ["scale=3"], ["d.csv", "d.witness.csv", "report.html"]])
    );
    let report = directory.read("results/s/report.html");
    assert!(report.contains("<code>seed 7</code><code>scale=3</code>"));
}

#[test]
fn an_invalid_manifest_is_rejected() {
    let directory = create_scenario("initial = '{wait(1)}'", "");
    assert_eq!(run_scenario(&directory, &[]).status, 0);
    let manifest = directory.read("results/s/manifest.json");
    for (old, new, message) in [
        ("\"report.html\"", "\"../../s.toml\"", "`../../s.toml` is not a file name"),
        ("\"format\": 2", "\"format\": 3", "has format 3; expected 2"),
        ("\"seed\"", "<<<<<<< HEAD", "is not a results manifest"),
    ] {
        directory.write("results/s/manifest.json", manifest.replace(old, new));
        assert_rejected(run_scenario(&directory, &[]), &[message]);
    }
}
