"""What happens in any program is no failure."""

from support import Case, Token

import shunt
from shunt import Broadcast, Coop, Limit, Mchain


class OrdinaryEvents(Case):
    """Shutting the environment down, after each test, raises if anything has failed."""

    virtual_time = True

    def test_a_reply_to_a_plain_send_does_nothing(self):
        seen = []

        def answer(number: int, message):
            message.reply(self.token())
            seen.append(number)

        self.spawn(answer).send(1)
        self.env.advance(0)
        self.assertEqual(seen, [1])

    def test_closed_may_be_raised_by_handlers_and_hooks(self):
        chain, seen = Mchain(self.env), []
        chain.close()

        def read(value=None):
            seen.append(value)
            chain.receive()

        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.on(int)(read)
            agent.on_finish(read)
        agent.send_many([1, 2])
        self.env.shutdown()
        self.assertEqual(seen, [1, 2, None])

    def test_a_shared_message_can_be_forwarded_many_times(self):
        topic, chain = Broadcast(self.env), Mchain(self.env)
        with Coop(self.env) as coop:

            @coop.agent().on(source=topic)
            def relay(token: Token, message):
                for _ in range(3):
                    message.forward(chain)

        topic.send(self.token(7))
        self.env.advance(0)
        self.assertEqual([token.number for token in chain.receive_many(9, 0)], [7, 7, 7])

    def test_a_refusal_behind_a_transform_is_a_dead_letter(self):
        dead = self.dead_letters()
        second = Mchain(self.env, Limit(1))
        first = Mchain(self.env, Limit(1, overflow=second, transform=lambda token: token.number))
        first.send_many(self.token(number) for number in range(3))
        self.assertEqual((first.receive().number, second.receive(), dead), (0, 1, [("full", 2)]))
        self.assertRaises(shunt.Empty, second.receive, 0)
