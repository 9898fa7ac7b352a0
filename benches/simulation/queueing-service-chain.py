"""Runs the SimPy twin of scenarios/service-chain.toml at the size of queueing-service-chain.toml."""

import csv
import random
import runpy
import statistics
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).parents[2]
simulate_run = runpy.run_path(str(PROJECT_DIRECTORY / "tests/python/twins/service_chain.py"))["simulate_run"]
with (PROJECT_DIRECTORY / "scenarios/models/query-times.csv").open(newline="") as file:
    query_times = [float(row["milliseconds"]) for row in csv.DictReader(file)]
random.seed(1)
print(statistics.fmean(latency for _ in range(500) for latency in simulate_run(query_times, 0.4, 40, 1000) if latency))
