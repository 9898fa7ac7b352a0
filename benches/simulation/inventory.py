"""The SimPy twin of inventory.toml: an (s, S) policy with lost sales. Prints the time average of the stock."""

import random

import simpy
from simpy.events import ProcessGenerator

RUNS, UNTIL = 20, 20_000


class Warehouse:
    def __init__(self, env: simpy.Environment) -> None:
        self.env, self.stock, self.ordered, self.area, self.updated = env, simpy.Container(env, init=60), 0, 0.0, 0.0
        env.process(self.serve_demand())
        env.process(self.review_stock())

    def integrate_level(self) -> None:
        self.area += self.stock.level * (self.env.now - self.updated)
        self.updated = self.env.now

    def serve_demand(self) -> ProcessGenerator:
        while True:
            yield self.env.timeout(random.expovariate(5.0))
            self.integrate_level()
            if self.stock.level:
                yield self.stock.get(min(2, self.stock.level))

    def deliver_order(self, quantity: int) -> ProcessGenerator:
        yield self.env.timeout(random.uniform(0.5, 2.5))
        self.integrate_level()
        self.ordered -= quantity
        yield self.stock.put(quantity)

    def review_stock(self) -> ProcessGenerator:
        while True:
            if (position := int(self.stock.level) + self.ordered) < 20:
                self.ordered += 60 - position
                self.env.process(self.deliver_order(60 - position))
            yield self.env.timeout(1.0)


random.seed(1)
area = 0.0
for _ in range(RUNS):
    warehouse = Warehouse(simpy.Environment())
    warehouse.env.run(UNTIL)
    warehouse.integrate_level()
    area += warehouse.area
print(area / RUNS / UNTIL)
