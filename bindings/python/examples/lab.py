"""Polls 40 simulated instruments into a CSV file. After Ctrl-C, every reading that was taken is in the file.

Usage: python lab.py LOG [SECONDS]
"""

import asyncio
import random
import sys
import time
from dataclasses import dataclass
from typing import TextIO

import shunt


class Poll:
    pass


@dataclass
class Reading:
    instrument: str
    number: int
    volts: float


class Instrument:
    def __init__(self, agent: shunt.Agent, readings: shunt.Mbox[Reading]) -> None:
        self.agent, self.readings, self.taken = agent, readings, 0
        agent.on(self.poll)

    async def poll(self, _: Poll) -> None:
        await asyncio.sleep(0.005)  # The probe settles.
        volts = await asyncio.to_thread(self.read)
        await self.readings.send_async(Reading(self.agent.name, self.taken, volts))

    def read(self) -> float:
        """Stands for a vendor's call, which blocks."""
        time.sleep(0.001)
        self.taken += 1
        return random.gauss(5, 0.1)


async def measure(log: TextIO, seconds: float, instruments: list[Instrument]) -> None:
    async with shunt.Environment() as env:
        readings = shunt.Broadcast[Reading](env)
        with shunt.Coop(env) as coop:
            instruments += [Instrument(coop.agent(f"meter-{index}"), readings) for index in range(40)]
            writer = coop.agent("writer", dispatcher=shunt.OneThread(env))
            writer.limit(shunt.Limit(100, wait=None))

            @writer.on(source=readings)
            def write(reading: Reading) -> None:
                time.sleep(0.001)  # The disk is slower than the instruments.
                log.write(f"{reading.instrument},{reading.number},{reading.volts:.3f}\n")

        for instrument in instruments:
            instrument.agent.start_timer(Poll(), period=0.02)
        await asyncio.sleep(seconds)


def main(path: str, seconds: str = "inf") -> None:
    instruments: list[Instrument] = []
    try:
        with open(path, "w", buffering=1) as log:
            asyncio.run(measure(log, float(seconds), instruments))
    finally:
        print(sum(instrument.taken for instrument in instruments), "readings")


if __name__ == "__main__":
    main(*sys.argv[1:])
