"""The Python form of each part of the library. Its behaviour has tests of its own."""

import asyncio
import contextlib
import ctypes
import json
import os
import tempfile
import threading
import time
from datetime import timedelta
from pathlib import Path

from support import WATCHDOG, Case, Token

import shunt
from shunt import Coop, EndReason, EventKind, Limit, Mchain


@shunt.struct("test.Read")
class Read(ctypes.Structure):
    _fields_ = (("channel", ctypes.c_int),)


class InVirtualTime(Case):
    virtual_time = True

    def test_states(self):
        log = []
        with Coop(self.env) as coop:
            agent = coop.agent()
            running = agent.state("running", history=shunt.History.DEEP)
            idle, busy = agent.state("idle", parent=running, initial=True), agent.state("busy", parent=running)
            agent.transfer(int, running)
            idle.on(int, then=busy)(log.append)
            busy.defer(int)
            busy.time_limit(5, idle)
            busy.on_enter(lambda: log.append("enter"))
            busy.on_exit(lambda: log.append("exit"))
            agent.any_state.on(str)(lambda _: log.append((agent.current_state, running.is_active)))
            self.assertEqual([idle.is_subscribed(int), busy.is_subscribed(int)], [True, False])
            agent.on_switch(lambda state: log.append(state.name))
        self.assertEqual([running.full_name, busy.full_name], ["running", "running.busy"])
        agent.send_many([1, 2, "where"])
        self.env.advance(5)
        self.assertEqual(log, ["idle", 1, "enter", "busy", (busy, True), "exit", "idle", 2, "enter", "busy"])

    def test_a_supervisor_restarts_and_a_watcher_hears_when_it_gives_up(self):
        agents, handled, ends = [], [], Mchain(self.env)
        self.env.on_failure(lambda event: None)

        def fill(coop):
            agents.append(coop.agent("worker"))
            agents[-1].on(int)(lambda number: handled.append(6 // number))

        supervisor = shunt.supervise(self.env, fill, "plant", max_restarts=1, backoff=1)
        with Coop(self.env) as coop:
            coop.on_ended(handled.append)
            watcher = coop.agent()
            watcher.on(shunt.CoopEnded)(ends.send)
            watcher.watch(supervisor, tag=7)
        agents[0].send_many([0, 2, 0])
        self.env.advance(10)
        ended = ends.receive(0)
        self.assertEqual((ended.name, ended.reason, ended.tag, len(agents)), ("plant", EndReason.FAILURE, 7, 2))
        self.assertIn("ZeroDivisionError", ended.failure)
        self.env.shutdown()
        self.assertEqual(handled, [3, EndReason.SHUTDOWN])

    def test_a_coop_ends_for_a_reason_of_ones_own(self):
        reasons = []
        with Coop(self.env) as coop:
            coop.on_ended(reasons.append)
        with Coop(self.env) as watching:
            (watcher := watching.agent()).on(shunt.CoopEnded)(lambda ended: reasons.append(ended.reason))
            watcher.watch(coop)
        self.assertRaisesRegex(ValueError, "a reason", coop.deregister, reason=-1)
        coop.deregister(reason=3)
        self.env.advance()
        self.assertEqual(reasons, [3, 3])

    def test_running_until_a_message_is_handled(self):
        def handle(_: object): ...

        agent = self.spawn(handle)
        agent.send("other", delay=5)
        agent.send(1, delay=10)
        self.assertRaises(shunt.Timeout, self.env.run_until_handled, agent, int, 7)
        self.env.run_until_handled(agent, int)
        self.assertEqual(self.env.now, 10)

    def test_a_request_tells_its_outcome_to_a_callback_or_as_a_message(self):
        log, failures, unread = [], [], Mchain(self.env)
        self.env.on_failure(failures.append)
        with Coop(self.env, reaction=shunt.Reaction.IGNORE) as coop:
            client, server = coop.agent(), coop.agent()
            server.on(int)(lambda number: 6 // number)
            client.on(int)(lambda number: log.append(("message", number)))
        client.request(server, 2, log.append)
        client.request(server, 0, self.fail, lambda error: log.append(type(error.__cause__)))
        client.request(server, 3, client.send)
        client.request(unread, 4, self.fail, timeout=0.5)
        self.env.advance(1)
        self.assertEqual(log, [3, ZeroDivisionError, ("message", 2)])
        self.assertEqual([type(event.exception) for event in failures], [ZeroDivisionError, shunt.Timeout])

    def test_a_coroutine_function_is_refused_where_nothing_would_await_it(self):
        async def never(*_): ...

        agent, topic, select = Coop(self.env).agent(), shunt.Broadcast(self.env), shunt.Select()
        for attempt in (
            lambda: agent.filter(int, never),
            lambda: agent.limit(Limit(1, key=never), int),
            lambda: agent.on_switch(never),
            lambda: agent.request(topic, 0, never),
            lambda: topic.bind(int, agent, where=never),
            lambda: select.stop_when(never),
            lambda: self.env.on_failure(never),
            lambda: self.env.on_dead_letter(never),
            lambda: self.env.run_until(never),
            lambda: shunt.CustomMbox(self.env, never),
            lambda: shunt.explore(never),
        ):
            self.assertRaisesRegex(TypeError, "coroutine function", attempt)

    def test_urgency_batches_and_changing_a_limit(self):
        log = []
        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.urgent(str)
            agent.limit(Limit(1), int)
            agent.on(str)(log.append)
            agent.on_batch(int, 2)(log.append)
        agent.change_limit(Limit(3), int)
        agent.send_many([1, 2, 3, "first"])
        self.assertRaises(shunt.Full, agent.send, 4)
        self.env.advance()
        self.assertEqual(log, ["first", [1, 2], [3]])

    def test_a_key_is_any_hashable(self):
        seen = []
        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.limit(Limit(100, key=lambda pair: pair[0]), tuple)
            agent.on(tuple)(lambda pair: seen.append(pair[1]))
        # -1 and -2 have one hash, and so have the tuples of them. 1.0 is 1.
        keys = [-1, -2, (-1,), (-2,), "a", None, 2**70, 1, self.token()]
        agent.send_many((key, "old") for key in keys)
        agent.send_many((1.0 if key == 1 else key, index) for index, key in enumerate(keys))
        del keys
        self.env.advance()
        self.assertEqual((seen, len(self.alive)), (list(range(9)), 0))

    def test_seconds_round_to_the_nearest_nanosecond(self):
        for period, span in (0.067, 0.67), (timedelta(milliseconds=67), timedelta(milliseconds=670)), (0.1, 1):
            ticks = []
            with Coop(self.env) as coop:
                agent = coop.agent()
                agent.on(int)(ticks.append)
            with agent.start_timer(0, period=period):
                self.env.advance(span)
            self.assertEqual(len(ticks), 10)

    def test_bindings_and_a_custom_mbox(self):
        topic, chain, counts = shunt.Broadcast(self.env), Mchain(self.env), []
        with topic.bind(int, chain, where=lambda number: number % 2, transform=str):
            topic.send_many(range(4))
        topic.send(5)
        sharded = shunt.CustomMbox(
            self.env,
            lambda message, mbox: mbox.deliver(message, message.value % 2),
            on_subscribers=lambda *change: counts.append(change),
        )
        for sign in 1, -1:
            sharded.bind(int, chain, transform=lambda number, sign=sign: sign * number)
        sharded.send_many([2, 3])
        self.assertEqual((chain.receive_many(9), counts), (["1", "3", 2, -3], [(int, 1), (int, 2)]))

    def test_a_trace_a_dump_and_a_timeline(self):
        events = []
        self.env.on_trace(events.append)
        self.env.start_timeline()
        with Coop(self.env) as coop:
            agent = coop.agent("meter")
            agent.on(int)(lambda _: None)
        agent.send(1)
        dump = self.env.dump()
        self.assertEqual(("meter" in str(dump), "meter" in json.dumps(dump.data), dump.cycles), (True, True, 0))
        self.env.advance()
        self.env.on_trace(None)
        agent.send(2)
        self.assertEqual([(e.kind, e.message) for e in events], [(EventKind.OFFERED, 1), (EventKind.HANDLED, 1)])
        with tempfile.TemporaryDirectory() as folder:
            self.env.write_timeline(path := Path(folder, "timeline.json"))
            self.assertIn("meter", json.dumps(json.loads(path.read_text())))

    def test_exploration_finds_a_race_and_names_its_seed(self):
        def race():
            log = []
            with shunt.Environment(virtual_time=True) as env, Coop(env, dispatcher=shunt.ActiveObject(env)) as coop:
                for number in range(2):
                    agent = coop.agent()
                    agent.on(int)(log.append)
                    agent.send(number)
            self.assertEqual(log, [0, 1])

        shunt.explore(race, seeds=1)
        with self.assertRaisesRegex(shunt.Failed, r"seed \d+") as failure:
            shunt.explore(race, seeds=100)
        self.assertIsInstance(failure.exception.__cause__, AssertionError)


class InRealTime(Case):
    def test_select(self):
        numbers, texts, out, log = Mchain(self.env), Mchain(self.env), Mchain(self.env, Limit(1)), []
        with shunt.Select(in_order=True) as select:
            select.on(numbers, int)(lambda number: log.append(6 // number))
            select.on(texts, object)(log.append)
            select.on_close(texts, lambda: log.append("closed"))
            select.send(out, "sent")
            self.assertEqual((select.run(1).sent, out.receive(0)), (1, "sent"))
            select.read(out)
            select.remove(out)
            self.assertRaises(shunt.Timeout, select.run, idle=0.001)
            with texts, numbers:
                texts.send("text")
                numbers.send_many([0, 2])
            self.assertRaises(ZeroDivisionError, select.run)
            self.assertEqual(select.run().handled, 2)
        self.assertEqual(log, [3, "text", "closed"])

    def test_a_descriptor_a_stop_guard_and_a_slow_handler(self):
        (reader, writer), chain = os.pipe(), Mchain(self.env)
        with shunt.FdWatch(self.env, reader, chain, "ready") as watch:
            self.assertTrue(watch.is_active)
            os.write(writer, b"!")
            self.assertEqual(chain.receive(WATCHDOG), "ready")
        self.assertFalse(watch.is_active)
        os.close(reader)
        os.close(writer)
        told = threading.Event()
        self.env.on_slow_handler(0.01, lambda event: event.kind is EventKind.SLOW_HANDLER and told.set())

        def wait(_: int):
            return told.wait(WATCHDOG)

        agent = self.spawn(wait)
        with self.env.stop_guard("log", lambda: chain.send("stopping")):
            self.env.stop()
            self.assertEqual((chain.receive(0), agent.ask(0)), ("stopping", True))
            self.assertRaisesRegex(shunt.Timeout, "log", self.env.wait, 0)

    def test_a_child_coop_shares_an_agents_dispatcher(self):
        def thread(_: int):
            return threading.get_ident()

        for dispatcher in None, shunt.OneThread(self.env):
            first = self.spawn(thread, dispatcher=dispatcher)
            self.assertEqual(self.spawn(thread, dispatcher=first.dispatcher).ask(0), first.ask(0))
        self.assertEqual((first.dispatcher, type(first.dispatcher)), (dispatcher, shunt.OneThread))
        self.env.shutdown()
        self.assertRaises(shunt.Closed, lambda: first.dispatcher)

    def test_an_exclusive_pool_runs_thread_safe_handlers_one_at_a_time(self):
        def meet(seconds: float):
            with contextlib.suppress(threading.BrokenBarrierError):
                meeting.wait(seconds)

        for exclusive, seconds in (False, float(WATCHDOG)), (True, 0.1):
            meeting = threading.Barrier(2)
            with Coop(self.env, dispatcher=shunt.Pool(self.env, 2, exclusive=exclusive)) as coop:
                (agent := coop.agent()).on(meet, thread_safe=True)
            agent.send_many([seconds] * 2)
            coop.deregister()
            coop.wait()
            self.assertEqual(meeting.broken, exclusive)

    def test_wakes_and_statistics_of_some_kinds(self):
        def answer(number: int):
            return number

        agent, total = self.spawn(answer, name="meter"), None
        while not (total and total.wakes):
            time.sleep(0.001)
            agent.ask(0)
            total = (stats := self.env.stats()).total
        self.assertEqual(total.rescues, 0)
        self.assertIn('"meter"', stats.prometheus_of(shunt.StatsKind.AGENT, shunt.StatsKind.LANE))
        self.assertNotIn('"meter"', stats.prometheus_of(shunt.StatsKind.DISPATCHER))

    def test_threads_show_their_names_while_they_live(self):
        def name(_: int):
            return threading.current_thread().name

        before, long = set(threading.enumerate()), "a name that the system cuts short"
        self.assertIn("python", self.spawn(name).ask(0))
        for kind in shunt.OneThread, shunt.ActiveObject, shunt.ActiveGroup, shunt.ThreadPerPriority, shunt.Pool:
            self.assertEqual(self.spawn(name, dispatcher=kind(self.env, name=long)).ask(0), long)
        self.assertIn("io", self.spawn(name, dispatcher=shunt.OneThread(self.env, name="io", quotas=[1, 2])).ask(0))
        self.env.shutdown()
        self.assertEqual(set(threading.enumerate()) - before, set())


class Causes(Case):
    def test_a_failed_ask_says_why_although_the_event_is_kept(self):
        def plain(_: int):
            raise KeyError("plain")

        def keeping(_: str, message):
            raise KeyError("keeping")

        self.env.on_failure((events := []).append)
        agent = self.spawn(plain, keeping, reaction=shunt.Reaction.IGNORE)
        for request, text in (0, "plain"), ("", "keeping"):
            with self.assertRaisesRegex(shunt.NoReply, f"KeyError: '{text}'") as failure:
                agent.ask(request, WATCHDOG)
            self.assertEqual(failure.exception.__cause__.args, (text,))
        self.assertRaisesRegex(shunt.NoReply, "no_handler", agent.ask, self.token())
        self.assertEqual(len(events), 2)

    def test_a_struct_request_has_the_cause_of_its_own_agent(self):
        def plain(read: Read):
            read.channel = -1
            raise KeyError("plain")

        def keeping(read: Read, message):
            read.channel = -1
            raise KeyError("keeping")

        async def awaiting(_: Read):
            raise KeyError("awaiting")

        def forwarding(_: Read, message):
            message.forward(agents[0])

        async def ask_all():
            return await asyncio.gather(*(agent.ask_async(Read(1)) for agent in agents * 5), return_exceptions=True)

        self.env.on_failure(lambda event: None)
        agents = [self.spawn(handler, reaction=shunt.Reaction.IGNORE) for handler in (plain, keeping, awaiting)]
        texts = ["plain", "keeping", "awaiting"]
        for agent, text in zip([*agents, self.spawn(forwarding)], [*texts, "plain"], strict=True):
            with self.assertRaisesRegex(shunt.NoReply, f"KeyError: '{text}'") as failure:
                agent.ask(Read(1), WATCHDOG)
            self.assertEqual(failure.exception.__cause__.args, (text,))
        self.assertEqual([error.__cause__.args[0] for error in asyncio.run(ask_all())], texts * 5)

    def test_an_equal_struct_request_to_another_receiver_does_not_get_that_cause(self):
        def fail(_: Read):
            raise KeyError

        failures, errors, unanswered = Mchain(self.env), Mchain(self.env), Mchain(self.env)
        self.env.on_failure(failures.send)
        host = shunt.HostDispatcher(self.env)
        self.spawn().request(unanswered, Read(1), self.fail, errors.send)
        self.spawn(dispatcher=host).request(
            self.spawn(fail, reaction=shunt.Reaction.IGNORE), Read(1), self.fail, errors.send
        )
        failures.receive(WATCHDOG)
        unanswered.receive(0)
        self.assertIsNone(errors.receive(WATCHDOG).__cause__)
        self.env.shutdown()
        self.assertIsInstance(errors.receive(0).__cause__, KeyError)

    def test_failed_has_the_exception_that_counted(self):
        def fail(token: Token):
            raise KeyError(token.number)

        with self.assertRaises(shunt.Failed) as failure, shunt.Environment() as env:
            env.on_failure(lambda event: None)
            for number, reaction in enumerate([shunt.Reaction.IGNORE, shunt.Reaction.DEREGISTER]):
                with Coop(env, reaction=reaction) as coop:
                    (agent := coop.agent()).on(fail)
                agent.send(Token(number))
        self.assertEqual(failure.exception.__cause__.args, (1,))

    def test_only_the_thread_that_must_start_a_draft_cannot_ask_it(self):
        answers = Mchain(self.env)
        with Coop(self.env) as coop:
            (agent := coop.agent()).on(int)(abs)
            self.assertRaisesRegex(shunt.WouldDeadlock, "started its coop", agent.ask, -1)
            threading.Thread(target=lambda: answers.send(agent.ask(-2))).start()
        self.assertEqual((answers.receive(WATCHDOG), agent.ask(-3)), (2, 3))
