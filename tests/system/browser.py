"""Real Chromium, and the npm packages that read virtprof's exports."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from support import need, run

PACKAGES = {"speedscope": "1.25.0", "@firefox-devtools/profiler-cli": "0.10.0"}


@contextlib.contextmanager
def chromium(width=1280, height=800, scale=1, loopback=False):
    need("chromium", "chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Its sandbox does not run as root. It resolves no name, so nothing leaves this machine.
    for flag in ("--headless=new", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-proxy-server",
                 "--disable-background-networking",
                 "--host-resolver-rules=MAP * ~NOTFOUND" + ", EXCLUDE 127.0.0.1" * loopback):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})

    class Chromium(webdriver.Chrome):
        def resize(self, width, height):
            self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False})

        def page_errors(self):
            """Those since the last call. The status of an answer is none."""
            return [entry for entry in self.get_log("browser") if entry["level"] == "SEVERE" and entry["source"] != "network"]

    driver = Chromium(service=webdriver.chrome.service.Service(shutil.which("chromedriver")), options=options)
    try:
        driver.resize(width, height)
        yield driver
    finally:
        driver.quit()


def wait_for(driver, script):
    from selenium.common.exceptions import JavascriptException
    from selenium.webdriver.support.wait import WebDriverWait
    # A script fails if its page is left meanwhile.
    return WebDriverWait(driver, 120, 0.05, [JavascriptException]).until(lambda _: driver.execute_script("return " + script))


def open_page(driver, path, fragment=""):
    """Returns the milliseconds from the start of navigation to the first drawing."""
    driver.get("about:blank")
    driver.get(f"{path.as_uri()}#{fragment}")
    return int(wait_for(driver, "document.body.dataset.readyAt"))


def npm_package(name):
    """Its folder, once it is installed in the cache."""
    need("node", "npm")
    cache = os.environ.get("VIRTPROF_CACHE") or Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "virtprof"
    prefix = Path(cache) / "npm" / f"{Path(name).name}-{PACKAGES[name]}"
    if not (prefix / "installed").exists():
        prefix.mkdir(parents=True, exist_ok=True)
        run("npm", "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", "--no-fund",
            f"{name}@{PACKAGES[name]}", timeout=600)
        (prefix / "installed").touch()
    return prefix / "node_modules" / name
