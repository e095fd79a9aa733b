"""Runs a command with `--nats URL` added, where a server listens for as long as the command runs."""

import signal
import subprocess
import sys

import nats_server


def main(command: list[str]) -> int | str:
    if not nats_server.find():
        return f"{nats_server.HOW_TO_GET}\nOr use a server that is running: --nats URL"
    if not command:
        return 0
    with nats_server.Server() as server, subprocess.Popen([*command, "--nats", server.url]) as process:
        # The command ends early and still writes its results, for which it needs the server.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: process.terminate())
        return process.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
