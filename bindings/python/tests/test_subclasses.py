"""Which handler gets a message of a derived class."""

import abc
import random
from collections import OrderedDict
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from types import MappingProxyType

from support import Case

import shunt
from shunt import Coop, Mchain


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
