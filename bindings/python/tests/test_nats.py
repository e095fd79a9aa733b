"""Mboxes over a NATS server on loopback, and the live page."""

import ctypes
import json
import os
import shutil
import subprocess
import tempfile
import time
import unittest
import urllib.request
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from support import ROOT, WATCHDOG, Case

import shunt
from shunt import Coop, Mchain

SERVER = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin:{ROOT}/.tools/bin")


class Unit(Enum):
    VOLT = "V"


@dataclass
class Sample:
    value: float
    unit: Unit


@shunt.json("test.Report")
@dataclass
class Report:
    name: str
    samples: list[Sample] = field(default_factory=list)
    span: tuple[int, int] | None = None


@shunt.struct("test.Level")
class Level(ctypes.Structure):
    _fields_ = (("litres", ctypes.c_double),)


@unittest.skipUnless(SERVER or "SHUNT_NO_SKIP" in os.environ, "it needs nats-server")
class Nats(Case):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        command = [SERVER, "-a", "127.0.0.1", "-p", "-1", "-js", "-sd", folder, "--ports_file_dir", folder]
        server = cls.enterClassContext(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        cls.addClassCleanup(server.kill)
        deadline = time.monotonic() + WATCHDOG
        while not (ports := "".join(path.read_text() for path in Path(folder).glob("*.ports"))):
            assert time.monotonic() < deadline and server.poll() is None
            time.sleep(0.01)
        cls.url = json.loads(ports)["nats"][0]

    def setUp(self):
        super().setUp()
        self.events = Mchain(self.env)
        self.nats = shunt.Nats(self.env, self.url, events=self.events, timeout=WATCHDOG)

    def test_json_bytes_and_structs_cross_and_are_answered(self):
        self.assertEqual(self.events.receive(WATCHDOG).kind, shunt.NatsEventKind.CONNECTED)
        classes = [Report, bytes, dict, list, Level]
        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.on(object)(lambda value: value)
        self.nats.import_subject("echo.*", classes, agent)
        remote = self.nats.subject(f"echo.{shunt.subject_token('a. *')}", replies=classes)
        for value in Report("é\0", [Sample(1.5, Unit.VOLT)], (1, 2)), b"\xff\0", b"", {"a": [None]}, [1]:
            self.assertEqual(remote.ask(value, WATCHDOG), value)
        self.assertEqual(remote.ask(Level(2.5), WATCHDOG).litres, 2.5)

    def test_nothing_else_crosses(self):
        remote = self.nats.subject("nowhere")
        self.assertRaises(shunt.Invalid, remote.send, self.token())
        self.assertRaisesRegex(shunt.Failed, "no form in JSON", remote.send, [{1}])
        self.assertRaisesRegex(TypeError, "cannot cross", self.nats.add, Sample)

    def test_what_does_not_fit_its_class_is_a_dead_letter(self):
        chain, dead = Mchain(self.env), Mchain(self.env)
        self.env.on_dead_letter(dead.send)
        self.nats.import_subject("reports", [Report], chain, bare=True)
        remote = self.nats.subject("reports", bare=True)
        wrong = [b"\x80\x04N.", b"[]", b"{}", b'{"name":1}', b'{"name":"","span":[1]}', b"[" * 100_000]
        remote.send_many([*wrong, b'{"name":"","samples":[{"value":1,"unit":"V"}],"new":0}'])
        message = chain.receive_message(WATCHDOG)
        self.assertEqual((message.value, message.subject), (Report("", [Sample(1, Unit.VOLT)]), "reports"))
        events = dead.receive_many(9, 0)
        self.assertEqual([event.reason for event in events], ["undecodable"] * len(wrong))
        self.assertIn("Report.name", events[3].detail)

    def test_a_durable_message_comes_again_if_its_handler_fails(self):
        def plain(_: bytes, message):
            done.send(1 // (message.deliveries - 1))

        async def coroutine(_: dict, message):
            plain(b"", message)

        done = Mchain(self.env)
        self.env.on_failure(lambda event: None)
        self.nats.create_queue("jobs")
        agent = self.spawn(plain, coroutine, reaction=shunt.Reaction.IGNORE)
        self.nats.import_queue("jobs", [bytes, dict], agent, retry_delay=0.01)
        for number, job in enumerate([b"job", {}], 1):
            self.assertEqual(self.nats.subject("jobs", durable=True).ask(job, WATCHDOG), shunt.Stored(number))
            self.assertEqual(done.receive(WATCHDOG), 1)


class Page(Case):
    def test_it_is_served_on_loopback(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with shunt.LivePage(self.env) as page, direct.open(page.url, timeout=WATCHDOG) as response:
            self.assertEqual((response.status, f"127.0.0.1:{page.port}" in page.url), (200, True))
