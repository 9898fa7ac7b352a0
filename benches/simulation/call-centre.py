"""The SimPy twin of call-centre.toml: Erlang A with two priority classes. Prints the share answered within 20 s."""

import random

import simpy
from simpy.events import ProcessGenerator

answered_in_time: list[bool] = []


def make_call(env: simpy.Environment, agents: simpy.PriorityResource) -> ProcessGenerator:
    arrival = env.now
    with agents.request(priority=0 if random.random() < 0.2 else 1) as request:
        is_answered = request in (yield request | env.timeout(random.expovariate(1 / 120)))
        if env.now > 2000:
            answered_in_time.append(is_answered and env.now - arrival <= 20)
        if is_answered:
            yield env.timeout(random.expovariate(1 / 180))


def generate_calls(env: simpy.Environment, agents: simpy.PriorityResource) -> ProcessGenerator:
    while True:
        yield env.timeout(random.expovariate(0.5))
        env.process(make_call(env, agents))


random.seed(1)
for _ in range(40):
    environment = simpy.Environment()
    environment.process(generate_calls(environment, simpy.PriorityResource(environment, 88)))
    environment.run(30800)
print(sum(answered_in_time) / len(answered_in_time))
