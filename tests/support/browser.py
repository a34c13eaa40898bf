"""A real browser."""

from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from tests.support.tools import tool


@contextmanager
def open_tab(**options):
    program = tool("chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=["--disable-quic"])) as browser,
    ):
        yield browser.new_page(**options)
