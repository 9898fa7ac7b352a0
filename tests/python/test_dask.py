"""A local cluster of two worker processes gives the bytes of a local run."""

import os
import signal
from pathlib import Path

import pytest
import tickwright
from distributed import Client, LocalCluster, WorkerPlugin

SCENARIOS = Path(__file__).parents[2] / "scenarios"
MIXED = {
    "model": SCENARIOS / "models/stop-and-wait.rtmaude",
    "inputs": [{"term": "{send}", "weight": 3}, "{frame}", "{ack}", "{timeout}", "{frame after 2}"],
    "parameters": {"loss": [0.1, 0.4]},
    "analysis": [
        {"kind": "estimate", "precision": 0.5, "measures": {"time": {"time_to": "[finish]"}}},
        {"kind": "delay", "to": "[finish]"},
        {"kind": "trace"},
        {"kind": "reach", "to": "[finish]", "within": 30},
        {"kind": "probability", "mean": "reach.min"},
    ],
}
DETAILED = {
    "model": SCENARIOS / "models/call-centre.rtmaude",
    "inputs": ["{call resource('agents, agents)}", "{call call resource('agents, agents)}"],
    "parameters": {"rate": 0.005, "agents": [2, 3]},
    "analysis": [
        {"kind": "estimate", "warmup": "auto", "runs": 8, "measures": {"sojourn": {"observed": "agents.sojourn"}}},
        {
            "name": "rare",
            "kind": "estimate",
            "runs": 40,
            "until": 500,
            "measures": {"timeout": {"reaches": "[queueing.timeout]", "importance": "busyServers('agents)"}},
        },
        {
            "name": "detailed",
            "kind": "estimate",
            "runs": 20,
            "until": 2000,
            "by_input": True,
            "record_runs": True,
            "record_observations": True,
            "sensitivity": True,
            "measures": {
                "wait": {"observed": "agents.wait", "largest": 30, "every": 500},
                "busy": {"average": "busyServers('agents)", "time_quantile": 0.5},
            },
        },
    ],
}


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        yield client


class AtTask(WorkerPlugin):
    """Acts in each worker as its task of this number begins."""

    name = "at-task"

    def __init__(self, number, action):
        self.left, self.action = number, action

    def transition(self, key, start, finish, **kwargs):
        if finish == "executing":
            self.left -= 1
            if self.left == 0:
                self.action()


@pytest.mark.parametrize(
    ("scenario", "changes"),
    [
        (MIXED, {}),
        (DETAILED, {}),
        (SCENARIOS / "service-chain.toml", {"load.until": 800, "rate": [0.3, 0.4]}),
        (SCENARIOS / "search-engine.toml", {}),
        (SCENARIOS / "priority-inversion.toml", {}),
        (SCENARIOS / "bakery.toml", {}),
        (SCENARIOS / "queueing-network.toml", {"steady.until": 4000, "rate": [0.05, 0.06]}),
    ],
)
def test_the_results_are_those_of_a_local_run(client, scenario, changes):
    local, spread = tickwright.run(scenario, set=changes), tickwright.run(scenario, set=changes, client=client)
    assert (spread.files, spread.notes, spread.status) == (local.files, local.notes, local.status)
    assert spread.summaries == local.summaries


def test_a_killed_worker_changes_nothing(client):
    before = set(client.run(os.getpid).values())
    victim = min(before)
    client.register_plugin(AtTask(4, lambda: os.getpid() == victim and os.kill(victim, signal.SIGKILL)))
    spread = tickwright.run(MIXED, client=client)
    client.unregister_worker_plugin(AtTask.name)
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
    assert spread.files == tickwright.run(MIXED).files


def test_workers_need_none_of_the_files(client, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "models").mkdir()
    files = {
        tmp_path / "parts/link.rtmaude": MIXED["model"].read_text(),
        tmp_path / "models/main.rtmaude": "load ../parts/link.rtmaude",
        tmp_path / "inputs.csv": "term\n{send}\n{ack}",
    }
    for path, text in files.items():
        path.write_text(text)
    analyses = [{"kind": "delay", "to": "[finish]"}]
    scenario = {"model": tmp_path / "models/main.rtmaude", "inputs": "inputs.csv", "analysis": analyses}
    client.register_plugin(AtTask(1, lambda: [path.unlink(missing_ok=True) for path in files]))
    results = tickwright.run(scenario, folder=tmp_path, client=client)
    client.unregister_worker_plugin(AtTask.name)
    assert results["delay"]["min"] == [20, 0] and not any(path.exists() for path in files)


def test_an_error_on_a_worker_is_raised_here(client):
    with pytest.raises(tickwright.InputError, match="bernoulli"):
        tickwright.run(MIXED, set={"loss": 1.5}, client=client)
