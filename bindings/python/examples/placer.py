"""A dispatcher of your own: threads that read an mchain, which closes when the environment ends."""

import threading

import shunt


class Workers(shunt.Placer):
    def __init__(self, env: shunt.Environment, count: int) -> None:
        self.demands = shunt.Mchain[shunt.Demand](env)
        for _ in range(count):
            threading.Thread(target=self.work, name="worker", daemon=True).start()

    def push(self, demand: shunt.Demand) -> None:
        self.demands.send(demand)

    def work(self) -> None:
        for demand in self.demands:
            demand.run()


with shunt.Environment() as env:
    with shunt.Coop(env, dispatcher=shunt.CustomDispatcher(env, Workers(env, 2))) as coop:
        agent = coop.agent()
        agent.on(str)(lambda text: f"{text} from a {threading.current_thread().name}")
    print(agent.ask("hello"))
