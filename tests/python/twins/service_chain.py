"""The SimPy twin of scenarios/service-chain.toml."""

import random

import simpy


def simulate_run(query_times, rate, timeout, until):
    """Return the latency of each request, or None if it failed."""
    env, latencies = simpy.Environment(), []
    web, database = simpy.Resource(env, 8), simpy.Resource(env, 2)

    def run_attempt():
        with web.request() as thread:
            yield thread
            yield env.timeout(random.expovariate(0.5))
            with database.request() as connection:
                yield connection
                yield env.timeout(random.choice(query_times))

    def send_request():
        start = env.now
        for number in (1, 2, 3):
            attempt = env.process(run_attempt())
            if attempt in (yield attempt | env.timeout(timeout)):
                latencies.append(env.now - start)
                return
            if number < 3:
                yield env.timeout(random.uniform(0, 20 * number))
        latencies.append(None)

    def generate_requests():
        while True:
            env.process(send_request())
            yield env.timeout(random.expovariate(rate))

    env.process(generate_requests())
    env.run(until)
    return latencies
