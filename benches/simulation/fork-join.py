"""The SimPy twin of fork-join.toml: three FIFO servers in parallel. Prints the mean response time."""

import random

import simpy
from simpy.events import ProcessGenerator

responses: list[float] = []


def run_task(env: simpy.Environment, server: simpy.Resource) -> ProcessGenerator:
    with server.request() as request:
        yield request
        yield env.timeout(random.expovariate(1.0))


def run_request(env: simpy.Environment, servers: list[simpy.Resource]) -> ProcessGenerator:
    arrival = env.now
    yield env.all_of([env.process(run_task(env, server)) for server in servers])
    responses.append(env.now - arrival)


def generate_requests(env: simpy.Environment, servers: list[simpy.Resource]) -> ProcessGenerator:
    while True:
        env.process(run_request(env, servers))
        yield env.timeout(random.expovariate(0.7))


random.seed(1)
for _ in range(10):
    environment = simpy.Environment()
    environment.process(generate_requests(environment, [simpy.Resource(environment) for _ in range(3)]))
    environment.run(25000)
print(sum(responses) / len(responses))
