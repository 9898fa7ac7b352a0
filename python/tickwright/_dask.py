"""Carries a scenario's tasks to a Dask cluster, and their replies back."""

from distributed import Client, Future, as_completed

from . import _native

# A cluster that grows on demand has no workers until it is given work.
SLOTS_OF_AN_EMPTY_CLUSTER = 16


def run(scenario: _native.Scenario, client: Client, jobs: int | None) -> _native.Results:
    slots = sum(client.nthreads().values()) or SLOTS_OF_AN_EMPTY_CLUSTER
    campaign = _native.Campaign(scenario, slots, jobs)
    # Unlike scattered data, the result of a task is made again if its worker is lost.
    parcel = client.submit(str, campaign.parcel, pure=False)
    pending: set[Future[str]] = set()
    finished = as_completed(loop=client.loop)

    def submit(tasks: list[str]) -> None:
        futures = client.map(work, tasks, parcel=parcel, pure=False)
        pending.update(futures)
        finished.update(futures)

    try:
        submit(campaign.start())
        for future in finished:
            pending.remove(future)
            if tasks := campaign.receive(future.result()):
                submit(tasks)
    finally:
        client.cancel([*pending, parcel])
    return campaign.finish()


def work(task: str, parcel: str) -> str:
    return _native.work(parcel, task)
