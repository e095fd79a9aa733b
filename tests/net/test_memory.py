"""A consumer that is over a hundred times slower than its sender, and has no limit of its own."""

import subprocess

from programs import NetTest, read_line, run, wait_until

KIB_PER_MESSAGE = 1


def report(consumer: subprocess.Popen[str]) -> dict[str, int]:
    assert consumer.stdin
    print(file=consumer.stdin, flush=True)
    return dict(zip(["handled", "waiting", "dropped", "peak_kib"], map(int, read_line(consumer).split()), strict=True))


class MemoryTest(NetTest):
    def test_a_subject_drops_and_counts_what_it_has_no_capacity_for(self) -> None:
        server, count = self.server(), 300_000
        consumer = self.start("net_node", "dawdle", server.url)
        self.assertEqual(read_line(consumer), "ready")
        before = report(consumer)
        self.assertEqual(run("net_node", "flood", server.url, f"count={count}").returncode, 0)
        wait_until(lambda: (now := report(consumer))["handled"] + now["waiting"] + now["dropped"] == count)
        after = report(consumer)
        self.assertLessEqual(after["waiting"], 1000)
        self.assertLess(after["peak_kib"] - before["peak_kib"], count * KIB_PER_MESSAGE / 10)

    def test_a_queue_keeps_on_the_server_what_the_consumer_is_not_ready_for(self) -> None:
        server, count = self.server("jetstream { store_dir: FOLDER }"), 50_000
        self.assertEqual(run("net_node", "create", server.url, "replicas=1").returncode, 0)
        consumer = self.start("net_node", "dawdle", server.url, "durable=1")
        self.assertEqual(read_line(consumer), "ready")
        before = report(consumer)
        self.assertEqual(run("net_node", "flood", server.url, f"count={count}", "durable=1").returncode, 0)
        wait_until(lambda: report(consumer)["handled"] > 200)
        after = report(consumer)
        self.assertLessEqual(after["waiting"], 64)
        self.assertEqual(after["dropped"], 0)
        self.assertLess(after["peak_kib"] - before["peak_kib"], count * KIB_PER_MESSAGE / 10)
