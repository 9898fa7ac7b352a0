//! The prelude module QUEUEING, against schedules worked out by hand and against queueing formulas.

use crate::common::TestDirectory;
use crate::models::{assert_interval_contains, collect_estimates, parse_rows, run_estimate};

/// `job(N, T)` asks `'r` for T units of service, and observes N when it finishes.
const JOBS: &str = "op job : Nat Time -> Request .
    eq job(N:Nat, T:Time) = request('r) withService(T:Time) onFinish(observe('done, N:Nat)) onTimeout(observe('done, - N:Nat))
                            onReject(observe('done, N:Nat + 100)) .";

/// Returns each observation of `done` as `value@time`.
fn list_completions(imports: &str, initial: &str) -> String {
    let model = format!("tomod M is {imports} {JOBS} endtom");
    let keys = "runs = 1\nrecord_observations = true\nmeasures.m.observed = 'done'";
    let (run, directory) = run_estimate(&model, &format!("initial = \"{{{initial}}}\""), keys);
    assert_eq!(run.status, 0, "{}", run.stderr);
    let rows = parse_rows(&directory.read("out/estimate.observations.csv"));
    rows.iter().map(|row| format!("{}@{}", row["value"], row["time"])).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_discipline_gives_its_schedule() {
    let three = "job(1, 10) (job(2, 5) after 1) (job(3, 2) after 2)";
    let urgent = "job(1, 10) (job(2, 5) after 1) (job(3, 2) withPriority(-1) after 2)";
    for (initial, expected) in [
        (format!("resource('r, 1) {three}"), "1@10 2@15 3@17"),
        (format!("resource('r, 2) {three}"), "2@6 3@8 1@10"),
        (format!("resource('r, 1) withLifo {three}"), "1@10 3@12 2@17"),
        (format!("resource('r, 1) {urgent}"), "1@10 3@12 2@17"),
        (format!("resource('r, 1) withPreemption {urgent}"), "3@4 1@12 2@17"),
        (format!("resource('r, 2) withPreemption {urgent}"), "3@4 2@8 1@10"),
        (format!("resource('r, 1) withQueueLimit(1) {three}"), "103@2 1@10 2@15"),
        (format!("resource('r, 1) withQueueLimit(0) withPreemption {urgent}"), "102@1 3@4 1@12"),
        (format!("resource('r, 1) {three} (job(4, 1) withTimeout(3) after 3)"), "-4@6 1@10 2@15 3@17"),
        ("resource('r, 1) job(1, 2) (job(2, 9) withTimeout(3) after 1)".into(), "1@2 2@11"),
        (format!("resource('r, 0) {three} (setCapacity('r, 2) after 4) (setCapacity('r, 1) after 5)"), "2@9 1@14 3@16"),
        ("resource('r, 1) request('r) (job(1, 1) after 1) (release('r) after 7)".into(), "1@8"),
        ("resource('q, 1) withId('r) job(1, 1)".into(), "1@1"),
        ("resource('r, 1) job(1, 4) (job(2, 1) after 1) (fail after 2)".into(), "1@4 2@8"),
        ("resource('r, 1) withPreemption job(1, 4) (job(2, 1) after 1) (fail after 2)".into(), "1@9 2@10"),
        ("join('j, 2, observe('done, 7)) (signal('j) after 3) (signal('j) after 5)".into(), "7@5"),
    ] {
        let imports = "inc QUEUEING . pr NAT-TIME-DOMAIN . msg fail : -> Msg . rl fail => breakdown('r, 5) .";
        assert_eq!(list_completions(imports, &initial), expected, "{initial}");
    }
}

#[test]
fn processor_sharing_divides_the_servers() {
    let jobs = "job(1, 4.0) (job(2, 1.0) after 1.0)";
    for (initial, expected) in [
        (format!("sharedResource('r, 1) {jobs}"), "2@3 1@5"),
        (format!("sharedResource('r, 2) {jobs}"), "2@2 1@4"),
        (format!("sharedResource('r, 1) withQueueLimit(0) {jobs}"), "102@1 1@4"),
        (
            format!("sharedResource('r, 1) {jobs} (setCapacity('r, 0) after 2.0) (setCapacity('r, 1) after 6.0)"),
            "2@7 1@9",
        ),
    ] {
        assert_eq!(list_completions("inc FLOAT-QUEUEING .", &initial), expected, "{initial}");
    }
}

#[test]
fn a_queue_with_abandonment_matches_erlang_a() {
    let model = "tomod M is inc FLOAT-QUEUEING . msg call : -> Msg .
        rl call => request('r) withService(exponential(1.0)) withTimeout(exponential(1.0)) . endtom";
    let keys = r#"runs = 20
        warmup = 10
        until = 210
        measures.abandoned.observed = "r.timeout"
        measures.queue.average = "queueLength('r)"
        measures.busy.average = "utilization('r)""#;
    let rows = collect_estimates(model, "initial = \"{resource('r, 2) source('calls, 2.0, call)}\"", keys);
    // With equal rates of service and abandonment, the number present is Poisson with mean 2.
    let queue_length = 4.0 * (-2f64).exp();
    assert_interval_contains(&rows[0], queue_length / 2.0, 0.07);
    assert_interval_contains(&rows[1], queue_length, 0.2);
    assert_interval_contains(&rows[2], 1.0 - queue_length / 2.0, 0.08);
}

#[test]
fn processor_sharing_is_insensitive_to_the_service_distribution() {
    let model = "tomod M is inc FLOAT-QUEUEING . endtom";
    let top = "initial = \"{sharedResource('r, 1) source('jobs, 0.5, request('r) withService(1.0))}\"";
    let rows = collect_estimates(model, top, "runs = 20\nwarmup = 30\nuntil = 600\nmeasures.m.observed = 'r.sojourn'");
    assert_interval_contains(&rows[0], 2.0, 0.7);
}

#[test]
fn a_varying_source_follows_its_rate() {
    let model = "tomod M is inc FLOAT-QUEUEING . eq arrivalRate('jobs, T:Float) = T:Float .
        msg job : -> Msg . rl [job] : job => none . endtom";
    let keys = "runs = 200\nuntil = 4\nmeasures.m.steps = '[job]'";
    assert_interval_contains(
        &collect_estimates(model, "initial = \"{varyingSource('jobs, 4.0, job)}\"", keys)[0],
        8.0,
        1.6,
    );
}

#[test]
fn finite_draws_are_analysed_exactly() {
    let model = "tomod M is inc QUEUEING . pr NAT-TIME-DOMAIN . msgs job late : -> Msg .
        rl job => request('r) withService(uniformInt(1, 4) * 2) withTimeout(5) onTimeout(late) .
        rl [late] : late => none . endtom";
    let scenario = "model = 'm.maude'\ninitial = \"{resource('r, 1) job (job after 2)}\"
        [[analysis]]\nkind = 'reach'\nto = '[late]'\nuntil = 20";
    let directory = TestDirectory::with_files(&[("m.maude", model), ("s.toml", scenario)]);
    let run = directory.run(&["run", "s.toml", "--out", "out"]);
    assert_eq!(run.status, 0, "{}", run.stderr);
    // The second job gives up at time 7, if the first takes 8.
    let row = &parse_rows(&directory.read("out/reach.csv"))[0];
    assert_eq!((&*row["min"], &*row["max"]), ("0.25", "0.25"));
}

#[test]
fn a_misspelled_series_of_a_resource_is_rejected() {
    let (run, _) = run_estimate(
        "tomod M is inc FLOAT-QUEUEING . endtom",
        "initial = '{none}'",
        "runs = 1\nmeasures.m.observed = 'r.wiat'",
    );
    assert!(run.status == 2 && run.stderr.contains("`r.wait`"), "{}", run.stderr);
}

#[test]
fn a_time_quantile_of_the_queue_length_is_bounded_with_few_runs() {
    let model = "tomod M is inc FLOAT-QUEUEING . msg job : -> Msg . rl job => request('r) withService(exponential(1.0)) . endtom";
    let keys = "runs = 20\nuntil = 1000\nmeasures.m = { average = \"queueLength('r)\", time_quantile = 0.98 }";
    let rows = collect_estimates(model, "initial = \"{resource('r, 1) source('jobs, 0.2, job)}\"", keys);
    // More than n jobs wait for the fraction 0.2^(n + 2) of the time.
    assert_interval_contains(&rows[0], 1.0, 0.0);
}
