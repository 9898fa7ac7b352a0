//! `--junit`, `--markdown`, `--json` and `--report`.

use serde_json::{Value, json};

use crate::{assert_rejected, create_scenario, run_scenario};

const OPTIONS: [&str; 6] = ["--junit", "ci/r.xml", "--markdown", "ci/r.md", "--json", "ci/r.json"];

#[test]
fn a_run_reports_each_requirement() {
    let top = "inputs = [{ term = '{wait(3)}', name = 'a|<b>' }]";
    let directory = create_scenario(top, "require = ['max < 3', 'min > 0']");
    assert_eq!(run_scenario(&directory, &OPTIONS).status, 1);
    let junit = directory.read("ci/r.xml");
    assert!(junit.contains(r#"tests="3" failures="1" errors="0""#), "{junit}");
    assert!(junit.contains(r#"name="d requires max &lt; 3"><failure message="max is 3 for a|&lt;b&gt;">"#), "{junit}");
    assert!(directory.read("ci/r.md").contains(r"| a\|\<b\> | 1 | 3 | 3 |"));
    let summary: Value = serde_json::from_str(&directory.read("ci/r.json")).unwrap();
    assert_eq!([&summary["status"], &summary["tables"]["d"][0]["max"]], [&json!(1), &json!(3)]);
    assert_eq!(summary["checks"][2]["outcome"], "passed");
}

#[test]
fn an_error_replaces_the_summaries_of_an_earlier_run() {
    let directory = create_scenario("initial = '{wait(3)}'", "");
    assert_eq!(run_scenario(&directory, &OPTIONS).status, 0);
    assert_eq!(run_scenario(&directory, &[&OPTIONS[..], &["--set", "scael=2"]].concat()).status, 2);
    let junit = directory.read("ci/r.xml");
    assert!(junit.contains(r#"errors="1""#) && junit.contains("unknown parameter `scael`"), "{junit}");
}

#[test]
fn a_summary_never_replaces_an_input() {
    let directory = create_scenario("initial = '{wait(3)}'", "");
    assert_rejected(run_scenario(&directory, &["--json", "wait.rtmaude"]), &["which is an input"]);
    assert!(directory.read("wait.rtmaude").contains("tmod WAIT"));
}

#[test]
fn a_comparison_reports_each_file_and_shows_both_sides() {
    let directory = create_scenario("initial = '{wait(3)}'", "witness = false");
    run_scenario(&directory, &["--out", "old"]);
    run_scenario(&directory, &["--out", "new", "--set", "scale=7"]);
    for command in [&["compare", "old", "new"][..], &["run", "s.toml", "--check", "--out", "old", "--set", "scale=7"]] {
        assert_eq!(directory.run(&[command, &OPTIONS, &["--report", "ci/r.html"]].concat()).status, 1);
        let junit = directory.read("ci/r.xml");
        assert!(junit.contains(r#"name="compare d.csv"><failure message="column: min; old: 3; new: 21"#), "{junit}");
        let page = directory.read("ci/r.html");
        assert!(page.contains("<h3>old</h3>") && page.contains("side = new"), "{page}");
    }
}

#[test]
fn labels_stay_distinct_and_the_threshold_is_drawn() {
    let names = (0..6).map(|index| format!("aLongParameterName{index}")).collect::<Vec<_>>();
    let values = |index| if index < 4 { "[1]" } else { "[1, 2]" };
    let parameters: String =
        names.iter().enumerate().map(|(index, name)| format!("{name} = {}\n", values(index))).collect();
    let model = crate::MODEL.replace("ops scale", &format!("ops {} scale", names.join(" ")));
    let scenario = format!(
        "model = 'm.maude'\ninitial = '{{wait(3)}}'\n[parameters]\n{parameters}[[analysis]]\nkind = 'delay'\n\
         to = '{{done}}'\nrequire = 'max <= 7'"
    );
    let directory = crate::TestDirectory::with_files(&[("m.maude", &model), ("s.toml", &scenario)]);
    run_scenario(&directory, &[]);
    let page = directory.read("results/s/report.html");
    for expected in ["1, 1, 1, 1, 1, 2", "1, 1, 1, 1, 2, 1", "The red line marks the required 7."] {
        assert!(page.contains(expected), "{expected}");
    }
}
