"""Runs nats-server on loopback, on a port of its own choice. The demo, the benchmark and the tests use it."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

HOW_TO_GET = (
    "nats-server is not installed. Get it with `apt install nats-server` or `brew install nats-server`, "
    "or from https://nats.io/download"
)


def find() -> str | None:
    """Debian puts it where only root's PATH looks, and CI among the project's tools."""
    folders = [os.environ.get("PATH", ""), "/usr/sbin", str(Path(__file__).resolve().parents[1] / ".tools/bin")]
    return shutil.which("nats-server", path=os.pathsep.join(folders))


class Server:
    """`settings` are lines of its configuration file, in which FOLDER stands for a folder of its own."""

    def __init__(self, settings: str = "") -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="shunt-nats-"))
        self.settings = settings.replace("FOLDER", json.dumps(str(self.folder)))
        self.port = -1
        self.start()

    def start(self) -> None:
        """A later start has the port of the first."""
        folder, log, config = self.folder, self.folder / "log", self.folder / "server.conf"
        config.write_text(
            f"host: 127.0.0.1\nport: {self.port}\nports_file_dir: {json.dumps(str(folder))}\n{self.settings}\n"
        )
        with log.open("a") as output:
            # In a session of its own it outlasts a Ctrl-C, so that its clients can flush.
            command = [find() or "nats-server", "-c", str(config)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            for ports in folder.glob(f"*_{self.process.pid}.ports"):
                if (text := ports.read_text()).endswith("}"):
                    self.port = int(json.loads(text)["nats"][0].rpartition(":")[2])
                    return
            time.sleep(0.005)
        problem = log.read_text()
        self.close()
        raise RuntimeError(f"nats-server has not started:\n{problem}")

    @property
    def url(self) -> str:
        return f"nats://127.0.0.1:{self.port}"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
