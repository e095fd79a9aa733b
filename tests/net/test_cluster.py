"""A durable queue on three servers, while servers and consumers are killed."""

import contextlib
import socket
import subprocess
import threading

from programs import NetTest, read_line, run, wait_until

COUNT = 900


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def collect(process: subprocess.Popen[str], into: set[int]) -> None:
    def read() -> None:
        with contextlib.suppress(ValueError):  # It has ended.
            while True:
                into.add(int(read_line(process)))

    threading.Thread(target=read, daemon=True).start()


class ClusterTest(NetTest):
    def test_no_stored_message_is_lost_with_the_leader_and_a_consumer(self) -> None:
        ports = free_ports(3)
        routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports)
        servers = [
            self.server(
                f"server_name: s{port}\njetstream {{ store_dir: FOLDER }}\n"
                f"cluster {{ name: test, listen: 127.0.0.1:{port}, routes: [{routes}] }}"
            )
            for port in ports
        ]
        # A cluster answers nothing until it has elected a leader.
        wait_until(lambda: run("net_node", "create", servers[0].url, "replicas=3", "timeout_ms=500").returncode == 0)
        # A second attempt finds the queue that the first has made, which may have no leader yet.
        logs = {server: server.folder / "log" for server in servers}
        wait_until(lambda: any("new stream leader" in log.read_text() for log in logs.values()))
        leader = next(server for server, log in logs.items() if "new stream leader" in log.read_text())

        stored: set[int] = set()
        handled: set[int] = set()
        consumers = []
        for _ in range(2):
            consumers.append(self.start("net_node", "consume", leader.url))
            self.assertEqual(read_line(consumers[-1]), "ready")
            collect(consumers[-1], handled)
        # All know only the server that dies, and learn of the others from it.
        producer = self.start("net_node", "produce", leader.url, f"count={COUNT}")
        collect(producer, stored)

        wait_until(lambda: len(handled) >= 50)
        leader.kill()
        self.assertLess(len(handled), COUNT)
        before = len(handled)
        wait_until(lambda: len(handled) >= before + 50)
        consumers[0].kill()
        self.assertLess(len(handled), COUNT)

        wait_until(lambda: len(stored) == COUNT)
        wait_until(lambda: handled >= stored)
        self.assertEqual(handled, set(range(COUNT)))
