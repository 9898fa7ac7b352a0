//! Keys, sweeps, `--set` and `require`.

use super::{assert_rejected, create_scenario, run_and_read_table, run_scenario};

const START: &str = "initial = '{wait(10)}'";
const SWEEP: &str = "initial = '{wait(10)}'\n[parameters]\nscale = [2, 1]\nextra = [0, 1_000, 0x10]";

#[test]
fn reports_no_break_space() {
    assert_rejected(
        run_scenario(&create_scenario("initial\u{a0}= '{wait(2)}'", ""), &[]),
        &["a no-break space here, U+00A0"],
    );
}

#[test]
fn sweep_order_is_independent_of_thread_count() {
    let expected = ["scale,extra,min", "2,0,20", "2,1000,1020", "2,16,36", "1,0,10", "1,1000,1010", "1,16,26"];
    for jobs in ["1", "3"] {
        assert_eq!(run_and_read_table(&create_scenario(SWEEP, ""), &["--jobs", jobs], 3), expected);
    }
}

#[test]
fn set_changes_parameters_and_keys() {
    assert_eq!(run_and_read_table(&create_scenario(START, ""), &["--set", "scale=3"], 1), ["min", "30"]);
    assert_eq!(
        run_and_read_table(&create_scenario(START, ""), &["--set", "scale=[3, 4]"], 2),
        ["scale,min", "3,30", "4,40"]
    );
    assert_eq!(
        run_and_read_table(&create_scenario(START, ""), &["--set", "d.within=9", "--set", "d.to=[go]"], 1),
        ["min", "inf"]
    );
    let narrowed = run_and_read_table(&create_scenario(SWEEP, ""), &["--set", "scale=5", "--set=extra = 1"], 3);
    assert_eq!(narrowed, ["scale,extra,min", "5,1,51"]);
    assert_rejected(run_scenario(&create_scenario(START, ""), &["--set", "scale"]), &["expected NAME=VALUE"]);
    assert_rejected(
        run_scenario(&create_scenario(START, ""), &["--set", "scael=2"]),
        &["--set", "did you mean `scale`?"],
    );
}

#[test]
fn errors_report_source_locations() {
    for (top, keys, parts) in [
        ("sede = 1", "", &["unknown key `sede`", "s.toml:3:1", "did you mean `seed`?"][..]),
        ("seed = -1", "", &["expected a whole number", "s.toml:3:8"]),
        ("seed = ", "", &["s.toml:3:8"]),
        ("", "witin = 3", &["unknown key `witin`", "did you mean `within`?"]),
        ("", "[[analysis]]\nkind = 'dely'", &["unknown kind of analysis `dely`", "did you mean `delay`?"]),
        ("", "[[analysis]]\nKind = 'delay'", &["unknown key `Kind`", "did you mean `kind`?"]),
        ("", "[[analysis]]\nkind = 'delay'\nname = 'D'", &["two analyses are named `D`"]),
        ("", "[[analysis]]\nkind = 'delay'\nname = '../up'", &["this cannot name a file"]),
        ("", "from = \"{wait(\\u0031) oops}\"", &["s.toml:8:"]),
        ("inputs = ['{done}']", "", &["either `initial` or `inputs`"]),
        ("[parameters]\nscale = []", "", &["`scale` is swept over no values"]),
        ("[parameters]\nscale = [1, 2, 1.0]", "", &["`scale` is swept over this value twice"]),
        ("[parameters]\nscale = [1, 'x', 'y']", "", &["the sweep was at scale = x"]),
        ("", "require = 'max <'", &["expected a comparison"]),
        ("", "require = 'min > 0 or mux < 1'", &["no column `mux`", "did you mean `max`?"]),
    ] {
        let directory = create_scenario(&format!("{START}\n{top}"), keys);
        assert_rejected(run_scenario(&directory, &[]), parts);
        assert!(!directory.path("results").exists());
    }
}

#[test]
fn accepts_uppercase_kind_and_non_ascii_name() {
    let directory = create_scenario(START, "[[analysis]]\nkind = 'Deadlock'\ndone = '{done}'\nname = \"cafe\\u0301\"");
    assert_eq!(run_scenario(&directory, &[]).status, 0);
    assert!(directory.read("results/s/cafe\u{301}.csv").starts_with("deadlock,"));
}

#[test]
fn misspelled_key_is_rejected_before_any_analysis_runs() {
    let directory = create_scenario("initial = '{count(0)}'", "[[analysis]]\nkind = 'delay'\nwitin = 3");
    assert_rejected(
        run_scenario(&directory, &["--max-states", "10"]),
        &["unknown key `witin`", "did you mean `within`?"],
    );
}

#[test]
fn missing_model_suggests_similar_file_name() {
    let directory = create_scenario(START, "");
    directory.write("s.toml", "model = 'wiat.rtmaude'");
    assert_rejected(run_scenario(&directory, &[]), &["cannot read wiat.rtmaude", "did you mean `wait.rtmaude`?"]);
}

#[test]
fn rejects_input_beyond_documented_limits() {
    let values = format!("{:?}", (0..400).collect::<Vec<_>>());
    let sweep = create_scenario(&format!("{START}\n[parameters]\nscale = {values}\nextra = {values}"), "");
    assert_rejected(run_scenario(&sweep, &[]), &["the sweep has more than 100000 points"]);
    let nested = create_scenario(&format!("seed = {}{}", "[".repeat(100_000), "]".repeat(100_000)), "");
    let rejected = run_scenario(&nested, &[]);
    assert!(rejected.stderr.len() < 2000);
    assert_rejected(rejected, &["s.toml:2", "recurs"]);
    assert_rejected(run_scenario(&create_scenario(&"#".repeat(17 << 20), ""), &[]), &["s.toml is larger than 16"]);
}

#[test]
fn accepts_bom_crlf_and_utf16() {
    let directory = create_scenario("initial = '''\n{wait(\n10)}'''", "");
    let text = directory.read("s.toml").replace('\n', "\r\n");
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16] {
        directory.write("s.toml", bytes);
        assert_eq!(run_and_read_table(&directory, &[], 1), ["min", "10"]);
    }
}

#[test]
fn require_determines_exit_status() {
    let top = "inputs = [{ term = '{wait(1)}', name = 'short' }, { term = '{wait(9)}', name = 'long', weight = 9 }]";
    for (require, failure) in [
        ("'max <= 9'", None),
        ("'max<9'", Some("max is 9 for long")),
        ("'1 <= min <= max < inf'", None),
        ("'short.max == 1 and weight >= 10%'", None),
        ("'short.max > long.max'", Some("short.max is 1 and long.max is 9")),
        ("\"max < 2 or input == 'long'\"", None),
        ("['max < 10', 'min > 1']", Some("min is 1 for short")),
        ("'max < 10'\nfrom = '[say]'", Some("max is empty for short")),
    ] {
        let directory = create_scenario(top, &format!("require = {require}"));
        let run = run_scenario(&directory, &["--quiet"]);
        assert_eq!(run.status, i32::from(failure.is_some()), "{require}: {}", run.stderr);
        assert!(failure.map_or(run.stdout.is_empty(), |failure| run.stdout.contains(failure)), "{}", run.stdout);
        assert!(directory.path("results/s/d.csv").exists());
    }
}

#[test]
fn check_compares_and_writes_nothing() {
    let directory = create_scenario(START, "require = 'max < 25'");
    assert_eq!(run_scenario(&directory, &["--check"]).status, 1);
    assert!(!directory.path("results").exists());
    let before = run_and_read_table(&directory, &[], 9);
    assert_eq!(run_scenario(&directory, &["--check"]).status, 0);
    let changed = run_scenario(&directory, &["--check", "--set", "scale=2"]);
    assert!(changed.status == 1 && changed.stdout.contains("higher by 10"), "{}", changed.stdout);
    assert_eq!(run_scenario(&directory, &["--check", "--set", "scale=2", "--worse", "lower"]).status, 0);
    assert_eq!(run_scenario(&directory, &["--check", "--set", "scale=3", "--worse", "lower"]).status, 1);
    assert_eq!(directory.read("results/s/d.csv").lines().collect::<Vec<_>>(), before);
}
