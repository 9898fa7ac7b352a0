"""The SimPy twin of scenarios/call-centre.toml."""

import random

import simpy


def simulate_run(agent_count, rate, warmup, until):
    """Return for each call whether it was abandoned, and whether it was answered within 20 seconds."""
    env, outcomes = simpy.Environment(), []
    agents = simpy.PriorityResource(env, agent_count)

    def make_call():
        arrival = env.now
        with agents.request(priority=0 if random.random() < 0.2 else 1) as request:
            is_answered = request in (yield request | env.timeout(random.expovariate(1 / 120)))
            if env.now >= warmup:
                outcomes.append((not is_answered, is_answered and env.now - arrival <= 20))
            if is_answered:
                yield env.timeout(random.expovariate(1 / 180))

    def generate_calls():
        while True:
            env.process(make_call())
            yield env.timeout(random.expovariate(rate))

    env.process(generate_calls())
    env.run(until)
    return outcomes
