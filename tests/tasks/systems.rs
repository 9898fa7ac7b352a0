//! Chains, triggers, buses, partitions, multiprocessor locks and design aids, against values computed by hand.

use tickwright_core::table::{Table, Verdict};

use crate::{expect_input_error, get_column, get_extra_table, get_numeric_column, run_analysis};

fn compute_bounds(file: &str, parameters: &str) -> Vec<String> {
    get_column(&run_analysis(file, parameters, "kind = 'response'").table, "bound")
}

fn simulate_worst(file: &str, parameters: &str) -> Vec<String> {
    get_column(&run_analysis(file, parameters, "kind = 'schedule'").table, "worst")
}

fn explore_worst(file: &str, parameters: &str, task: &str) -> f64 {
    let table =
        run_analysis(file, parameters, &format!("kind = 'delay', from = '[arrive {task}]', to = '[finish {task}]'"))
            .table;
    assert_eq!(get_column(&table, "coverage"), ["complete"]);
    get_numeric_column(&table, "max")[0]
}

fn format_row(table: &Table, index: usize) -> Vec<String> {
    table.rows[index].iter().map(ToString::to_string).collect()
}

const SENSOR_TO_ACTUATOR: &str = "name,period,bcet,wcet,priority\nsensor,50,5,10,4\nfilter,100,10,20,3\n\
                                  control,200,20,40,2\nactuator,100,5,10,1";
const CHAIN: &str = "kind = 'chain', tasks = ['sensor', 'filter', 'control', 'actuator']";

#[test]
fn chain_latencies_are_exact_across_rates() {
    let output = run_analysis(SENSOR_TO_ACTUATOR, "", CHAIN);
    assert_eq!(format_row(&output.table, 0)[1..], ["290", "140", "290", "140", "complete"]);
    let timeline = get_extra_table(&output, "timeline");
    let path = get_column(timeline, "state").into_iter().zip(get_numeric_column(timeline, "end"));
    let ends: Vec<f64> = path.filter(|(state, _)| state == "data").map(|(_, end)| end).collect();
    assert_eq!((ends.len(), ends[4] - ends[0]), (5, 290.0));
    let table = run_analysis(SENSOR_TO_ACTUATOR, "", &format!("{CHAIN}, communication = 'let'")).table;
    assert_eq!(format_row(&table, 0)[1..], ["650", "550", "650", "550", "complete"]);
}

#[test]
fn search_tightens_the_bound_of_a_chain() {
    // If `source` takes just over 4, the read at 4 misses its sample, and the read at 14 sees it. If the next sample is
    // late too, it is output at 25 for an event at 0. `other` cannot delay `sink`, but loosens the bound of its core.
    let file = "name,core,period,offset,wcet,preemptive\nsource,a,10,0,2..6,true\nsink,b,10,4,1..1,false\nother,b,20,8,3..3,false";
    let output = run_analysis(file, "", "kind = 'chain', tasks = ['source', 'sink']");
    assert_eq!(format_row(&output.table, 0)[1..], ["25", "15", "25", "15", "complete"]);
    let timeline = get_extra_table(&output, "timeline");
    assert_eq!(get_column(timeline, "state").iter().filter(|state| *state == "data").count(), 3);
    let bounds = run_analysis(file, "", "kind = 'chain', tasks = ['source', 'sink'], exact = false").table;
    assert_eq!(format_row(&bounds, 0)[1..], ["28", "18", "", "", "approximate"]);
}

#[test]
fn chain_without_a_response_bound_is_undecided() {
    for communication in ["implicit", "let"] {
        let keys = format!("kind = 'chain', tasks = ['T1', 'T2'], communication = '{communication}', exact = false");
        let output = run_analysis("period,wcet\n2,1\n3,2", "", &keys);
        assert_eq!(
            (get_column(&output.table, "reaction_time"), output.verdict),
            (vec![String::new()], Verdict::Undecided)
        );
    }
}

#[test]
fn preemption_and_policy_are_set_separately() {
    let file = "period,wcet,preemptive\n10,2,true\n50,10,yes\n200,7,false";
    assert_eq!(compute_bounds(file, ""), ["9", "23", "21"]);
    // At full utilization, rate-monotonic priorities miss a deadline that EDF meets.
    let file = "core,period,wcet,policy\na,4,2,\na,6,3,\nb,4,2,edf\nb,6,3,";
    assert_eq!(compute_bounds(file, ""), ["2", "7", "4", "6"]);
    assert_eq!(simulate_worst(file, ""), ["2", "7", "4", "5"]);
    assert_eq!(compute_bounds(file, "policies.a = 'edf'"), ["4", "6", "4", "6"]);
}

#[test]
fn trigger_propagates_jitter() {
    // `source` finishes 1 to 8 after its arrival, so two jobs of `sink` can arrive 3 apart.
    let file = "name,core,period,wcet,after,priority\nsource,a,10,1..8,,1\nsink,b,,2,source,2\nlow,b,40,2,,1";
    assert_eq!(compute_bounds(file, "priority_order = 'larger'"), ["8", "2", "6"]);
    assert_eq!(
        explore_worst(&file.replace("low,b,40,2,,1", "low,b,40,2..2,,1"), "priority_order = 'larger'", "sink"),
        2.0
    );
}

/// The counterexample of Davis et al., 2007: the second instance of the last frame is the slowest, at 3.5 ms.
#[test]
fn can_bound_covers_every_instance_in_a_busy_period() {
    let file = "name,period_us,can_id,bytes,bit_rate\nA,2500,1,7,125k\nB,3500,2,7,\nC,3500,3,7,";
    assert_eq!(compute_bounds(file, ""), ["2000", "3000", "3500"]);
    assert_eq!(simulate_worst(file, "")[2], "3500");
    // 135 bits with a standard identifier and 160 with an extended one, whose first 11 bits decide.
    let file = "name,period_us,can_id,bytes\nstandard,1000,0x7ff,8\nextended,1000,0x18000000,8";
    assert_eq!(simulate_worst(file, "bit_rate = 1000000"), ["295", "160"]);
    assert_eq!(compute_bounds(file, "bit_rate = 1000000, switch_cost = 5"), ["295", "295"]);
}

#[test]
fn partition_runs_only_in_its_windows() {
    let (file, windows) =
        ("period,wcet,partition\n100,25,a\n100,10,b", "major_frame = 50, windows = { a = [[0, 20]], b = [[30, 50]] }");
    assert_eq!(simulate_worst(file, windows), ["55", "40"]);
    assert_eq!(compute_bounds(file, windows), ["85", "40"]);
    assert_eq!(explore_worst(file, windows, "T1"), 55.0);
}

#[test]
fn suspension_frees_the_core_and_defers_work() {
    let file = "period,offset,steps\n10,0,suspend 0..6; run 2\n20,6,run 3";
    assert_eq!(simulate_worst(file, ""), ["8", "5"]);
    assert_eq!(compute_bounds(file, ""), ["8", "7"]);
    assert_eq!(explore_worst(file, "", "T2"), 7.0);
    // Counting the suspension as execution would overload the core.
    assert_eq!(compute_bounds("period,steps\n4,run 2\n40,run 1; suspend 30; run 1", ""), ["2", "36"]);
}

#[test]
fn msrp_spins_and_mpcp_suspends() {
    let file = "name,core,period,offset,steps\nholder,a,20,0,lock R; run 4; unlock R\n\
                waiter,b,20,1,lock R; run 1; unlock R\nlow,b,40,1,run 2";
    assert_eq!(simulate_worst(file, "protocol = 'msrp'"), ["4", "4", "6"]);
    assert_eq!(compute_bounds(file, "protocol = 'msrp'"), ["5", "5", "7"]);
    assert_eq!(simulate_worst(file, "R = 'mpcp'"), ["4", "4", "2"]);
    assert_eq!(explore_worst(file, "locks.R = 'mpcp'", "waiter"), 4.0);
    // Under MSRP the earlier request wins, and under MPCP the higher priority.
    let file = "core,period,offset,steps\na,40,0,lock R; run 4; unlock R\nb,40,1,lock R; run 1; unlock R\nc,20,2,lock R; run 1; unlock R";
    assert_eq!(simulate_worst(file, "protocol = 'msrp'"), ["4", "4", "4"]);
    assert_eq!(simulate_worst(file, "protocol = 'mpcp'"), ["4", "5", "3"]);
}

#[test]
fn suspension_under_a_ceiling_can_deadlock() {
    let file = "period,steps\n20,lock A; suspend 1; lock B; unlock B; unlock A\n40,lock B; suspend 2; lock A; unlock A; unlock B";
    assert_eq!(run_analysis(file, "protocol = 'icpp'", "kind = 'deadlock'").verdict, Verdict::Violated);
    assert_eq!(compute_bounds(file, "protocol = 'icpp'"), ["inf", "inf"]);
    let file = "name,period,after,steps\na,10,,wait S; run 1\nb,,a,run 1; signal S";
    assert_eq!(run_analysis(file, "", "kind = 'deadlock'").verdict, Verdict::Violated);
}

#[test]
fn pipeline_stages_wait_for_their_producers() {
    let file = "core,period,steps\na,20,run 3; send P\nb,20,receive P; run 4; signal S\nc,40,wait S; wait S; run 5";
    assert_eq!(compute_bounds(file, ""), ["3", "7", "32"]);
    assert_eq!(simulate_worst(file, ""), ["3", "7", "32"]);
}

#[test]
fn estimate_observes_misses_and_chain_latencies() {
    let estimate = |file: &str, series: &str| {
        let keys = format!("kind = 'estimate', runs = 20, until = 2000, measures.value = {{ observed = '{series}' }}");
        get_numeric_column(&run_analysis(file, "", &keys).table, "estimate")[0]
    };
    let assert_near = |value: f64, expected: f64, tolerance: f64| {
        assert!((value - expected).abs() < tolerance, "{value}, not {expected}")
    };
    assert_near(estimate("period,deadline,wcet\n10,5,\"histogram(1: 8, 4..6: 2)\"", "missed T1"), 0.1, 0.02);
    // One standard deviation above the mean.
    assert_near(estimate("period,deadline,wcet\n10,6,\"10 ~ normal(5, 1)\"", "missed T1"), 0.1587, 0.02);
    // The mean gap is 15, and each job takes 1.
    assert_near(estimate("period,wcet\n\"uniform(10, 20)\",1", "reaction_time T1"), 16.0, 0.2);
    assert_near(estimate("core,period,wcet\na,10,1..3\nb,10,2", "data_age T1 -> T2"), 12.0, 1e-9);
}

#[test]
fn audsley_finds_an_order_where_deadline_monotonic_fails() {
    // Lehoczky's example with deadlines beyond the periods.
    let file = "period,wcet,deadline\n100,52,110\n140,52,154";
    assert_eq!(compute_bounds(file, "policy = 'dm'"), ["52", "156"]);
    let output = run_analysis(file, "", "kind = 'priorities'");
    assert_eq!(
        [get_column(&output.table, "priority"), get_column(&output.table, "bound")],
        [["1", "2"], ["108", "52"]]
    );
    assert_eq!(run_analysis("period,wcet\n4,2\n6,3", "", "kind = 'priorities'").verdict, Verdict::Violated);
}

#[test]
fn one_factor_scales_the_whole_set() {
    let file = "period,wcet\n10,2\n20,4";
    assert_eq!(format_row(&run_analysis(file, "", "kind = 'wcet_scale'").table, 0), ["2.5", "T2"]);
    assert_eq!(compute_bounds(file, "wcet_scale = 2.5"), ["5", "20"]);
}

#[test]
fn late_miss_is_explained_and_shown() {
    let file = "name,period,offset,steps\nfast,10,0,run 1\nmid,50,0,lock R; run 20; unlock R\n\
                low,1000000,99999,lock R; run 40; unlock R";
    let output = run_analysis(file, "", "kind = 'schedule', until = 100200");
    let misses = get_extra_table(&output, "misses");
    assert_eq!(format_row(misses, 0), ["mid", "100000", "100050", "100066", "low for 43", "fast for 3"]);
    assert!(get_column(get_extra_table(&output, "timeline"), "state").contains(&"miss".into()));
    let output = run_analysis(file, "", "kind = 'schedule', from = 505, until = 600");
    assert_eq!(get_column(get_extra_table(&output, "timeline"), "start")[0], "505");
}

#[test]
fn set_of_single_jobs_runs_until_its_last_deadline() {
    assert_eq!(
        simulate_worst("type,period,wcet,deadline\naperiodic,,2,5\naperiodic,,3,9", "policy = 'edf'"),
        ["2", "5"]
    );
}

#[test]
fn invalid_systems_are_rejected_by_name() {
    let nested = "core,period,steps\na,9,lock A; lock B; unlock B; unlock A\nb,9,lock A; unlock A";
    let partitioned = "period,wcet,partition\n9,1,a\n9,1,b";
    for (file, parameters, expected) in [
        ("name,period,wcet,after\na,,1,b\nb,,1,a", "", "cycle of `after`"),
        ("name,period,wcet,after\na,5,1,\nb,,1,a c", "", "there is no task `a c`"),
        ("name,period,wcet,after\na,5,1,\nb,6,1,a", "", "a period other than"),
        ("period,wcet,policy\n5,1,rm\n6,1,edf", "", "two policies"),
        ("period_ms,can_id,bytes\n5,1,8", "", "without a bit rate"),
        ("period,can_id,bytes\n5,1,8", "bit_rate = 500000", "times need a unit"),
        ("period_ms,can_id,bytes\n5,1,8\n5,1,8", "bit_rate = 500000", "`can_id` of another frame"),
        ("period_ms,can_id,bytes\n5,1,64", "", "CAN FD"),
        (nested, "protocol = 'msrp'", "nested with another lock"),
        (partitioned, "", "has no windows"),
        (partitioned, "major_frame = 9, windows = { a = [[0, 5]], b = [[4, 9]] }", "overlap"),
        (
            partitioned,
            "preemptive = false, major_frame = 9, windows = { a = [[0, 4]], b = [[4, 9]] }",
            "not `preemptive`",
        ),
        ("period,wcet\n9,exponential(1)", "", "unbounded"),
        ("period,wcet\n9,2 ~ histogram(3: 1)", "", "outside the limits"),
    ] {
        let message = expect_input_error(file, parameters);
        assert!(message.contains(expected), "{message}");
    }
}
