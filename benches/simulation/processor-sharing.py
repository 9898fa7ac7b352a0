"""The SimPy twin of processor-sharing.toml: M/G/1 with processor sharing, in virtual time. Prints the mean sojourn."""

import heapq
import random

import simpy
from simpy.events import ProcessGenerator

sojourns: list[float] = []


class Processor:
    def __init__(self, env: simpy.Environment) -> None:
        self.env, self.virtual, self.updated = env, 0.0, 0.0
        self.jobs: list[tuple[float, float]] = []
        self.server = env.process(self.serve_jobs())

    def add_job(self, work: float) -> None:
        if self.jobs:
            self.virtual += (self.env.now - self.updated) / len(self.jobs)
        self.updated = self.env.now
        heapq.heappush(self.jobs, (self.virtual + work, self.env.now))
        self.server.interrupt()

    def serve_jobs(self) -> ProcessGenerator:
        while True:
            try:
                if not self.jobs:
                    yield self.env.event()
                yield self.env.timeout(max(0.0, self.jobs[0][0] - self.virtual) * len(self.jobs))
            except simpy.Interrupt:
                continue
            self.virtual, arrival = heapq.heappop(self.jobs)
            self.updated = self.env.now
            sojourns.append(self.env.now - arrival)


def generate_jobs(env: simpy.Environment, processor: Processor) -> ProcessGenerator:
    while True:
        processor.add_job(random.lognormvariate(-0.5, 1.0))
        yield env.timeout(random.expovariate(0.8))


random.seed(1)
for _ in range(20):
    environment = simpy.Environment()
    environment.process(generate_jobs(environment, Processor(environment)))
    environment.run(50000)
print(sum(sojourns) / len(sojourns))
