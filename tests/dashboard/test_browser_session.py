"""A reader's way through the pages in Chromium, with keys, behind nginx under a prefix."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from calibrant.operations.maintenance.keys import create_key
from calibrant.schemas.keys import Scope
from calibrant.storage.schema import open_database
from tests.support.browser import PHONE, assert_accessible, assert_fits, printed
from tests.support.network import eventually
from tests.support.nginx import nginx
from tests.support.server import Server
from tests.support.showcase import store_payments, store_tickets


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The address of the pages, and an admin's key."""
    url = f"sqlite:///{tmp_path_factory.mktemp('site') / 'calibrant.db'}"
    with closing(open_database(url)) as database, Server(url) as server:
        store_tickets(database)
        store_payments(server.http, database)
        key = create_key(database, "reader", [Scope.ADMIN])
        eventually(lambda: server.http.get("/models").status_code == 401)
        location = f"location /calibrant/ {{ proxy_pass {server.url}/; }}"
        with nginx(server.port, location, as_this_user=True) as proxy:
            yield f"{proxy}/calibrant/", key


def type_key(page, key):
    expect(page.get_by_label("API key")).to_be_focused()
    with page.expect_navigation():
        page.keyboard.type(f"{key}\n")


@pytest.fixture
def signed_in(visit, site):
    def open_page(path, **options):
        page = visit(site[0], path, statuses=(401, 404), **options)
        type_key(page, site[1])
        return page

    return open_page


def test_with_keys_alone_and_no_scripts_one_signs_in_searches_and_signs_out(visit, site):
    root, key = site
    page = visit(root, "?status=attention", statuses=(401,), java_script_enabled=False)
    type_key(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    type_key(page, key)
    assert page.url == f"{root}?status=attention"
    assert [cookie["path"] for cookie in page.context.cookies()] == ["/calibrant"]
    page.get_by_role("searchbox").focus()
    with page.expect_navigation():
        page.keyboard.type("TICK\n")
    expect(page.get_by_role("rowheader")).to_have_text(["tickets v1"])
    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").press("Enter")
    page.goto(root)
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_after_going_back_the_controls_agree_with_the_figures(signed_in):
    page = signed_in("?model=payments")
    page.get_by_role("combobox", name="Segment").select_option("shop=b")
    page.get_by_label("As of").fill("2020-01-01")
    with page.expect_navigation():
        page.get_by_role("button", name="Apply").click()
    page.go_back()
    expect(page.get_by_role("combobox", name="Segment")).to_have_value("")
    expect(page.get_by_label("As of")).to_have_value("")


def test_every_page_is_accessible_and_fits_a_phone(visit, site):
    root, key = site
    page = visit(root, statuses=(401, 404), viewport=PHONE)
    type_key(page, "wrong")
    assert_accessible(page)
    assert_fits(page)
    type_key(page, key)
    for path in ("", "no/such/page", "?model=payments&window=7d", "?model=tickets&window=7d"):
        page.goto(root + path)
        assert_accessible(page)
        assert_fits(page)
    paper = " ".join(sheet.text for sheet in printed(page, "A4", scale=0.1))
    assert "Accuracy against coverage" in paper
    assert "Sign out" not in paper


def test_the_api_reference_keeps_the_prefix_and_uses_the_services_own_model(signed_in, site):
    page = signed_in("docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill(site[1])
    page.locator(".modal-ux button[type=submit]").click()
    page.locator(".modal-ux .btn-done").click()
    operation = page.locator("#operations-Predictions-predict")
    operation.locator(".opblock-summary-control").click()
    with page.expect_response(f"{site[0]}predict") as answered:
        operation.get_by_role("button", name="Execute").click()
    assert (answered.value.status, answered.value.json()["class"]) == (200, "billing")
    assert_accessible(page)
