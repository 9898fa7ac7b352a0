"""What Python and Dask add to a scenario's time: the package against the command, and two workers against two threads.

usage: bench_python.py TICKWRIGHT

The package must be installed from a build like the binary's. The cluster runs on this machine, and is up before the
clock starts.
"""

import sys
import tempfile
import time

import tickwright
from distributed import Client, LocalCluster
from estimates import CASES, REPEATS, time_estimate

SCENARIO = CASES / "single-server" / "scenario.toml"
SHORT_RUNS = 100
LONG_SECONDS = 30


def from_python(runs: int, client: Client | None = None) -> tuple[float, dict[str, str]]:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        results = tickwright.run(SCENARIO, out=out, jobs=2, set={"steady.runs": runs}, client=client)
        return time.perf_counter() - start, results.files


def main() -> int:
    command = time_estimate(sys.argv[1], SCENARIO, "steady", 2, key_runs=SHORT_RUNS).seconds
    package = min(from_python(SHORT_RUNS)[0] for _ in range(REPEATS))
    print(f"command {command:.2f} s, package {package:.2f} s: {package / command:.2f}x (bound 1.05x)")

    runs = round(SHORT_RUNS * LONG_SECONDS / package)
    threads, local_files = from_python(runs)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        workers, cluster_files = from_python(runs, client)
    print(f"two threads {threads:.1f} s, two workers {workers:.1f} s: {workers / threads:.2f}x (bound 1.15x)")
    if local_files != cluster_files:
        print("the answers differ")
    return 0 if local_files == cluster_files and package <= 1.05 * command and workers <= 1.15 * threads else 1


if __name__ == "__main__":
    sys.exit(main())
