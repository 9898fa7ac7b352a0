"""The Python package, against the command and against closed forms."""

import os
import re
import signal
import subprocess
import sys
import threading
from fractions import Fraction
from pathlib import Path

import numpy
import pandas
import pytest
import tickwright

PROJECT = Path(__file__).parents[2]
LINK = {"model": PROJECT / "scenarios/models/stop-and-wait.rtmaude", "initial": "{send}"}
ENDLESS = {**LINK, "analysis": [{"kind": "estimate", "runs": 10**12, "measures": {"sent": {"steps": "[send]"}}}]}
COUNTER = "mod COUNT is pr NAT . sort State . op at : Nat -> State . rl at(N:Nat) => at(s N:Nat) . endm"


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "tickwright", *arguments], capture_output=True, text=True)


def test_the_files_are_those_of_the_binary(tmp_path):
    scenario = PROJECT / "scenarios/stop-and-wait.toml"
    options = ["--seed=7", "--set=sampled.runs=500", "--set=loss=[0.1,0.3]"]
    subprocess.run([os.environ["TICKWRIGHT"], "run", scenario, "--out", tmp_path / "a", *options], check=True)
    tickwright.run(scenario, out=tmp_path / "b", seed=7, set={"sampled.runs": 500, "loss": [0.1, 0.3]})
    assert command("run", scenario, "--out", tmp_path / "c", *options).returncode == 0
    first, *others = ({file.name: file.read_bytes() for file in (tmp_path / name).glob("*.csv")} for name in "abc")
    assert "sampled.csv" in first and others == [first, first]
    assert (tmp_path / "b/report.html").exists()


def test_a_dict_gives_tables_that_pandas_takes():
    analyses = [
        {"kind": "delay", "to": "[finish]", "within": None},
        {"kind": "reach", "to": "[finish]", "within": Fraction(101, 2)},
    ]
    results = tickwright.run({**LINK, "parameters": {"loss": numpy.array([0.0, 0.5])}, "analysis": analyses})
    delay = pandas.DataFrame(results["delay"])
    assert delay[["loss", "min", "max"]].values.tolist() == [[0, 20, 20], [0.5, 20, float("inf")]]
    assert delay["min"].dtype == "int64"
    assert results["reach"]["min"] == pytest.approx([1, 0.75])
    assert {"delay", "delay.witness", "reach"} <= set(results) and "nothing" not in results
    assert results.status == 0


def test_a_failed_requirement_is_a_status():
    results = tickwright.run({**LINK, "analysis": [{"kind": "delay", "to": "[finish]", "require": "min < 20"}]})
    assert results.status == 1 and "min < 20" in repr(results)


def test_errors_have_the_messages_of_the_command(tmp_path):
    scenario = tmp_path / "wrong.toml"
    scenario.write_text(
        f"model = '{LINK['model']}'\ninitial = '{{send}}'\n[[analysis]]\nkind = 'delay'\nto = '[finsh]'"
    )
    with pytest.raises(tickwright.InputError) as raised:
        tickwright.run(scenario)
    done = command("run", scenario)
    assert (done.returncode, done.stderr.strip()) == (2, f"error: {raised.value}".strip())
    with pytest.raises(tickwright.LimitError, match="states"):
        tickwright.run({**LINK, "analysis": [{"kind": "delay", "to": "[finish]"}]}, max_states=2)
    with pytest.raises(TypeError, match="a scenario cannot hold <built-in function print>"):
        tickwright.run({"model": print})


def test_compare_takes_fresh_results(tmp_path):
    scenario = {**LINK, "analysis": [{"kind": "reach", "to": "[finish]", "within": 50}]}
    tickwright.run(scenario, out=tmp_path)
    assert tickwright.compare(tmp_path, tickwright.run(scenario)).status == 0
    lossier = tickwright.run(scenario, set={"loss": 0.25})
    assert tickwright.compare(tmp_path, lossier).differences["column"] == ["min", "max", "min_mean", "max_mean"]
    assert [tickwright.compare(tmp_path, lossier, margin=margin).status for margin in ("5%", "10%")] == [1, 0]


def test_a_session_keeps_its_modules(tmp_path):
    (tmp_path / "count.maude").write_text(COUNTER)
    session = tickwright.load(tmp_path / "count.maude")
    assert session.reduce("2 ^ 100", module="NAT").text == str(2**100)
    assert session.rewrite("at(0)", steps=3, module="COUNT").sort == "State"
    [found] = session.search("at(0) =>+ at(N:Nat) such that N:Nat * N:Nat > 50", solutions=1, module="COUNT")
    assert (found.state, list(found.bindings.values())) == ("at(8)", ["8"])
    assert "result NzNat: 3" in session.execute("red in NAT : 1 + 2 .")
    with pytest.raises(tickwright.InputError, match="nonsense"):
        session.execute("red nonsense .")


def test_ctrl_c_stops_the_work_while_other_threads_run():
    # A job that a shell starts in the background inherits an order to ignore the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    session = tickwright.Session()
    session.execute(COUNTER)
    for work in (lambda: tickwright.run(ENDLESS), lambda: session.rewrite("at(0)")):
        # The timer can fire only if the work has let go of the GIL.
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            work()
    assert session.reduce("1 + 1").text == "2"


def test_the_examples_of_the_manual(monkeypatch):
    monkeypatch.chdir(PROJECT)
    examples = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/python.md").read_text(), re.DOTALL)
    assert len(examples) >= 3
    exec("\n".join(examples), {})


def test_the_stub_describes_the_module():
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "tickwright._native"], check=True, cwd=PROJECT)
