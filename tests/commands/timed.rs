//! Real-Time Maude's commands. Each expected value is worked out from the model in its test.

use super::{assert_fails, run_maude};

/// Runs down to zero, then rings or snoozes for 3 more.
const ALARM: &str = "(tmod ALARM is
  protecting POSRAT-TIME-DOMAIN-WITH-INF . including TIMED-MODEL-CHECKER .
  op alarm : TimeInf Nat -> System [ctor] . op rung : -> System [ctor] .
  ops ringing late : -> Prop [ctor] .
  var R : Time . var T : TimeInf . var N : Nat . var S : System .
  crl [tick] : {alarm(T, N)} => {alarm(T monus R, N)} in time R if R le T [nonexec] .
  rl [ring] : alarm(0, N) => rung .
  rl [snooze] : alarm(0, s N) => alarm(3, N) .
  eq {rung} |= ringing = true .
  eq {S} in time R |= late = R > 6 .
endtm)";

const OPEN: &str = "tmod OPEN is protecting NAT-TIME-DOMAIN . op clock : Time -> System [ctor] . vars R T : Time .
  rl [tick] : {clock(T)} => {clock(T plus R)} in time R [nonexec] . endtm";

/// What the last command printed after its echo, on one line.
fn run_timed_command(model: &str, mode: &str, command: &str) -> String {
    let run = run_maude(&format!("{model}\n(set tick {mode} .)\n({command} .)\n"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    let reply = run.stdout.split_once("\n\n").unwrap_or_else(|| panic!("{}", run.stdout)).1;
    reply.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn tick_mode_determines_duration() {
    let after_one =
        |model, mode, state| run_timed_command(model, mode, &format!("trew [1] {{{state}}} with no time limit"));
    for (model, mode, state, expected) in [
        (ALARM, "det", "alarm(5, 0)", "{alarm(5, 0)} in time 0"),
        (ALARM, "def 3/2", "alarm(5, 0)", "{alarm(7/2, 0)} in time 3/2"),
        (ALARM, "def 9", "alarm(5, 0)", "{alarm(0, 0)} in time 5"),
        (ALARM, "def 9", "alarm(INF, 0)", "{alarm(INF, 0)} in time 9"),
        (ALARM, "max", "alarm(5, 0)", "{alarm(0, 0)} in time 5"),
        (ALARM, "max", "alarm(INF, 0)", "{alarm(INF, 0)} in time 0"),
        (ALARM, "max def 2", "alarm(5, 0)", "{alarm(0, 0)} in time 5"),
        (ALARM, "max def 2", "alarm(INF, 0)", "{alarm(INF, 0)} in time 2"),
        (ALARM, "max", "alarm(0, 0)", "{rung} in time 0"),
        (OPEN, "max", "clock(0)", "{clock(0)} in time 0"),
        (OPEN, "def 4", "clock(0)", "{clock(4)} in time 4"),
        (OPEN, "max def 4", "clock(0)", "{clock(4)} in time 4"),
    ] {
        assert_eq!(after_one(model, mode, state), format!("Result ClockedSystem : {expected}"), "{mode}");
    }
}

#[test]
fn tick_past_time_bound_is_not_truncated() {
    for (command, end) in [("trew {clock(0)} in time <= 11", 10), ("tfrew {clock(0)} in time < 10", 5)] {
        assert_eq!(
            run_timed_command(OPEN, "def 5", command),
            format!("Result ClockedSystem : {{clock({end})}} in time {end}")
        );
    }
    let stamped = run_timed_command(OPEN, "def 5", "trew {clock(0)} in time 3 in time <= 11");
    assert_eq!(stamped, "Result ClockedSystem : {clock(5)} in time 8");
    assert_eq!(run_timed_command(OPEN, "def 5", "tsearch {clock(0)} =>! G:GlobalSystem in time <= 11"), "No solution");
}

#[test]
fn warns_about_tick_mode_that_disables_ticks() {
    assert_fails(&run_maude(&format!("{OPEN} trew {{clock(0)}} in time < 3 .")), 0, &["never fires", "set tick"]);
    assert_fails(&run_maude("set tick fast ."), 2, &["expected a tick mode"]);
    assert_fails(&run_maude(&format!("{OPEN} set tick def 0 . trew {{clock(0)}} in time < 3 .")), 2, &["above zero"]);
}

#[test]
fn timed_and_untimed_searches_find_expected_solutions() {
    // It rings at 5, 8 or 11.
    let search = |rest| run_timed_command(ALARM, "max", &format!("tsearch {{alarm(5, 2)}} {rest}"));
    let at = |number, time| format!("Solution {number} TIME_ELAPSED:Time --> {time} ");
    assert_eq!(search("=>* {rung} with no time limit"), at(1, 5) + &at(2, 8) + &at(3, 11) + "No more solutions");
    assert_eq!(search("=>! {rung} in time < 11"), at(1, 5) + &at(2, 8) + "No more solutions");
    assert_eq!(search("=>+ {rung} in time > 8"), at(1, 11) + "No more solutions");
    assert_eq!(search("=>* {rung} in time-interval between >= 8 and < 11"), at(1, 8) + "No more solutions");
    assert_eq!(search("=>* {rung} s.t. TIME_ELAPSED:Time > 9 with no time limit"), at(1, 11) + "No more solutions");
    assert_eq!(search("=>1 {rung} in time <= 20"), "No solution");
    assert_eq!(
        run_timed_command(
            ALARM,
            "max",
            "tsearch [1] in ALARM : {alarm(5, 2)} =>* {alarm(3, N:Nat)} in time X:Time in time <= 20"
        ),
        "Solution 1 N:Nat --> 1 ; X:Time --> 5"
    );
    let untimed = run_timed_command(ALARM, "max", "utsearch {alarm(5, 2)} =>! {S:System}");
    assert_eq!(untimed, "Solution 1 S:System --> rung No more solutions");
}

#[test]
fn object_pattern_matches_subclasses_and_extra_attributes() {
    let model = "tomod LAMP is protecting NAT-TIME-DOMAIN . class Lamp | on : Bool . class Dimmer | level : Nat .
      subclass Dimmer < Lamp . op o : -> Oid [ctor] . endtom";
    assert_eq!(
        run_timed_command(
            model,
            "det",
            "utsearch [1] {< o : Dimmer | on : true, level : 2 >} =>* {< o : Lamp | on : B:Bool >}"
        ),
        "Solution 1 B:Bool --> true ; CLASS_OF_o:Lamp --> Dimmer ; REMAINING_ATTRIBUTES_OF_o:AttributeSet --> level : 2"
    );
}

#[test]
fn find_and_check_return_expected_results() {
    let run_command = |command: &str| run_timed_command(ALARM, "max", &command.replace('@', "{alarm(5, 2)}"));
    assert_eq!(run_command("find earliest @ =>* {rung}"), "Result: {rung} in time 5");
    assert_eq!(run_command("find earliest @ =>* {alarm(1, 1)}"), "Result: state not reachable.");
    assert_eq!(run_command("find latest @ =>* {rung} with no time limit"), "Result: {rung} in time 11");
    assert!(run_command("find latest @ =>* {rung} in time < 11").starts_with("Result: there is a path in which"));
    assert_eq!(run_command("check @ |= <> {rung} in time <= 11"), "Result: The property holds.");
    assert_eq!(
        run_command("check @ |= <> {rung} in time <= 10"),
        "Result: the property does not hold. Counterexample: {alarm(0, 0)} in time 11"
    );
    assert_eq!(
        run_command("check @ |= {alarm(T:Time, N:Nat)} untilStable {rung} with no time limit"),
        "Result: The property holds."
    );
    assert!(
        run_command("check @ |= {alarm(T:Time, 2)} until {rung} with no time limit")
            .ends_with("{alarm(3, 1)} in time 5")
    );
}

#[test]
fn timed_model_checking_returns_expected_results() {
    let run_command = |command: &str| run_timed_command(ALARM, "max", &format!("mc {{alarm(5, 1)}} {command}"));
    assert_eq!(run_command("|=u <> ringing"), "Result Bool : true");
    assert_eq!(run_command("|=t <> ringing in time <= 8"), "Result Bool : true");
    assert_eq!(run_command("|=t [] ~ late in time < 8"), "Result Bool : true");
    assert_eq!(run_command("|=t [] (late -> <> ringing) with no time limit"), "Result Bool : true");
    assert_eq!(
        run_command("|=t <> ringing in time < 8").replace(' ', ""),
        "ResultModelCheckResult:counterexample({{alarm(5,1)}intime0,'tick}{{alarm(0,1)}intime5,'snooze},\
         {{alarm(3,0)}intime5,'tick})"
    );
}

#[test]
fn conditional_selects_among_ticks() {
    let model = "tmod GEARS is protecting NAT-TIME-DOMAIN . op gear : Nat -> System [ctor] . var N : Nat .
      rl {gear(s N)} => if N > 0 then {gear(N)} in time 10 else {gear(0)} in time 1 fi . endtm";
    assert_eq!(
        run_timed_command(model, "det", "find earliest {gear(3)} =>* {gear(0)}"),
        "Result: {gear(0)} in time 21"
    );
}

#[test]
fn trew_simulates_event_queue() {
    let model = "tomod BEAT is protecting NAT-TIME-DOMAIN . including EVENT-QUEUE . msg beat : -> Msg .
      op count : Nat -> Msg . rl beat count(N:Nat) => count(s N:Nat) (beat after 4) . endtom";
    let until = |limit| run_timed_command(model, "det", &format!("trew {{beat count(0)}} in time {limit}"));
    assert_eq!(until("<= 8"), "Result ClockedSystem : {count(3)} in time 8");
    assert_eq!(until("< 8"), "Result ClockedSystem : {count(2)} in time 4");
}

const STAMPED_COUNTER: &str = "(tmod C is protecting NAT-TIME-DOMAIN . including TIMED-MODEL-CHECKER .
    op c : Nat -> System . var N : Nat . var R : Time .
    crl [tick] : {c(N)} => {c(N + 1)} in time 1 if N < 2 .
    op ok : -> Prop .
    eq {c(N)} |= ok = N == 0 .
    eq {c(N)} in time R |= ok = R > 0 .
    endtm)\n";

#[test]
fn proposition_holds_if_stamped_or_unstamped_definition_does() {
    let run = run_maude(&format!("{STAMPED_COUNTER}(mc {{c(0)}} |=t [] ok in time <= 10 .)"));
    assert!(run.stdout.ends_with("Result Bool :\n  true\n"), "{}", run.stdout);
    let run = run_maude(&format!("{STAMPED_COUNTER}(mc {{c(1)}} |=t [] ok in time <= 10 .)"));
    assert!(run.stdout.contains("counterexample"), "{}", run.stdout);
}

#[test]
fn shows_path_after_timed_search() {
    let search = format!("{STAMPED_COUNTER}(tsearch {{c(0)}} =>+ {{c(N:Nat)}} in time <= 10 .)\n");
    let first = "state 0, ClockedSystem: {c(0)} in time 0\n--- tick --->\nstate 1, ClockedSystem: {c(1)} in time 1\n";
    let second = format!("{first}--- tick --->\nstate 2, ClockedSystem: {{c(2)}} in time 2\n");
    for (target, expected) in [("1", first), ("solution 1", first), ("", &second)] {
        let run = run_maude(&format!("{search}(show path states {target} .)"));
        assert!(run.stdout.ends_with(&format!("No more solutions\n{expected}")), "{}{}", run.stdout, run.stderr);
    }
}
