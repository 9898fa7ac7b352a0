"""Runs the SimPy twin of scenarios/call-centre.toml at the size of queueing-call-centre.toml."""

import random
import runpy
import statistics
from pathlib import Path

simulate_run = runpy.run_path(str(Path(__file__).parents[2] / "tests/python/twins/call_centre.py"))["simulate_run"]
random.seed(1)
print(statistics.fmean(is_abandoned for _ in range(20) for is_abandoned, _ in simulate_run(9, 0.05, 1000, 401000)))
