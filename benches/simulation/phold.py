"""The SimPy twin of phold.toml: 10,000 logical processes, each with an inbox. Prints the events handled in a run."""

import random

import simpy
from simpy.events import ProcessGenerator

POPULATION = 10_000
handled = [0] * POPULATION


def send_event(env: simpy.Environment, inbox: simpy.Store, delay: float) -> None:
    def deliver(_: simpy.Event) -> None:
        inbox.put(None)

    env.timeout(delay).callbacks.append(deliver)


def handle_events(env: simpy.Environment, index: int, inboxes: list[simpy.Store]) -> ProcessGenerator:
    while True:
        yield inboxes[index].get()
        handled[index] += 1
        send_event(env, random.choice(inboxes), 0.1 + random.expovariate(1.0))


random.seed(1)
for _ in range(2):
    environment = simpy.Environment()
    stores = [simpy.Store(environment) for _ in range(POPULATION)]
    for number, store in enumerate(stores):
        environment.process(handle_events(environment, number, stores))
        send_event(environment, store, random.expovariate(1.0))
    environment.run(60)
print(sum(handled) / 2)
