"""What the short examples print. CMake also runs each of them for its exit status."""

import os
import re
import subprocess
import unittest
from pathlib import Path


def output_of(program: str) -> str:
    path = Path(os.environ["SHUNT_BIN"], program)
    return subprocess.run([path], stdout=subprocess.PIPE, text=True, timeout=120, check=True).stdout


class Examples(unittest.TestCase):
    def test_hello_in_c(self) -> None:
        self.assertEqual(output_of("hello_c"), "hello\n")

    def test_every_producer_is_answered_though_some_sends_time_out(self) -> None:
        self.assertRegex(output_of("producer_consumer").splitlines()[-1], r"^replies=400 rejected=[1-9]\d*$")

    def test_overload_counts_add_up_and_limits_keep_the_queue_flat(self) -> None:
        rows = re.findall(r"^([a-z ]+?)((?: +\d+){6}) ", output_of("overload"), re.MULTILINE)
        # Whether the policy drops, whether it refuses, and its longest queue. None is either.
        expected = {
            "no limit": (False, False, None),
            "refuse": (False, True, 16),
            "wait": (False, False, 16),
            "drop newest": (True, False, 16),
            "drop oldest": (True, False, 16),
            "latest per key": (True, False, 8),
            "deadline": (True, None, 16),
        }
        self.assertEqual([name for name, _ in rows], list(expected))
        for name, numbers in rows:
            with self.subTest(name):
                sent, handled, dropped, refused, _, peak = map(int, numbers.split())
                drops, refuses, bound = expected[name]
                self.assertEqual(handled + dropped + refused, sent)
                self.assertEqual(dropped > 0, drops)
                self.assertIn(refuses, (refused > 0, None))
                if bound is None:
                    self.assertGreater(peak, 16)
                else:
                    self.assertLessEqual(peak, bound)
