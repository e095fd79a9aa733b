"""The live page in a real browser, on a program with 100,000 agents."""

import re
import shutil
from typing import Any

from programs import WATCHDOG, NetTest, read_line

MARKUP = "<img src=x onerror=document.title='run'>\"&amp;"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class PageTest(NetTest):
    def test_it_shows_sorts_finds_and_follows(self) -> None:
        self.need("chromium", "playwright")
        from playwright.sync_api import expect, sync_playwright

        program = self.start("net_crowd", "100000")
        url = read_line(program)
        playwright = self.enterContext(sync_playwright())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        self.addCleanup(browser.close)
        page = browser.new_page()
        expect.set_options(timeout=WATCHDOG * 1000)
        requests, problems = [], []
        page.on("request", lambda request: requests.append((request.method, request.url.startswith(url))))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: problems.append(message.text))
        page.goto(url)

        def name_in_row(number: int) -> Any:
            return page.locator(f"#agents tbody tr:nth-child({number}) td:first-child")

        expect(page.locator("#status")).to_have_text("100,003 agents, 2 stuck")
        expect(page.locator("#agents tbody tr")).to_have_count(100)
        expect(page.locator("#agents tbody tr.stuck").first).to_contain_text("In a cycle of waits")
        expect(name_in_row(1)).to_have_text(f"stuck {MARKUP}")
        expect(page.locator("#dispatchers")).to_contain_text(MARKUP)
        expect(page.locator("#mchains")).to_contain_text(MARKUP)
        self.assertEqual((page.locator("img").count(), page.title()), (0, "Shunt"))

        for chart in ["handled", "wait", "dropped"]:
            expect(page.locator(f"#{chart} b")).to_have_text(re.compile("^[1-9]"))
        expect(page.locator("#handled polyline")).to_have_attribute("points", re.compile(" "))
        expect(page.locator("#notes")).to_contain_text("no_subscriber")

        # The stuck ones stay first in any order.
        page.click("[data-sort=handled]")
        expect(name_in_row(3)).to_have_text("busy")
        page.click("[data-sort=name]")
        page.click("[data-sort=name]")
        expect(name_in_row(3)).to_have_text("device 99999")
        expect(name_in_row(1)).to_have_text("stuck too")
        page.fill("#find", "device 54321")
        expect(page.locator("#agents tbody td:first-child")).to_have_text(["device 54321"])

        page.set_viewport_size({"width": 360, "height": 700})
        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 360)
        self.assertEqual((set(requests), problems), ({("GET", True)}, []))
        program.kill()
        expect(page.locator("#status")).to_contain_text("does not answer")
