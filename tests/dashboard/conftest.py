import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.shared_data import skip_or_fail

# Without these, Chromium itself calls home as it starts.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright's event loop would break other tests' asyncio.run."""
    path = shutil.which("chromium") or skip_or_fail("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails on a console error, a dialog, or a request for anything outside `root`."""
    faults, pages = [], []

    def open_page(root, path="", statuses=(), **options):
        """The console also reports a reply's status, which is no fault if it is among `statuses`."""

        def logged(message):
            if message.type == "error" and not any(f"status of {each}" in message.text for each in statuses):
                faults.append(message.text)

        def guard(route):
            if route.request.url.startswith(root):
                route.continue_()
            else:
                faults.append(f"outside request: {route.request.url}")
                route.abort()

        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(120_000)
        page.route("**/*", guard)
        page.on("console", logged)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.goto(root + path)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []
