import contextlib
import ctypes
import io
import queue
import random
import threading
from typing import Optional

from support import WATCHDOG, Case, Token

import shunt
from shunt import Coop, DemandKind, Limit, Mchain, Overflow, StatsKind


@shunt.struct("test.Ping")
class Ping(ctypes.Structure):
    _fields_ = ()


class Handlers(Case):
    virtual_time = True

    def test_every_way_to_name_a_type(self):
        seen = []

        class Meter:
            def on_text(self, text: "str", scale: "Unknown" = 1) -> "Unknown":  # noqa: F821
                seen.append(("method", text))

        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.on_start(lambda: seen.append("start"))
            agent.on_finish(lambda: seen.append("finish"))
            agent.on(Meter().on_text)
            agent.on(bytes | float)(seen.append)

            @agent.on
            def union(value: Optional[list[int]]):  # noqa: UP045
                seen.append(("union", value))

            @agent.on(int)
            def named(value):
                seen.append(("int", value))

            @agent.on()
            def rest(value: object):
                seen.append(("rest", value))

            agent.send_many(["a", b"b", 0.5, [1], None, 2, ()])
        coop.deregister()
        coop.wait()
        handled = [("method", "a"), b"b", 0.5, ("union", [1]), ("union", None), ("int", 2), ("rest", ())]
        self.assertEqual(seen, ["start", *handled, "finish"])

    def test_a_wrong_handler_is_refused_when_it_is_defined(self):
        def generator(value: int):
            yield

        def three(value: int, message, extra): ...
        def unresolved(value: "Missing"): ...  # noqa: F821

        with Coop(self.env) as coop:
            agent = coop.agent()
            for text, handler in {"annotate": lambda _: 0, "generator": generator, "must take": three}.items():
                self.assertRaisesRegex(TypeError, text, agent.on, handler)
            self.assertRaisesRegex(TypeError, "Missing", agent.on, unresolved)
            self.assertRaisesRegex(TypeError, "is a class", agent.on("int"), print)
            agent.on(int)(print)
            self.assertRaises(shunt.Exists, agent.on(int), self.token().__init__)
        self.assertRaises(shunt.WrongContext, agent.on(str), print)
        self.assertRaises(shunt.WrongContext, agent.on_start, print)

    def test_a_broadcast_shares_one_object(self):
        topic, seen, dead = shunt.Broadcast(self.env, "news"), [], self.dead_letters()
        with Coop(self.env) as coop:
            for agent in coop.agent(), coop.agent(), coop.agent():
                agent.on(Token, source=topic)(seen.append)
            agent.unsubscribe(Token, source=topic)
        shunt.Broadcast(self.env, "news").send(token := self.token())
        topic.send("unheard")
        self.env.advance()
        self.assertEqual((seen, dead), ([token, token], [("no_subscriber", None)]))

    def test_an_agent_reads_an_mchain(self):
        chain, seen = Mchain(self.env), []
        chain.send_many([1, 2])
        with Coop(self.env) as coop:
            coop.agent().on(int, source=chain)(seen.append)
        self.env.advance()
        self.assertEqual(seen, [1, 2])

    def test_limits_dead_letters_and_statistics(self):
        seen, dead = [], self.dead_letters()
        with Coop(self.env) as coop:
            agent = coop.agent("gauge")
            agent.limit(Limit(2, overflow=Overflow.DROP_OLDEST, key=lambda token: -(token.number % 3)), Token)
            agent.on(Token)(lambda token: seen.append(token.number))
        agent.send_many([*map(self.token, [0, 1, 4, 2]), "unknown"])
        self.env.advance()
        self.assertEqual((seen, dead), ([4, 2], [("replaced", 1), ("evicted", 0), ("no_handler", None)]))
        stats = self.env.stats()
        row = stats.row(StatsKind.AGENT, "gauge")
        self.assertEqual((row.offered, row.handled, stats.total.dropped), (5, 2, 3))
        self.assertEqual(row.dropped_for, {"replaced": 1, "evicted": 1, "no_handler": 1})
        self.assertIn('"gauge"', stats.prometheus)
        self.assertEqual(row.dispatcher, "python")

    def test_arguments_in_the_wrong_place_are_named(self):
        self.assertRaisesRegex(TypeError, "a name is a str, not Pool", Coop, self.env, shunt.Pool(self.env))
        agent = Coop(self.env).agent()
        self.assertRaisesRegex(TypeError, "the limit comes first", agent.limit, Token, Limit(1))
        self.assertRaisesRegex(TypeError, "a duration is seconds", agent.send, 1, delay="1")

    def test_an_exception_discards_a_draft_and_frees_its_handlers(self):
        with contextlib.suppress(KeyError), Coop(self.env) as coop:
            agent = coop.agent()
            agent.on_start(self.fail)
            agent.on(int)(lambda _, keeps=(coop, agent, self.token(1)): None)  # noqa: B008
            agent.send(self.token(2))
            raise KeyError
        self.env.advance()
        self.assertEqual(len(self.alive), 0)

    def test_an_abandoned_draft_is_freed_with_its_environment(self):
        coop = Coop(self.env)
        coop.agent().on(int)(lambda _, keeps=(coop, self.token()): None)  # noqa: B008

    def test_an_ended_agent_frees_its_handlers_hooks_and_backlog(self):
        with Coop(self.env) as parent:
            pass
        with Coop(self.env, parent=parent) as coop:
            agent = coop.agent()
            agent.on_finish(lambda keeps=(agent, self.token(1)): None)  # noqa: B008
            agent.on(Token)(lambda _, keeps=(agent, self.token(2)): self.fail())  # noqa: B008
        agent.send(self.token(3))
        parent.deregister(discard=True)
        parent.wait()
        self.assertEqual((len(self.alive), agent.is_stopping, agent.send(0)), (0, True, False))


class Failures(Case):
    def failing_agent(self, env, **options):
        def divide(number: int):
            return 6 // number

        with Coop(env, **options) as coop:
            agent = coop.agent("divider")
            agent.on(divide)
        return agent

    def test_a_failure_is_printed_with_its_traceback_and_ends_the_block(self):
        printed = contextlib.redirect_stderr(io.StringIO())
        with printed as errors, self.assertRaisesRegex(shunt.Failed, "ZeroDivisionError"), shunt.Environment() as env:
            self.failing_agent(env).send(0)
        self.assertRegex(errors.getvalue(), r"(?s)^shunt: .*divider.*Traceback.*6 // number")

    def test_a_hook_gets_the_exception_and_an_ignoring_agent_goes_on(self):
        failures = Mchain(self.env)
        self.env.on_failure(failures.send)
        agent = self.failing_agent(self.env, reaction=shunt.Reaction.IGNORE)
        self.assertRaises(shunt.NoReply, agent.ask, 0)
        event = failures.receive(WATCHDOG)
        self.assertEqual((type(event.exception), event.receiver, agent.ask(2)), (ZeroDivisionError, "divider", 3))

    def test_an_agents_reaction_overrides_its_coops(self):
        self.env.on_failure(lambda event: None)
        with Coop(self.env) as coop:
            agent = coop.agent(reaction=shunt.Reaction.IGNORE)
            agent.on(int)(lambda number: 6 // number)
        self.assertRaises(shunt.NoReply, agent.ask, 0)
        self.assertEqual(agent.ask(2), 3)

    def test_a_failure_does_not_hide_the_blocks_own_exception(self):
        with self.assertRaises(KeyError), shunt.Environment() as env:
            env.on_failure(lambda event: None)
            self.assertRaises(shunt.NoReply, self.failing_agent(env).ask, 0)
            raise KeyError

    def test_a_failing_handlers_message_is_freed(self):
        def fail(token: Token):
            raise SystemExit("\0\udc80")

        self.env.on_failure(lambda event: None)
        with Coop(self.env, reaction=shunt.Reaction.IGNORE) as coop:
            agent = coop.agent()
            agent.on(fail)
        agent.send(self.token())

    def test_a_handler_cannot_wait_for_itself_and_a_stop_ends_its_wait(self):
        errors, never = Mchain(self.env), Mchain(self.env)

        def wait(_: int):
            for attempt in self.env.wait, lambda: agent.ask(0), never.receive:
                try:
                    attempt()
                except shunt.Error as error:
                    errors.send(type(error))

        agent = self.spawn(wait)
        agent.send(0)
        self.assertEqual([errors.receive(), errors.receive()], [shunt.WouldDeadlock] * 2)
        self.env.stop()
        self.assertEqual(list(errors), [shunt.Interrupted])


class Dispatchers(Case):
    def test_a_request_is_forwarded_and_answered_later(self):
        def answer(token: Token, message: shunt.Message):
            threading.Thread(target=message.reply, args=[token.number + 1]).start()

        def relay(_: Token, message: shunt.Message):
            message.forward(back)

        back = self.spawn(answer, dispatcher=shunt.ActiveObject(self.env))
        self.assertEqual(self.spawn(relay).ask(Token(1)), 2)

    def test_a_worker_keeps_its_thread_local_data(self):
        local = threading.local()

        def count(_: int):
            local.count = getattr(local, "count", 0) + 1
            return local.count

        agent = self.spawn(count, dispatcher=shunt.OneThread(self.env))
        self.assertEqual([agent.ask(0) for _ in range(3)], [1, 2, 3])

    def test_a_busy_worker_keeps_the_gil_between_handlers(self):
        seen, samples = [], set()
        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.on(int)(seen.append)
            agent.send_many(range(100_000))
        while len(seen) < 100_000:
            samples.add(len(seen))
        # One that gave it up each time would let this thread in after every few dozen.
        self.assertLess(len(samples), 500)

    def test_a_worker_gives_up_the_gil_once_foreign_agents_could_share_it(self):
        library, handle = ctypes.CDLL(str(shunt.library_path())), ctypes.c_void_p
        library.shunt_agent_mbox.restype = library.shunt_type_find.restype = handle
        foreign, ping, held = handle(), handle(library.shunt_type_find(b"test.Ping")), []
        with Coop(self.env) as coop:
            coop.agent().on_start(lambda: None)
            self.assertEqual(library.shunt_agent_create(handle(coop.address), None, ctypes.byref(foreign)), 0)
            # As a C handler, PyGILState_Check() fails if it finds the GIL held, because it then returns 1.
            self.assertEqual(library.shunt_agent_on(foreign, ping, ctypes.pythonapi.PyGILState_Check, None), 0)
            shunt.Mbox(library.shunt_agent_mbox(foreign)).send(Ping())
            library.shunt_agent_release(foreign)
            self.env.on_failure(held.append)
        coop.deregister()
        coop.wait()
        self.assertEqual((held, self.env.stats().total.handled), ([], 1))

    def test_a_worker_that_never_runs_out_of_built_in_handlers_still_shares_the_gil(self):
        with Coop(self.env) as coop:
            agent = coop.agent()
            # No bytecode runs: the handler is compiled.
            agent.on(int)(agent.send)
        agent.send(0)
        alarm = Mchain(self.env)
        alarm.send("awake", delay=0.05)
        self.assertEqual(alarm.receive(), "awake")

    def test_a_capped_lane_leaves_workers_for_the_rest(self):
        entered, release = Mchain(self.env), threading.Event()
        self.addCleanup(release.set)
        pool = shunt.Pool(self.env, 3, lanes=[shunt.Lane("slow", [Token], priority=-1, max_workers=2)])
        with Coop(self.env, dispatcher=pool) as coop:
            agent = coop.agent()
            agent.on(Token, thread_safe=True)(lambda token: entered.send(token.number) and release.wait(WATCHDOG))
            agent.on(int, thread_safe=True)(lambda number: -number)
        agent.send_many(map(self.token, range(5)))
        self.assertEqual({entered.receive(), entered.receive()}, {0, 1})
        self.assertEqual((agent.ask(7, WATCHDOG), entered.size), (-7, 0))
        release.set()
        self.env.shutdown()
        self.assertEqual(sorted(entered), [2, 3, 4])

    def test_run_returns_when_the_last_coop_has_ended(self):
        host, ticks = shunt.HostDispatcher(self.env), []
        with Coop(self.env, dispatcher=host) as coop:
            agent = coop.agent()

            @agent.on
            def tick(_: str):
                ticks.append(threading.current_thread())
                if len(ticks) == 3:
                    timer.cancel()
                    coop.deregister()

        self.assertEqual((host.poll(), host.run(0.001)), (1, 0))
        timer = agent.start_timer("tick", period=0.001)
        self.env.run()
        self.assertEqual((ticks, host.run()), ([threading.main_thread()] * 3, 0))


class Shuffler(shunt.Placer):
    """Runs demands in a random order on several threads, and drops every message of type bytes."""

    def __init__(self):
        self.waiting, self.dice, self.log = queue.PriorityQueue(), random.Random(1), []
        self.threads = [threading.Thread(target=self.work, daemon=True) for _ in range(3)]

    def bind(self, agent):
        if agent.name == "unwelcome":
            raise LookupError("no room")
        for thread in self.threads:
            thread.start()

    def push(self, demand):
        self.log.append((demand.kind, demand.message_type, demand.agent, demand.priority, demand.is_thread_safe))
        if demand.message_type is not bytes:
            self.waiting.put((self.dice.random(), demand))

    def work(self):
        while demand := self.waiting.get()[1]:
            demand.run()

    def unbind(self, agent):
        for index in range(len(self.threads)):
            self.waiting.put((1 + index, None))


class Custom(Case):
    def test_no_order_of_running_breaks_an_agent(self):
        placer, dead, reads, state = Shuffler(), self.dead_letters(), [], [0]
        with Coop(self.env, dispatcher=shunt.CustomDispatcher(self.env, placer)) as coop:
            agent = coop.agent(priority=3)
            agent.on(int)(lambda number: state.append(number))
            agent.on(Token, thread_safe=True)(lambda token: reads.append((token.number, state[-1])))
        for number in range(1, 100):
            agent.send_many([number, *(self.token(number) for _ in range(4))])
        agent.send(b"dropped")
        self.env.shutdown()
        for thread in placer.threads:
            thread.join()
        self.assertEqual(reads, [(number, number) for number in range(1, 100) for _ in range(4)])
        self.assertEqual(dead, [("discarded", None)])
        self.assertEqual([placer.log[0][0], placer.log[-1][0]], [DemandKind.START, DemandKind.FINISH])
        self.assertIn((DemandKind.MESSAGE, Token, agent, 3, True), placer.log)

    def test_bind_refuses_an_agent(self):
        dispatcher = shunt.CustomDispatcher(self.env, Shuffler())
        with self.assertRaisesRegex(shunt.Failed, "LookupError: no room"):
            self.spawn(name="unwelcome", dispatcher=dispatcher)

    def test_a_demand_is_used_once_and_a_failing_push_discards_it(self):
        demands = []

        class Inline(shunt.Placer, Token):
            def push(self, demand):
                demands.append(demand)
                if demand.message_type is Token:
                    raise LookupError("no place")
                demand.run()

        with self.assertRaisesRegex(shunt.Failed, "no place"), shunt.Environment() as env:
            env.on_failure(lambda event: None)
            self.alive.add(placer := Inline())
            with Coop(env, dispatcher=shunt.CustomDispatcher(env, placer)) as coop:
                agent = coop.agent()
                agent.on(Token)(self.fail)
            agent.send(self.token(1))
            self.assertEqual(list(self.alive), [placer])
        for demand in demands:
            self.assertRaises(shunt.Invalid, demand.run)
