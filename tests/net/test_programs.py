"""Runs the programs that need a server, and has other NATS clients talk to Shunt in JSON."""

import asyncio
import json

from programs import BIN, WATCHDOG, NetTest, read_line, run


class ProgramsTest(NetTest):
    def test_the_c_interface_and_the_manual(self) -> None:
        server = self.server("jetstream { store_dir: FOLDER }")
        for program in ["net_c_api", *sorted((BIN.parent / "tests").glob("doc_network_?"))]:
            with self.subTest(program):
                done = run(str(program), server.url)
                self.assertEqual((done.returncode, done.stderr), (0, ""))

    def start_thermometer(self) -> str:
        self.need("nats_json")
        url = self.server().url
        self.assertEqual(read_line(self.start("nats_json", url)), "ready")
        return url

    def test_the_c_client(self) -> None:
        self.need("net_c_client")
        done = run("net_c_client", self.start_thermometer())
        self.assertEqual(done.stdout, 'v=1; type=plant.Hottest {"celsius":80.5,"sensor":"boiler"}\n')

    def test_nats_py(self) -> None:
        self.need("nats")
        asyncio.run(asyncio.wait_for(self.talk(self.start_thermometer()), WATCHDOG))

    async def talk(self, url: str) -> None:
        import nats

        client = await nats.connect(url)
        alarms = await client.subscribe("alarms.>")
        header = {"Shunt": "v=1; type=plant.Reading"}
        for payload in [b"{", b'{"sensor": 1}', b"\xff", json.dumps({"sensor": "a.* b\n", "celsius": 120}).encode()]:
            await client.publish("plant.readings", payload, headers=header)
        alarm = await alarms.next_msg(WATCHDOG)
        self.assertEqual((alarm.subject, alarm.headers), ("alarms.a%2E%2A%20b%0A", header))
        self.assertEqual(json.loads(alarm.data), {"sensor": "a.* b\n", "celsius": 120})

        reply = await client.request("plant.hottest", b"", WATCHDOG, headers={"Shunt": "v=1; type=plant.GetHottest"})
        self.assertEqual(json.loads(reply.data)["celsius"], 120)
        refusal = await client.request("plant.hottest", b"", WATCHDOG)
        self.assertEqual(refusal.headers, {"Shunt": "v=1; error=bad_request"})
        await client.close()
