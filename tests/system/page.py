"""The flame graph page as a user works it, in each browser. Import `driver` and `page` for their fixtures."""

import contextlib
import os
import re
from pathlib import Path

import pytest
from browser import chromium, open_page, wait_for
from daemons import serving
from firefox import firefox
from support import virtprof

TAB, ENTER, SHIFT, ESCAPE, LEFT, RIGHT, DOWN = "\ue004", "\ue007", "\ue008", "\ue00c", "\ue012", "\ue014", "\ue015"
BACKSPACE = "\ue003"
ROW = 19
BROWSERS = {"chromium": lambda: chromium(loopback=True), "firefox": firefox}


class Page:
    def __init__(self, driver, folder):
        self.driver, self.path = driver, folder / "page.html"

    def show(self, profile, fragment="", *options):
        virtprof("export", "-i", profile, "--format", "html", "-o", self.path, *options)
        open_page(self.driver, self.path, fragment)

    def compare(self, old, new, fragment=""):
        virtprof("diff", old, new, "--html", "-o", self.path)
        open_page(self.driver, self.path, fragment)

    def visit(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)
        wait_for(self.driver, "document.body.dataset.readyAt")

    @contextlib.contextmanager
    def loading(self):
        """What is done within must load a page."""
        self.driver.execute_script("document.body.dataset.left = 1; addEventListener('pageshow', event => event.persisted && delete document.body.dataset.left)")
        yield
        wait_for(self.driver, "document.readyState === 'complete' && document.body.dataset.readyAt && !document.body.dataset.left")

    def ask(self, **fields):
        """Fills in the form of a served page, and presses Show."""
        for name, text in fields.items():
            field = self.find("#" + name.replace("_", "-"))
            field.clear()
            field.send_keys(text)
        with self.loading():
            self.find("#show").click()

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def get(self, selector, name):
        return self.driver.execute_script("return document.querySelector(arguments[0])[arguments[1]]", selector, name)

    def text(self, selector):
        return self.get(selector, "textContent")

    def texts(self, selector):
        """Of those that can be seen."""
        return self.driver.execute_script("""return [...document.querySelectorAll(arguments[0])]
            .filter(each => each.offsetParent).map(each => each.textContent)""", selector)

    def actions(self):
        from selenium.webdriver import ActionChains
        return ActionChains(self.driver, duration=0)

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()

    def point(self, canvas, fraction, y, actions=None):
        box = self.find(canvas).rect
        actions = actions or self.actions()
        actions.w3c_actions.pointer_action.move_to_location(box["x"] + fraction * box["width"], box["y"] + y)
        return actions

    def box(self, fraction, depth):
        """What the pointer is told of the box there."""
        self.point("#flame canvas", fraction, depth * ROW + 9, self.point("#flame canvas", fraction, depth * ROW + 8)).perform()
        return self.find("#tip").text.split("\n")

    def stack(self, fraction, depths):
        return [self.box(fraction, depth)[0] for depth in depths]

    def zoom(self, fraction, depth):
        self.point("#flame canvas", fraction, depth * ROW + 9).click().perform()

    def drag(self, start, end):
        self.point(".track canvas", end, 10, self.point(".track canvas", start, 10).click_and_hold()).release().perform()

    def colour(self, fraction, depth):
        return self.driver.execute_script("""const canvas = document.querySelector("#flame canvas");
            return [...canvas.getContext("2d").getImageData(arguments[0] * canvas.width, arguments[1], 1, 1).data]""",
                                          fraction, depth * ROW + 2)

    def labels(self, depth):
        """The texts that are drawn in a row of the flame graph."""
        return self.driver.execute_script("""const drawn = [], own = CanvasRenderingContext2D.prototype, fill = own.fillText;
            own.fillText = (text, x, y) => Math.floor(y / arguments[1]) === arguments[0] && drawn.push(text);
            document.getElementById("flame").dispatchEvent(new Event("scroll"));
            own.fillText = fill;
            return drawn""", depth, ROW)

    def cells(self, table):
        return self.driver.execute_script("""return [...document.querySelectorAll(arguments[0] + " tbody tr")]
            .map(row => [...row.cells].map(cell => cell.textContent))""", table)

    def functions(self):
        return {row[3] for row in self.cells("#rows")}

    def pick(self, menu, name):
        self.find(f"#{menu} option[value='{name}']").click()
        self.driver.execute_script("document.activeElement.blur()")

    def tab_to(self, selector):
        for _ in range(60):
            if self.driver.execute_script("return document.activeElement.matches(arguments[0])", selector):
                return
            self.press(TAB)
        pytest.fail(f"Tab does not reach {selector}")


@pytest.fixture(scope="module", params=BROWSERS)
def driver(request):
    with BROWSERS[request.param]() as started:
        yield started


@pytest.fixture
def page(driver, tmp_path, request):
    """With VIRTPROF_SCREENSHOTS set to a folder, each test leaves a picture of where it ended."""
    yield Page(driver, tmp_path)
    if folder := os.environ.get("VIRTPROF_SCREENSHOTS"):
        driver.save_screenshot(str(Path(folder) / (re.sub(r"\W", "_", request.node.name)[:120] + ".png")))
    driver.resize(1280, 800)
    assert driver.page_errors() == []


@contextlib.contextmanager
def served(folder, zone="UTC"):
    """Gives the address of its page."""
    with serving(folder, env={**os.environ, "TZ": zone}) as (port, _):
        yield f"http://127.0.0.1:{port}/"
