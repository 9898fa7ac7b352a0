"""Proofs in dense time against TChecker's `tck-reach -a covreach`, in CPU seconds of the whole process.

usage: bench_tchecker.py TICKWRIGHT TCK_REACH

Each protocol is written twice: as Real-Time Maude, and here as a network of timed automata. Both tools must find the
error state unreachable. A row marked `no symmetry` names every process in the query, which turns that reduction off.
"""

import csv
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Case:
    name: str
    model: Path
    initial: str
    never: list[str]
    parameters: dict[str, int]
    automata: list[str]
    error_labels: str


def create_fischer_case(count: int, delay: int, has_symmetry: bool = True) -> Case:
    lines = ["event:tau", f"int:1:0:{count}:0:owner"]
    for i in range(1, count + 1):
        lines += [
            f"process:P{i}",
            f"clock:1:x{i}",
            f"location:P{i}:idle{{initial:}}",
            f"location:P{i}:request{{invariant:x{i}<={delay}}}",
            f"location:P{i}:wait{{}}",
            f"location:P{i}:critical{{labels:critical{i}}}",
            f"edge:P{i}:idle:request:tau{{provided:owner==0 : do:x{i}=0}}",
            f"edge:P{i}:request:wait:tau{{do:x{i}=0;owner={i}}}",
            f"edge:P{i}:wait:request:tau{{provided:owner==0 : do:x{i}=0}}",
            f"edge:P{i}:wait:critical:tau{{provided:x{i}>{delay}&&owner=={i}}}",
            f"edge:P{i}:critical:idle:tau{{do:owner=0}}",
        ]
    never = ["{< A:Oid : Process | at : critical > < B:Oid : Process | at : critical > C:Configuration}"]
    if not has_symmetry:
        never.append("{" + " ".join(f"owner({i})" for i in range(1, count + 1)) + "}")
    name = f"Fischer {count}, k = {delay}" + ("" if has_symmetry else ", no symmetry")
    model = ROOT / "scenarios/models/fischer.rtmaude"
    return Case(name, model, "{processes(n)}", never, {"n": count, "k": delay}, lines, "critical1,critical2")


def create_train_gate_case(count: int, has_symmetry: bool = True) -> Case:
    lines = ["event:tau", f"int:{count}:0:{count}:0:queue", f"int:1:0:{count}:0:length", "int:1:0:1:0:occupied"]
    shift = "".join(f"queue[{i}]=queue[{i + 1}];" for i in range(count - 1)) + f"queue[{count - 1}]=0"
    for i in range(1, count + 1):
        append = f"queue[length]={i};length=length+1"
        lines += [
            f"process:T{i}",
            f"clock:1:x{i}",
            f"location:T{i}:safe{{initial:}}",
            f"location:T{i}:approaching{{invariant:x{i}<=20}}",
            f"location:T{i}:stopped{{}}",
            f"location:T{i}:starting{{invariant:x{i}<=15}}",
            f"location:T{i}:crossing{{invariant:x{i}<=5 : labels:crossing{i}}}",
            f"edge:T{i}:safe:approaching:tau{{provided:length==0 : do:{append};occupied=1;x{i}=0}}",
            f"edge:T{i}:safe:stopped:tau{{provided:occupied==1 : do:{append}}}",
            f"edge:T{i}:stopped:starting:tau{{provided:occupied==0&&queue[0]=={i} : do:occupied=1;x{i}=0}}",
            f"edge:T{i}:approaching:crossing:tau{{provided:x{i}>=10 : do:x{i}=0}}",
            f"edge:T{i}:starting:crossing:tau{{provided:x{i}>=7 : do:x{i}=0}}",
            f"edge:T{i}:crossing:safe:tau{{provided:x{i}>=3&&queue[0]=={i} : do:{shift};length=length-1;occupied=0}}",
        ]
    never = ["{< A:Oid : Train | at : crossing > < B:Oid : Train | at : crossing > C:Configuration}"]
    if not has_symmetry:
        never.append("{free(" + " ; ".join(f"train({i})" for i in range(1, count + 1)) + ")}")
    name = f"train gate {count}" + ("" if has_symmetry else ", no symmetry")
    model = ROOT / "benches/workloads/train-gate.rtmaude"
    return Case(name, model, "{trains(n)}", never, {"n": count}, lines, "crossing1,crossing2")


def create_csma_case(count: int) -> Case:
    events = ["tau", "begin", "busy", "end", "jam", *(f"jam{i}" for i in range(1, count + 1))]
    lines = [f"event:{event}" for event in events] + [
        "process:Bus",
        f"int:1:1:{count + 1}:1:next",
        "clock:1:y",
        "location:Bus:idle{initial: : labels:idle}",
        "location:Bus:active{}",
        "location:Bus:collision{invariant:y<26}",
        "location:Bus:jamming{committed:}",
        "edge:Bus:idle:active:begin{do:y=0}",
        "edge:Bus:active:collision:begin{provided:y<26 : do:y=0}",
        "edge:Bus:active:active:busy{provided:y>=26}",
        "edge:Bus:active:idle:end{do:y=0}",
        "edge:Bus:collision:jamming:tau{do:y=0}",
        f"edge:Bus:jamming:idle:tau{{provided:next>{count} : do:next=1}}",
    ]
    for i in range(1, count + 1):
        lines += [
            f"edge:Bus:jamming:jamming:jam{i}{{provided:next=={i} : do:next=next+1}}",
            f"process:S{i}",
            f"clock:1:x{i}",
            f"location:S{i}:waiting{{initial:}}",
            f"location:S{i}:sending{{invariant:x{i}<=808 : labels:sending{i}}}",
            f"location:S{i}:retrying{{invariant:x{i}<52}}",
            f"edge:S{i}:sending:waiting:end{{provided:x{i}==808 : do:x{i}=0}}",
            f"edge:S{i}:sending:retrying:jam{{provided:x{i}<26 : do:x{i}=0}}",
            f"edge:S{i}:waiting:waiting:jam{{do:x{i}=0}}",
        ]
        for source in ("waiting", "retrying"):
            moves = [("sending", "begin"), ("retrying", "busy"), ("retrying", "jam")]
            lines += [f"edge:S{i}:{source}:{target}:{event}{{do:x{i}=0}}" for target, event in moves]
        lines += [f"sync:Bus@{event}:S{i}@{event}" for event in ("begin", "busy", "end")]
        lines.append(f"sync:Bus@jam{i}:S{i}@jam")
    never = ["{bus(idle, Y:Time) station(1, sending, X:Time) C:Configuration}"]
    model = ROOT / "benches/workloads/csma-cd.rtmaude"
    return Case(f"CSMA/CD {count}", model, "{stations(n)}", never, {"n": count}, lines, "idle,sending1")


def run_timed(command: list[str], directory: Path) -> tuple[float, str]:
    """Returns the CPU seconds and the output of `command`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def compare_tools(tickwright: Path, tck_reach: Path, case: Case) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        analysis = f"[[analysis]]\nkind = 'invariant'\nnever = {case.never}\n"
        (directory / "scenario.toml").write_text(f"model = '{case.model}'\ninitial = '{case.initial}'\n{analysis}")
        (directory / "system.tck").write_text("\n".join(["system:benchmark", *case.automata, ""]))
        settings = [f"--set={key}={value}" for key, value in case.parameters.items()]
        own_seconds, _ = run_timed(
            [str(tickwright), "run", "scenario.toml", "--out=out", "--jobs=1", *settings], directory
        )
        (row,) = csv.DictReader((directory / "out/invariant.csv").read_text().splitlines())
        assert (row["holds"], row["coverage"]) == ("true", "complete"), row
        command = [str(tck_reach), "-a", "covreach", "-l", case.error_labels, "system.tck"]
        peer_seconds, output = run_timed(command, directory)
        assert "REACHABLE false" in output, output
    return own_seconds, peer_seconds


def main() -> None:
    tickwright, tck_reach = (Path(argument).resolve() for argument in sys.argv[1:3])
    cases = [
        create_fischer_case(8, 100),
        create_fischer_case(9, 100),
        create_fischer_case(9, 100_000),
        create_fischer_case(8, 100, has_symmetry=False),
        create_train_gate_case(7),
        create_train_gate_case(7, has_symmetry=False),
        create_csma_case(8),
        create_csma_case(9),
    ]
    print(f"{'model':34}{'tickwright':>12}{'TChecker':>12}{'ratio':>8}")
    for case in cases:
        own, peer = compare_tools(tickwright, tck_reach, case)
        print(f"{case.name:34}{own:12.3f}{peer:12.3f}{peer / own:8.1f}", flush=True)


if __name__ == "__main__":
    main()
