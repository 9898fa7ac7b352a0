"""The SimPy twin of machine-shop.toml: ten machines whose breakdowns preempt work. Prints the parts made in a run."""

import random

import simpy
from simpy.events import ProcessGenerator

part_count = 0


def break_machine(env: simpy.Environment, machine: simpy.Process | None) -> ProcessGenerator:
    yield env.timeout(random.expovariate(1 / 300))
    assert machine
    machine.interrupt()


def make_parts(env: simpy.Environment, repairer: simpy.Resource) -> ProcessGenerator:
    global part_count
    env.process(break_machine(env, env.active_process))
    while True:
        remaining = abs(random.gauss(10, 2))
        while remaining:
            start = env.now
            try:
                yield env.timeout(remaining)
                remaining = 0
            except simpy.Interrupt:
                remaining -= env.now - start
                with repairer.request() as request:
                    yield request
                    yield env.timeout(random.expovariate(1 / 30))
                env.process(break_machine(env, env.active_process))
        part_count += env.now > 1000


random.seed(1)
for _ in range(20):
    environment = simpy.Environment()
    resource = simpy.Resource(environment)
    for _ in range(10):
        environment.process(make_parts(environment, resource))
    environment.run(101000)
print(part_count / 20)
