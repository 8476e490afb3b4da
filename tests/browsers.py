"""Headless Chromium, which can reach nothing but loopback."""

import os

from selenium import webdriver
from support import program

_OFFLINE = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def chromium(profile):
    """Its logs are "browser", the console, and "performance", which lists every request."""
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in (*_OFFLINE, *as_root, f"--user-data-dir={profile}"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))
