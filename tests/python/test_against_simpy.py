"""The shipped queueing scenarios against their SimPy twins and the Erlang A formula."""

import csv
import os
import random
import statistics
import subprocess
from pathlib import Path

from twins import call_centre, service_chain

SCENARIOS = Path(__file__).parents[2] / "scenarios"
BINARY = Path(os.environ["TICKWRIGHT"]).resolve()


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def run_scenario(name, output_directory, *assignments):
    options = [f"--set={assignment}" for assignment in assignments]
    subprocess.run([BINARY, "run", SCENARIOS / name, "--quiet", "--out", output_directory, *options], check=True)


def assert_agrees(row, twin_means):
    error = (float(row["std_error"]) ** 2 + statistics.variance(twin_means) / len(twin_means)) ** 0.5
    assert abs(float(row["estimate"]) - statistics.mean(twin_means)) < 4 * error


def compute_erlang_a_abandonment(agent_count, rate=0.05, service_rate=1 / 180, abandonment_rate=1 / 120):
    weights = [1.0]
    for present in range(1, 200):
        departure_rate = min(present, agent_count) * service_rate + max(present - agent_count, 0) * abandonment_rate
        weights.append(weights[-1] * rate / departure_rate)
    queue_length = sum(max(present - agent_count, 0) * weight for present, weight in enumerate(weights)) / sum(weights)
    return queue_length * abandonment_rate / rate


def test_call_centre_agrees_with_erlang_a_and_simpy(tmp_path):
    run_scenario("call-centre.toml", tmp_path)
    rows = {(int(row["agents"]), row["measure"]): row for row in read_rows(tmp_path / "staffing.csv")}
    for agent_count in range(9, 12):
        row = rows[agent_count, "abandoned"]
        assert float(row["low"]) <= compute_erlang_a_abandonment(agent_count) <= float(row["high"])
    expected = min(count for count in range(9, 12) if compute_erlang_a_abandonment(count) <= 0.12)
    assert read_rows(tmp_path / "staffing.minimum.csv")[0]["least"] == str(expected)
    random.seed(1)
    runs = [call_centre.simulate_run(9, 0.05, 1000, 21000) for _ in range(20)]
    for index, measure in enumerate(["abandoned", "in_time"]):
        assert_agrees(rows[9, measure], [statistics.fmean(call[index] for call in run) for run in runs])


def test_service_chain_agrees_with_simpy(tmp_path):
    # The short timeout makes retries and failures common.
    run_scenario("service-chain.toml", tmp_path, "rate=0.3", "timeout=15", "load.runs=30", "load.until=1000")
    rows = {row["measure"]: row for row in read_rows(tmp_path / "load.csv")}
    query_times = [float(row["milliseconds"]) for row in read_rows(SCENARIOS / "models/query-times.csv")]
    random.seed(1)
    runs = [service_chain.simulate_run(query_times, 0.3, 15, 1000) for _ in range(60)]
    assert_agrees(rows["failed"], [statistics.fmean(latency is None for latency in run) for run in runs])
    assert_agrees(rows["latency"], [statistics.fmean(latency for latency in run if latency) for run in runs])
