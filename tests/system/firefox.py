"""Real Firefox under Selenium. Debian has no geckodriver, so Selenium's commands go straight to Marionette, the
protocol to which geckodriver would pass them on."""

import contextlib
import json
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import need, wait_until

COMMANDS = {
    "get": "Navigate", "goBack": "Back", "goForward": "Forward", "refresh": "Refresh", "getCurrentUrl": "GetCurrentURL",
    "getTitle": "GetTitle", "w3cExecuteScript": "ExecuteScript", "findElement": "FindElement", "findElements": "FindElements",
    "clickElement": "ElementClick", "clearElement": "ElementClear", "sendKeysToElement": "ElementSendKeys",
    "getElementText": "GetElementText", "getElementRect": "GetElementRect", "actions": "PerformActions",
    "setWindowRect": "SetWindowRect", "screenshot": "TakeScreenshot", "newSession": "NewSession", "quit": "DeleteSession",
}
# It resolves no name and uses no proxy, so nothing leaves this machine.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0, "network.trr.mode": 5,
               "network.captive-portal-service.enabled": False, "network.connectivity-service.enabled": False,
               "devtools.console.stdout.content": True, "browser.dom.window.dump.enabled": True}


class Marionette:
    """A command executor for Selenium. Each message is its length, a colon, and JSON."""

    def __init__(self, port):
        self.stream = socket.create_connection(("127.0.0.1", port), timeout=300).makefile("rwb")
        self.receive()

    def receive(self):
        length = b"".join(iter(lambda: self.stream.read(1) or pytest.fail("Firefox has ended"), b":"))
        return json.loads(self.stream.read(int(length)))

    def execute(self, command, parameters):
        extra = {"newSession": {"capabilities": {}}, "screenshot": {"full": False}}.get(command, {})
        message = json.dumps([0, 1, f"WebDriver:{COMMANDS[command]}", {**(parameters or {}), **extra}]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        if error:
            return {"status": 500, "value": json.dumps({"value": error})}
        return result if isinstance(result, dict) and set(result) == {"value"} else {"value": result}

    def close(self):
        self.stream.close()


@contextlib.contextmanager
def firefox(width=1280, height=800):
    need("firefox-esr")
    webdriver = pytest.importorskip("selenium.webdriver")

    class Firefox(webdriver.Remote):
        def resize(self, width, height):
            more = self.execute_script("return [outerWidth - innerWidth, outerHeight - innerHeight]")
            self.set_window_rect(width=width + more[0], height=height + more[1])
            wait_until(lambda: self.execute_script("return innerWidth") == width)

        def page_errors(self):
            """Those since the last call."""
            return [line for line in log if line.startswith(("JavaScript error: file:", "JavaScript error: http:"))]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "user.js").write_text("".join(f'user_pref("{key}", {json.dumps(value)});\n' for key, value in PREFERENCES.items()))
        port = folder / "MarionetteActivePort"
        with open(folder / "log", "w") as output, open(folder / "log", errors="replace") as log, subprocess.Popen(
                ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", folder], stdout=output, stderr=output,
                env={"HOME": name, "PATH": "/usr/bin:/bin", "MOZ_HEADLESS_WIDTH": "2000", "MOZ_HEADLESS_HEIGHT": "1200"}) as process:
            try:
                wait_until(lambda: process.poll() is not None or (port.exists() and port.read_text()))
                driver = Firefox(Marionette(int(port.read_text())), options=webdriver.FirefoxOptions())
                driver.resize(width, height)
                yield driver
                driver.quit()
            finally:
                process.terminate()
