"""Which handler gets a message of a derived class."""

import abc
import random
import threading
from collections import OrderedDict
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from types import MappingProxyType

from support import WATCHDOG, Case

import shunt
from shunt import Coop, Limit, Mchain, Overflow


class Subclasses(Case):
    virtual_time = True

    def subscribe(self, agent, classes, seen, **options):
        for cls in classes:
            agent.on(cls, **options)(lambda _, cls=cls: seen.append(cls))

    def test_the_most_specific_handler_gets_it_from_every_kind_of_source(self):
        class Late(FileNotFoundError): ...

        expected = [
            (Late(), FileNotFoundError),
            (TimeoutError(), OSError),
            (Path("."), Path),
            (OrderedDict(), MutableMapping),
            (MappingProxyType({}), Mapping),
            (True, int),
            ("text", object),
        ]
        kinds = [None, Mchain, shunt.Broadcast, shunt.RoundRobin, shunt.Retained, shunt.Unique]
        for kind in kinds:
            with self.subTest(kind):
                source, seen = kind and kind(self.env), []
                with Coop(self.env) as coop:
                    agent = coop.agent()
                    classes = [object, OSError, FileNotFoundError, Path, Mapping, MutableMapping, int]
                    self.subscribe(agent, classes, seen, source=source)
                (source or agent).send_many(message for message, _ in expected)
                self.env.advance()
                self.assertEqual(seen, [cls for _, cls in expected])

    def test_random_hierarchies_follow_the_method_resolution_order(self):
        for seed in range(30):
            dice, classes = random.Random(seed), []
            topic, logs = shunt.Broadcast(self.env), []
            for number in range(12):
                # Classes are defined, subscribed to and sent in any order.
                try:
                    classes.append(type(f"C{number}", tuple(dice.sample(classes, min(len(classes), 2))), {}))
                except TypeError:
                    classes.append(type(f"C{number}", (), {}))
                handled, seen = dice.sample(classes, dice.randint(1, min(3, len(classes)))), []
                with Coop(self.env) as coop:
                    self.subscribe(coop.agent(), handled, seen, source=topic)
                logs.append((handled, seen))
                topic.send((sent := dice.choice(classes))())
                self.env.advance()
                for handled, seen in logs:
                    self.assertEqual(seen, [cls for cls in sent.__mro__ if cls in handled][:1], seed)
                    seen.clear()

    def test_a_message_may_be_sent_before_its_abstract_base_exists(self):
        class Sensor: ...

        chain, seen = Mchain(self.env), []
        chain.send(Sensor())

        class Device(abc.ABC): ...  # noqa: B024

        Device.register(Sensor)
        with Coop(self.env) as coop:
            self.subscribe(coop.agent(), [Device], seen, source=chain)
        self.env.advance()
        self.assertEqual(seen, [Device])

    def test_filters_bindings_and_selects_take_subclasses_too(self):
        topic, chain, seen = shunt.Broadcast(self.env), Mchain(self.env), []
        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.filter(OSError, lambda error: error.args[0], source=topic)
            agent.on(OSError, source=topic)(lambda error: seen.append(error.args[0]))
        topic.bind(OSError, chain)
        topic.send_many([TimeoutError(0), TimeoutError(1)])
        self.env.advance()
        with shunt.Select() as select:
            select.on(chain, Exception)(lambda error: seen.append(type(error)))
            select.run(2, idle=0)
        self.assertEqual(seen, [1, TimeoutError, TimeoutError])


class Rules(Case):
    """Limits, urgency and deferral. Each message is an exception with a number."""

    virtual_time = True

    def setUp(self):
        super().setUp()
        self.seen = []

    def agent(self, define):
        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.any_state.on(Exception)(lambda error: self.seen.append(error.args[0]))
            define(agent)
        return agent

    def test_subclasses_share_a_limit_unless_they_have_their_own(self):
        def define(agent):
            agent.limit(Limit(2), OSError)
            agent.limit(Limit(1), ConnectionError)
            agent.default_limit(Limit(1))

        agent = self.agent(define)
        for _ in range(3):
            agent.send_many([TimeoutError(1), OSError(2), BrokenPipeError(3), KeyError(4), IndexError(5)])
            for refused in FileNotFoundError, OSError, ConnectionResetError, KeyError:
                self.assertRaises(shunt.Full, agent.send, refused(0))
            self.env.advance()
        self.assertEqual(self.seen, [1, 2, 3, 4, 5] * 3)

    def test_the_oldest_of_any_subclass_is_dropped(self):
        def define(agent):
            agent.limit(Limit(2, overflow=Overflow.DROP_OLDEST), OSError)
            agent.limit(Limit(2, overflow=Overflow.DROP_OLDEST), KeyError)
            agent.urgent(BrokenPipeError)

        agent = self.agent(define)
        agent.send_many([KeyError(0), *map(BrokenPipeError, [1, 2, 3])])
        agent.send_many([TimeoutError(4), OSError(5), FileNotFoundError(6), FileNotFoundError(7), TimeoutError(8)])
        self.env.advance()
        self.assertEqual(self.seen, [1, 2, 3, 0, 7, 8])

    def test_a_class_that_gains_a_base_frees_the_place_that_it_took(self):
        class Device(abc.ABC): ...  # noqa: B024

        class ProbeError(Exception): ...

        def define(agent):
            agent.limit(Limit(1), Device)
            agent.default_limit(Limit(1))

        agent = self.agent(define)
        for number in range(3):
            agent.send(ProbeError(number))
            Device.register(ProbeError)
            self.agent(lambda other: other.ignore(Device))
            self.assertRaises(shunt.Full, agent.send, ProbeError(-1))
            self.env.advance()
        self.assertEqual(self.seen, [0, 1, 2])

    def test_a_limit_cannot_follow_a_message_that_counts_under_its_base(self):
        def define(agent):
            agent.limit(Limit(1), OSError)
            agent.send(TimeoutError(0))
            self.assertRaisesRegex(shunt.WrongContext, "another limit", agent.limit, Limit(1), TimeoutError)

        self.agent(define)

    def test_a_subclass_of_an_urgent_class_goes_first(self):
        self.agent(lambda agent: agent.urgent(OSError)).send_many([KeyError(0), TimeoutError(1)])
        self.env.advance()
        self.assertEqual(self.seen, [1, 0])

    def test_subclasses_are_deferred_in_order_unless_they_have_a_handler(self):
        def define(agent):
            partly, ready = agent.state("partly"), agent.state("ready")
            agent.defer(OSError)
            partly.defer(OSError)
            partly.on(ConnectionError)(lambda error: self.seen.append(-error.args[0]))
            agent.ignore(str, then=partly)
            partly.ignore(str, then=ready)

        agent = self.agent(define)
        errors = [TimeoutError(1), BrokenPipeError(2), OSError(3), KeyError(4), TimeoutError(5)]
        for messages, seen in (errors, [4]), (["on", BrokenPipeError(6)], [4, -2, -6]), (["on"], [4, -2, -6, 1, 3, 5]):
            agent.send_many(messages)
            self.env.advance()
            self.assertEqual(self.seen, seen)

    def test_a_batch_handler_gets_subclasses(self):
        batches = []
        agent = self.agent(lambda agent: agent.on_batch(OSError, 5)(batches.append))
        agent.send_many([TimeoutError(1), TimeoutError(2), OSError(3)])
        self.env.advance()
        self.assertEqual([[error.args[0] for error in batch] for batch in batches], [[1, 2], [3]])

    def test_a_wait_for_an_abstract_class_is_an_error(self):
        agent = self.agent(lambda _: None)
        self.assertRaisesRegex(TypeError, "none is of Mapping", self.env.run_until_handled, agent, Mapping)


class Lanes(Case):
    def test_a_subclass_is_in_the_lane_of_its_base(self):
        release = threading.Event()
        self.addCleanup(release.set)
        pool = shunt.Pool(self.env, 2, lanes=[shunt.Lane("slow", [Mapping], max_workers=1)])
        with Coop(self.env, dispatcher=pool) as coop:
            agent = coop.agent()
            agent.on(Mapping, thread_safe=True)(lambda _: release.wait(WATCHDOG))
            agent.on(int, thread_safe=True)(abs)
        agent.send_many([{}, OrderedDict(), {}])
        self.assertEqual(agent.ask(-1, WATCHDOG / 2), 1)
        release.set()
