"""Exchanges structs with the C++ agents of thermostat.cpp, in one process. Needs a C++ compiler."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import shunt


@shunt.struct("thermostat.reading")
class Reading(ctypes.Structure):
    _fields_ = (("room", ctypes.c_int32), ("celsius", ctypes.c_double))


@shunt.struct("thermostat.command")
class Command(ctypes.Structure):
    _fields_ = (("room", ctypes.c_int32), ("heat", ctypes.c_bool))


def load_agents() -> ctypes.CDLL:
    """The plug-in names the library by its SONAME, so the loader gives it the copy that `import shunt` loaded."""
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        source, plugin = Path(__file__).with_suffix(".cpp"), Path(folder, "thermostat.so")
        subprocess.run([*compiler, "-I", shunt.include_dir(), source, shunt.library_path(), "-o", plugin], check=True)
        return ctypes.CDLL(str(plugin))


def main() -> None:
    start = load_agents().start_thermostats
    start.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int32, ctypes.c_double]
    temperatures = [[20.0, 18.5, 20.5, 21.5], [17.0, 19.0, 20.0, 20.5]]

    with shunt.Environment() as env:
        readings, commands = shunt.Broadcast[Reading](env), shunt.Mchain[Command](env)
        if status := start(env.address, readings.address, commands.address, len(temperatures), 20.0):
            raise RuntimeError(f"the thermostats did not start: status {status}")
        for room, series in enumerate(temperatures):
            readings.send_many(Reading(room, celsius) for celsius in series)

    # The end of the block has let the agents finish their backlog, and closed the chain.
    for command in sorted(commands, key=lambda command: command.room):
        print(f"room {command.room}: heating {'on' if command.heat else 'off'}")


if __name__ == "__main__":
    main()
