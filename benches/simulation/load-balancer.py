"""The SimPy twin of load-balancer.toml: the shorter of two random queues among 100. Prints the mean sojourn."""

import random

import simpy
from simpy.events import ProcessGenerator

sojourns: list[float] = []


def run_job(env: simpy.Environment, server: simpy.Resource) -> ProcessGenerator:
    arrival = env.now
    with server.request() as request:
        yield request
        yield env.timeout(random.expovariate(1.0))
    sojourns.append(env.now - arrival)


def generate_jobs(env: simpy.Environment, servers: list[simpy.Resource]) -> ProcessGenerator:
    while True:
        index = random.randrange(100)
        first, second = servers[index], servers[(index + random.randrange(1, 100)) % 100]
        is_shorter = first.count + len(first.queue) <= second.count + len(second.queue)
        env.process(run_job(env, first if is_shorter else second))
        yield env.timeout(random.expovariate(90.0))


random.seed(1)
for _ in range(6):
    environment = simpy.Environment()
    environment.process(generate_jobs(environment, [simpy.Resource(environment) for _ in range(100)]))
    environment.run(1000)
print(sum(sojourns) / len(sojourns))
