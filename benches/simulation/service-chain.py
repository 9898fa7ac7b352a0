"""The SimPy twin of service-chain.toml: two overloaded pools, timeouts and retries. Prints the failure rate."""

import random

import simpy
from simpy.events import ProcessGenerator

failures: list[bool] = []


def run_attempt(
    env: simpy.Environment, front: simpy.Resource, back: simpy.Resource, reply: simpy.Event
) -> ProcessGenerator:
    if len(front.queue) >= 50:
        return
    with front.request() as front_request:
        yield front_request
        yield env.timeout(random.expovariate(0.5))
        with back.request() as back_request:
            yield back_request
            yield env.timeout(random.lognormvariate(2.0, 0.8))
    reply.succeed()


def send_request(env: simpy.Environment, front: simpy.Resource, back: simpy.Resource) -> ProcessGenerator:
    for attempt in range(3):
        reply = env.event()
        env.process(run_attempt(env, front, back, reply))
        if reply in (yield reply | env.timeout(150)):
            failures.append(False)
            return
        if attempt < 2:
            yield env.timeout(random.uniform(0, 20 * 2**attempt))
    failures.append(True)


def generate_requests(env: simpy.Environment, front: simpy.Resource, back: simpy.Resource) -> ProcessGenerator:
    while True:
        env.process(send_request(env, front, back))
        yield env.timeout(random.expovariate(0.45))


random.seed(1)
for _ in range(4):
    environment = simpy.Environment()
    environment.process(generate_requests(environment, simpy.Resource(environment, 8), simpy.Resource(environment, 4)))
    environment.run(50000)
print(sum(failures) / len(failures))
