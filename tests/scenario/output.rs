//! What is written, and what is left when writing or the run fails.

use std::collections::BTreeMap;

use super::{TestDirectory, assert_rejected, create_scenario, run_and_read_table, run_scenario};

/// The visible files among the results, with their content.
fn snapshot_results(directory: &TestDirectory) -> BTreeMap<String, String> {
    let entries = directory.path("results/s").read_dir().unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let visible = names.filter(|name| !name.starts_with('.'));
    visible.map(|name| (name.clone(), directory.read(&format!("results/s/{name}")))).collect()
}

fn create_scenario_with_results() -> (TestDirectory, BTreeMap<String, String>) {
    let directory = create_scenario("initial = '{wait(10)}'", "");
    run_and_read_table(&directory, &[], 1);
    let before = snapshot_results(&directory);
    assert_eq!(before.keys().collect::<Vec<_>>(), ["d.csv", "d.witness.csv", "manifest.json", "report.html"]);
    (directory, before)
}

#[test]
fn csv_escapes_spreadsheet_formulas() {
    let names = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-3", "a=b"];
    let inputs =
        names.iter().enumerate().map(|(index, name)| format!("{{ term = '{{wait({index})}}', name = '{name}' }},"));
    let directory = create_scenario(&format!("inputs = [{}]", inputs.collect::<String>()), "");
    assert_eq!(run_and_read_table(&directory, &[], 1), ["input", "'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "-3", "a=b"]);
    assert_eq!(run_scenario(&directory, &["--check"]).status, 0);
}

#[test]
fn limit_exits_with_status_3_and_writes_nothing() {
    let (directory, before) = create_scenario_with_results();
    directory.write("s.toml", directory.read("s.toml").replace("wait(10)", "count(0)"));
    for jobs in ["1", "2"] {
        let run = run_scenario(&directory, &["--max-states", "50", "--set", "scale=[1,2,3]", "--jobs", jobs]);
        assert!(run.status == 3 && run.stderr.contains("the sweep was at scale = 1"), "{}", run.stderr);
        assert_eq!(snapshot_results(&directory), before);
    }
}

#[test]
fn results_never_overwrite_inputs() {
    let directory = create_scenario("inputs = 'd.csv'", "");
    directory.write("d.csv", "term\n{wait(1)}\n");
    assert_rejected(run_scenario(&directory, &["--out", "."]), &["d.csv, which is an input"]);
    directory.write("s.toml", directory.read("s.toml").replace("d.csv", "d.timeline.csv"));
    std::fs::rename(directory.path("d.csv"), directory.path("d.timeline.csv")).unwrap();
    assert_eq!(run_scenario(&directory, &["--out", "."]).status, 0);
    assert_eq!(directory.read("d.timeline.csv"), "term\n{wait(1)}\n");
}

#[test]
fn stale_witness_is_removed() {
    let directory =
        create_scenario("initial = '{wait(1)}'", "[[analysis]]\nname = 'safe'\nkind = 'invariant'\nnever = '{done}'");
    assert_eq!(run_scenario(&directory, &[]).status, 1);
    assert!(snapshot_results(&directory).contains_key("safe.witness.csv"));
    assert_eq!(run_scenario(&directory, &["--set", "safe.never={wait(2)}"]).status, 0);
    assert!(!snapshot_results(&directory).contains_key("safe.witness.csv"));
}

#[test]
fn unwritable_directory_reports_error_and_prints_tables() {
    let run = run_scenario(&create_scenario("initial = '{wait(123)}'", ""), &["--out", "s.toml/out"]);
    assert!(run.stdout.contains("123"));
    assert_rejected(run, &["cannot write s.toml/out"]);
}

#[test]
fn init_never_overwrites_files() {
    let directory = TestDirectory::with_files(&[("service.rtmaude", "mine")]);
    assert_rejected(directory.run(&["init"]), &["service.rtmaude exists already"]);
    assert_eq!(directory.read("service.rtmaude"), "mine");
    assert!(!directory.path("service.toml").exists());
}

#[test]
fn completions_include_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(TestDirectory::with_files(&[]).run(&["completions", shell]).stdout.contains("max-states"));
    }
}

#[cfg(unix)]
mod unix {
    use std::process::{Command, Output, Stdio};

    use super::*;

    /// Runs a shell line in which `$0` is the program.
    fn create_shell_command(directory: &TestDirectory, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", line, env!("CARGO_BIN_EXE_tickwright")]).current_dir(directory.path(""));
        command.env_remove("NO_COLOR");
        command
    }

    fn decode_stderr(output: &Output) -> &str {
        std::str::from_utf8(&output.stderr).unwrap()
    }

    /// Under this cap on the size of a file, the CSV files fit and the report does not.
    const CAPPED: &str = "ulimit -c 0; ulimit -f 2; exec \"$0\" run s.toml --set scale=2";

    #[test]
    fn full_disk_preserves_previous_results() {
        let (directory, before) = create_scenario_with_results();
        let output = create_shell_command(&directory, &format!("trap '' XFSZ; {CAPPED}")).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(decode_stderr(&output).contains("cannot write results/s/report.html"), "{}", decode_stderr(&output));
        assert_eq!(snapshot_results(&directory), before);
        assert_eq!(directory.path("results/s").read_dir().unwrap().count(), before.len());
    }

    #[test]
    fn kill_during_write_preserves_previous_results() {
        let (directory, before) = create_scenario_with_results();
        assert_eq!(create_shell_command(&directory, CAPPED).output().unwrap().status.code(), None);
        assert_eq!(snapshot_results(&directory), before);
        assert_eq!(run_and_read_table(&directory, &["--set", "scale=2"], 1), ["min", "20"]);
    }

    #[test]
    fn broken_pipe_is_not_an_error() {
        let directory = create_scenario("initial = '{wait(10)}'", "");
        directory.write("m.maude", "reduce in NAT : 2 ^ 1000 .");
        for line in ["\"$0\" run s.toml", "\"$0\" run m.maude", "\"$0\" schema", "\"$0\" completions bash"] {
            let (_, writer) = std::io::pipe().unwrap();
            let output = create_shell_command(&directory, line).stdout(writer).output().unwrap();
            assert_eq!((output.status.code(), decode_stderr(&output)), (Some(0), ""), "{line}");
        }
        assert!(directory.path("results/s/d.csv").exists());
    }

    #[test]
    fn color_requires_terminal_and_respects_no_color() {
        let directory = create_scenario("initial = '{wait(10)}'", "");
        for (variables, coloured) in [("", false), ("CLICOLOR_FORCE=1", true), ("CLICOLOR_FORCE=1 NO_COLOR=1", false)] {
            for arguments in ["run s.toml", "run missing.toml 2>&1"] {
                let output =
                    create_shell_command(&directory, &format!("{variables} \"$0\" {arguments}")).output().unwrap();
                assert_eq!(output.stdout.contains(&0x1b), coloured, "{variables} {arguments}");
            }
        }
    }

    #[test]
    fn sigint_exits_with_status_3_and_writes_nothing() {
        let directory = create_scenario("initial = '{count(0)}'", "");
        assert!(create_shell_command(&directory, "mkfifo piped.toml").status().unwrap().success());
        let child =
            create_shell_command(&directory, "exec \"$0\" run piped.toml").stderr(Stdio::piped()).spawn().unwrap();
        // This waits until the program reads its scenario, by when it is ready for the signal.
        directory.write("piped.toml", directory.read("s.toml"));
        assert!(create_shell_command(&directory, &format!("kill -INT {}", child.id())).status().unwrap().success());
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.code() == Some(3) && decode_stderr(&output).contains("interrupted"),
            "{}",
            decode_stderr(&output)
        );
        assert!(!directory.path("results").exists());
    }
}

#[test]
fn a_thousand_jobs_give_the_results_of_one() {
    let directory = create_scenario("initial = '{wait(10)}'\nparameters.scale = [1, 2, 3]", "");
    assert_eq!(run_and_read_table(&directory, &["--jobs", "1000"], 2), ["scale,min", "1,10", "2,20", "3,30"]);
}
