//! The passes that follow a search keep the process near `--memory`, as the kernel measures it.
#![cfg(target_os = "linux")]

use std::process::{Command, Stdio};
use std::time::Duration;

use itertools::Itertools;

use crate::common::TestDirectory;

/// The memory allowed beyond that of a run on a single-state model.
const MEMORY_HEADROOM: u64 = 12 << 20;

/// Returns the exit status, stderr and the peak resident memory.
fn measure_peak_memory(steps: &[(usize, String, usize)], analysis: &str, limit: u64) -> (Option<i32>, String, u64) {
    let states = steps.iter().map(|step| step.0.max(step.2) + 1).max().unwrap();
    let lines = steps.iter().map(|(source, label, target)| format!("({source}, \"{label}\", {target})\n")).join("");
    let directory = TestDirectory::with_files(&[
        ("m.aut", &format!("des (0, {}, {states})\n{lines}", steps.len())),
        ("s.toml", &format!("model = 'm.aut'\n[[analysis]]\nname = 'a'\n{analysis}")),
    ]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickwright"));
    command.args(["run", "s.toml", "--jobs", "1", "--memory", &limit.to_string()]).current_dir(directory.path(""));
    let (mut child, mut peak) = (command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kilobytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
        peak = peak.max(kilobytes.unwrap_or(0u64) << 10);
        std::thread::sleep(Duration::from_millis(1));
    }
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap(), peak)
}

fn assert_stops_near_limit(steps: &[(usize, String, usize)], analysis: &str) {
    let limit = measure_peak_memory(&[(0, "a".into(), 0)], "kind = 'graph'", 1 << 40).2 + MEMORY_HEADROOM;
    assert_eq!(measure_peak_memory(steps, "kind = 'graph'\nfiles = []", limit).0, Some(0), "the search alone must fit");
    let (status, messages, peak) = measure_peak_memory(steps, analysis, limit);
    assert!(status == Some(3) && messages.contains("memory limit"), "{status:?}: {messages}");
    assert!(peak < limit + MEMORY_HEADROOM / 2, "{peak} bytes were taken under a limit of {limit}");
}

/// An NFA for the words whose 24th label from the end is `a`. Its DFA is exponentially large.
fn build_exponential_nfa() -> Vec<(usize, String, usize)> {
    let either = (0..24).flat_map(|state| ["a", "b"].map(|label| (state, label.into(), state + state.min(1))));
    either.chain([(0, "a".into(), 1), (24, "end".into(), 24)]).collect()
}

#[test]
fn weak_saturation_respects_memory_limit() {
    let ladder = (0..4000).flat_map(|state| [(state, "i".into(), state + 1), (state, format!("a{state}"), 4000)]);
    assert_stops_near_limit(&ladder.collect_vec(), "kind = 'graph'\nmodulo = 'weak'");
}

#[test]
fn subset_construction_respects_memory_limit() {
    assert_stops_near_limit(&build_exponential_nfa(), "kind = 'graph'\nmodulo = 'trace'");
}

#[test]
fn ltl_product_respects_memory_limit() {
    let ring = (0..5000).flat_map(|state| ["a", "b"].map(|label| (state, label.into(), (state + 1) % 5000)));
    // Its negation must remember which of the last 16 steps were `a`.
    let formula = format!("<> ([a] /\\ {}[c]) \\/ [] ~ [c]", "O ".repeat(16));
    let steps = ring.chain([(5000, "c".into(), 0)]).collect_vec();
    assert_stops_near_limit(&steps, &format!("kind = 'ltl'\nformula = '{formula}'"));
}
