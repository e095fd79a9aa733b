"""Exits, signals and forks, each in a process of its own."""

import signal
import subprocess
import sys
import tempfile
import textwrap
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import IS_QUICK, finish, start

import shunt

TICKING = """
import shunt, sys, threading
env = shunt.Environment()
ticked = threading.Event()
with shunt.Coop(env) as coop:
    agent = coop.agent()
    agent.on(str)(lambda _: ticked.set())
    agent.on_finish(lambda: print("finished"))
agent.start_timer("tick", period=0.001)
ticked.wait()
"""


class Exit(unittest.TestCase):
    def test_a_script_with_a_running_timer_ends_without_stopping(self):
        with ThreadPoolExecutor(2) as threads:
            endings = set(threads.map(lambda _: finish(start(TICKING, dev_mode=False)), range(10 if IS_QUICK else 200)))
        self.assertEqual(endings, {(0, "finished\n", "")})

    def test_the_exit_status_is_kept(self):
        self.assertEqual(finish(start(TICKING + "sys.exit(3)")), (3, "finished\n", ""))

    def test_daemon_threads_may_be_anywhere(self):
        script = """
            import time
            def spin():
                inside.set()
                while True:
                    time.sleep(0)
            def churn():
                while True:
                    chain.send([])
                    try: chain.receive(0.001)
                    except shunt.Error: pass
            class Slow:
                def __del__(self, sleep=time.sleep): sleep(0.05)
            inside, chain, slow = threading.Event(), shunt.Mchain(env), Slow()
            notified = shunt.Mchain(env, on_not_empty=spin)
            for work in churn, lambda: list(shunt.Mchain(env)), lambda: notified.send(0):
                threading.Thread(target=work, daemon=True).start()
            inside.wait()
            sys.modules["slow"] = slow
            del slow
        """
        self.assertEqual(finish(start(TICKING + textwrap.dedent(script))), (0, "finished\n", ""))

    def test_late_exit_hooks_get_answers_and_no_crash(self):
        script = """
            import atexit
            @atexit.register
            def late():
                print(chain.send(1), chain.receive())
                try: shunt.Environment()
                except shunt.WrongContext as error: print(error)
            import shunt
            chain = shunt.Mchain(shunt.Environment())
            chain.send_many(["kept", "left"])
        """
        self.assertEqual(finish(start(script)), (0, "False kept\nthe Python interpreter is exiting\n", ""))

    def test_a_forked_child_starts_afresh(self):
        script = """
            import os, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            if os.fork() == 0:
                try: agent.send("inherited")
                except shunt.Forked: print("forked")
                chain = shunt.Mchain(shunt.Environment())
                chain.send("child", delay=0.001)
                print(chain.receive())
                sys.exit(5)
            print(os.waitstatus_to_exitcode(os.wait()[1]), agent.send("tick"))
        """
        self.assertEqual(finish(start(TICKING + textwrap.dedent(script))), (0, "forked\nchild\n5 True\nfinished\n", ""))


class Backlog(unittest.TestCase):
    """The first message is held up until the stop has begun, or with `held` until its backlog has been discarded."""

    SCRIPT = """
        import asyncio, atexit, signal, sys, time
        written = []
        atexit.register(lambda: print(len(written)))
        import shunt
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def fill(env, held=False):
            def write(number: int):
                while not agent.is_stopping:
                    time.sleep(0.001)
                if held and number == 0:
                    print("draining", flush=True)
                    try: never.ask(0, 600)
                    except shunt.Error: pass
                written.append(number)
            def ignore(_: int):
                while not written:
                    time.sleep(0.001)
            with shunt.Coop(env) as coop:
                agent, never = coop.agent(), coop.agent(dispatcher=shunt.OneThread(env))
                agent.on(write)
                never.on(ignore)
            agent.send_many(range(100))
            print("filled", flush=True)
        def pause():
            while True: time.sleep(0.01)
        async def main(held=False):
            async with shunt.Environment() as env:
                fill(env, held)
                await asyncio.Event().wait()
    """
    WAYS = (
        "with shunt.Environment() as env: fill(env, {}); pause()",
        "fill(shunt.Environment(), {}); pause()",
        "asyncio.run(main({}))",
    )

    def interrupt(self, ending, *cues):
        process = start(textwrap.dedent(self.SCRIPT) + ending)
        for cue in cues:
            self.assertEqual(process.stdout.readline(), cue)
            process.send_signal(signal.SIGINT)
        return finish(process)

    def test_sys_exit_drains(self):
        ending = "with shunt.Environment() as env: fill(env); sys.exit(3)"
        self.assertEqual(self.interrupt(ending), (3, "filled\n100\n", ""))

    def test_ctrl_c_drains_and_a_second_one_discards(self):
        for way in self.WAYS:
            with self.subTest(way):
                status, output, errors = self.interrupt(way.format(False), "filled\n")
                self.assertEqual((status, output), (-signal.SIGINT, "100\n"), errors)
                status, output, errors = self.interrupt(way.format(True), "filled\n", "draining\n")
                # The running handler has only a second in which to end.
                self.assertIn((status, output), [(-signal.SIGINT, "0\n"), (-signal.SIGINT, "1\n")], errors)

    def test_a_first_ctrl_c_in_a_drain_keeps_what_running_handlers_send(self):
        script = """
            def measure(number: int):
                while not meter.is_stopping:
                    time.sleep(0.001)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                # Time for a wrong discard to happen.
                time.sleep(0.3)
                log.send(number)
            def begin(env):
                global meter, log
                with shunt.Coop(env) as coop:
                    meter, log = coop.agent(), coop.agent()
                    meter.on(measure)
                    log.on(int)(written.append)
                meter.send(0)
            async def main():
                async with shunt.Environment() as env: begin(env)
        """
        for way in "with shunt.Environment() as env: begin(env)", "asyncio.run(main())":
            with self.subTest(way):
                status, output, errors = self.interrupt("import threading" + textwrap.dedent(script) + way)
                self.assertEqual((status, output), (-signal.SIGINT, "1\n"), errors)

    def test_the_exit_does_not_wait_again_after_a_second_ctrl_c(self):
        script = """
            with shunt.Environment() as env:
                with shunt.Coop(env) as coop:
                    coop.agent().on_finish(lambda: print("stuck", flush=True) or pause())
                print("running", flush=True)
                pause()
        """
        status, _, errors = self.interrupt(textwrap.dedent(script), "running\n", "stuck\n")
        self.assertEqual(status, -signal.SIGINT, errors)

    def test_a_second_ctrl_c_cancels_an_async_handler_whose_dispatcher_is_stuck(self):
        script = """
            async def main():
                async def wait(_: int):
                    stuck.send(0)
                    await asyncio.Event().wait()
                def hold_up(_: int):
                    print("running", flush=True)
                    while not stuck.is_stopping:
                        time.sleep(0.001)
                    print("stuck", flush=True)
                    pause()
                async with shunt.Environment() as env:
                    with shunt.Coop(env) as coop:
                        (agent := coop.agent()).on(wait)
                        (stuck := coop.agent()).on(hold_up)
                    agent.send(0)
                    await asyncio.Event().wait()
            asyncio.run(main())
        """
        status, _, errors = self.interrupt(textwrap.dedent(script), "running\n", "stuck\n")
        self.assertEqual(status, -signal.SIGINT, errors)

    def test_sys_exit_in_another_task_lets_a_suspended_handler_and_its_tasks_finish(self):
        script = """
            async def main():
                async def write(number: int):
                    background.append(asyncio.create_task(asyncio.Event().wait()))
                    await asyncio.gather(measure(), asyncio.wait_for(measure(), 600))
                    written.append(number)
                async def measure():
                    entered.set()
                    while not agent.is_stopping:
                        await asyncio.sleep(0.001)
                async def leave():
                    await entered.wait()
                    sys.exit(3)
                entered, background = asyncio.Event(), []
                async with shunt.Environment() as env:
                    with shunt.Coop(env) as coop:
                        (agent := coop.agent()).on(write)
                    agent.send_many(range(3))
                    task = asyncio.create_task(leave())
                    await asyncio.Event().wait()
            asyncio.run(main())
        """
        self.assertEqual(self.interrupt(textwrap.dedent(script))[:2], (3, "3\n"))

    def test_logging_to_thread_and_queues_still_work_in_the_drain_at_exit(self):
        script = """
            import shunt
            import asyncio, logging, sys
            logging.basicConfig(filename=sys.argv[1], filemode="w", format="%(message)s")
            async def measure(number: int):
                while not meter.is_stopping:
                    await asyncio.sleep(0.001)
                await asyncio.to_thread(log.send, number)
            def write(number: int):
                logging.error(number)
                queue.put(number)
            with shunt.Coop(shunt.Environment()) as coop:
                meter, log = coop.agent(), coop.agent()
                meter.on(measure)
                log.on(write)
            meter.send_many([1, 2])
            import multiprocessing.util
            queue = multiprocessing.get_context("fork").Queue()
            queue.put(0)
            def read(): print([queue.get(timeout=20) for _ in range(3)])
            multiprocessing.util.Finalize(None, read, exitpriority=99)
        """
        with tempfile.NamedTemporaryFile("r") as file:
            command = [sys.executable, "-c", textwrap.dedent(script), file.name]
            done = subprocess.run(command, capture_output=True, text=True, timeout=300)
            self.assertEqual((done.stdout, file.read()), ("[0, 1, 2]\n", "1\n2\n"), done.stderr)

    def test_a_child_of_multiprocessing_drains_under_every_start_method(self):
        script = """
            import multiprocessing, shunt, time
            def child(results):
                def write(number: int):
                    while not agent.is_stopping:
                        time.sleep(0.001)
                    results.put(number)
                with shunt.Coop(shunt.Environment()) as coop:
                    (agent := coop.agent()).on(write)
                agent.send_many(range(100))
            if __name__ == "__main__":
                for method in multiprocessing.get_all_start_methods():
                    context = multiprocessing.get_context(method)
                    results = context.Queue()
                    (process := context.Process(target=child, args=[results])).start()
                    total = sum(results.get(timeout=50) for _ in range(100))
                    process.join()
                    print(total, process.exitcode)
        """
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "parent.py")).write_text(textwrap.dedent(script))
            done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=300)
        self.assertEqual(done.stdout, "4950 0\n" * 3, done.stderr)


class Signals(unittest.TestCase):
    # The switch interval is so long that the announcing thread gets the GIL only once the main thread waits.
    ENDLESS = """
        import asyncio, shunt, signal, sys, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with shunt.Environment() as env:
            empty, full = shunt.Mchain(env), shunt.Mchain(env, shunt.Limit(1, wait=None))
            full.send(0)
            host = shunt.HostDispatcher(env)
            with shunt.Coop(env, dispatcher=host) as coop:
                sleeper = coop.agent()
                @sleeper.on
                def sleep(_: int):
                    go.set()
                    # One long sleep would miss a signal that comes just before it.
                    while True: time.sleep(0.01)
            env.on_failure(lambda event: None)
            draft = shunt.Coop(env)
            stuck = draft.agent()
            stuck.limit(shunt.Limit(1, wait=None))
            stuck.send(0)
            go = threading.Event()
            threading.Thread(target=lambda: go.wait() and print("waiting", flush=True)).start()
            sys.setswitchinterval(100)
            async def read():
                go.set()
                await empty
            {}
    """

    def test_ctrl_c_ends_every_wait(self):
        waits = ["empty.receive()", "list(empty)", "empty.receive_many(2)", "empty.receive_message()", "full.send(1)"]
        waits += ["stuck.send(1)", "empty.ask(1)", "coop.wait()", "env.wait()", "env.run()", "host.run()"]
        for wait in [*(f"go.set(); {wait}" for wait in waits), "sleeper.send(0); env.run()", "asyncio.run(read())"]:
            with self.subTest(wait):
                process = start(self.ENDLESS.format(wait))
                first = process.stdout.readline()
                process.send_signal(signal.SIGINT)
                status, _, errors = finish(process)
                self.assertEqual((first, status), ("waiting\n", -signal.SIGINT), errors)
                self.assertTrue(errors.endswith("\nKeyboardInterrupt\n"), errors)

    def test_a_second_ctrl_c_ends_an_exit_that_a_handler_holds_up(self):
        script = """
            import signal, time
            signal.signal(signal.SIGINT, signal.default_int_handler)
            def hold_up():
                print("stuck", flush=True)
                while True:
                    time.sleep(0)
            with shunt.Coop(env) as coop:
                coop.agent().on_finish(hold_up)
        """
        process = start(TICKING.replace('print("finished")', "None") + textwrap.dedent(script))
        self.assertEqual(process.stdout.readline(), "stuck\n")
        process.send_signal(signal.SIGINT)
        self.assertIn("another Ctrl-C", process.stderr.readline())
        process.send_signal(signal.SIGINT)
        status, _, errors = finish(process)
        self.assertEqual(status, 0, errors)
        self.assertIn("KeyboardInterrupt", errors)

    def test_a_signal_handler_runs_during_a_wait_and_may_send(self):
        with shunt.Environment() as env:
            chain = shunt.Mchain(env)
            previous = signal.signal(signal.SIGALRM, lambda *_: chain.send("alarm"))
            self.addCleanup(signal.signal, signal.SIGALRM, previous)
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            self.assertEqual(chain.receive(60), "alarm")

    def test_the_host_gets_a_signal_that_it_blocks_before_starting(self):
        blocking = "import os, signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        script = """
            os.kill(os.getpid(), signal.SIGTERM)
            print(signal.sigwait([signal.SIGTERM]).name)
        """
        self.assertEqual(finish(start(blocking + TICKING + textwrap.dedent(script))), (0, "SIGTERM\nfinished\n", ""))
