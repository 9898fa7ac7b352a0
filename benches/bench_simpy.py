"""Races each scenario in simulation/ against its twin in SimPy or C, and two threads against one.

usage: bench_simpy.py TICKWRIGHT [NAME...]

A twin does the same work and prints the first estimate. Both sides are timed as whole processes, in CPU seconds: the
best of three alternating runs.
"""

import math
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from estimates import time_estimate

SCENARIO_DIRECTORY = Path(__file__).parent / "simulation"
REPEAT_COUNT = 3
MIN_SIMPY_RATIO = 30
MIN_C_RATIO = 0.33
MIN_TWO_THREAD_RATIO = 1.8


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_command(*command: object) -> tuple[float, str]:
    start = get_child_cpu_seconds()
    output = subprocess.check_output([str(argument) for argument in command], text=True)
    return get_child_cpu_seconds() - start, output


def race_scenario(tickwright: str, scenario: Path, work_directory: Path) -> bool:
    """Prints the times, and returns whether the estimates agree and the ratio reaches its bound."""
    has_c_twin = scenario.with_suffix(".c").exists()
    if has_c_twin:
        subprocess.run(["cc", "-O2", scenario.with_suffix(".c"), "-o", work_directory / "twin", "-lm"], check=True)
    twin_command = [work_directory / "twin"] if has_c_twin else [sys.executable, scenario.with_suffix(".py")]
    command = [tickwright, "run", scenario, "--quiet", "--jobs=1", "--out", work_directory / "out"]
    runs = [(time_command(*twin_command), time_command(*command)) for _ in range(REPEAT_COUNT)]
    (twin_seconds, twin_output), (seconds, _) = map(min, zip(*runs, strict=True))
    estimate = float((work_directory / "out/estimate.csv").read_text().splitlines()[1].split(",")[1])
    agrees = math.isclose(estimate, float(twin_output), rel_tol=0.1)
    ratio, bound = twin_seconds / seconds, MIN_C_RATIO if has_c_twin else MIN_SIMPY_RATIO
    print(
        f"{scenario.stem:18} {'C' if has_c_twin else 'SimPy':5} {twin_seconds:6.2f} s, tickwright {seconds:5.2f} s,",
        f"{ratio:.3g}x (bound {bound}x){'' if agrees else ', the estimates differ'}",
    )
    return agrees and ratio >= bound


def race_threads(tickwright: str) -> bool:
    scenario = SCENARIO_DIRECTORY / "single-server.toml"
    one, two = (time_estimate(tickwright, scenario, "estimate", jobs, key_runs=600) for jobs in (1, 2))
    ratio = one.seconds / two.seconds
    print(f"two threads {ratio:.2f}x (bound {MIN_TWO_THREAD_RATIO}x)")
    return one.rows == two.rows and ratio >= MIN_TWO_THREAD_RATIO


def main() -> int:
    tickwright, names = sys.argv[1], sys.argv[2:]
    scenarios = [path for path in sorted(SCENARIO_DIRECTORY.glob("*.toml")) if not names or path.stem in names]
    verdicts = [] if names else [race_threads(tickwright)]
    for scenario in scenarios:
        with tempfile.TemporaryDirectory() as directory:
            verdicts.append(race_scenario(tickwright, scenario, Path(directory)))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
