"""Chat tools, played on loopback by mocks that apply each one's published rules."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.operations.alerts.chat import format_for, inert
from calibrant.operations.alerts.webhooks import Receiver
from calibrant.storage.outbox import Event
from tests.support.drift import add_labelled_days
from tests.support.models import store_model
from tests.support.network import eventually
from tests.support.receiver import SECRET, FakeReceiver

TEXT = "Calibrant: churn is now drift (was insufficient_data). Près de 0.5% happened 11% of the time."


def slack(message, query):
    return (200, message["text"]) if message.get("text") else (400, None)


def mattermost(message, query):
    """`type` is the post's type, which for a webhook must begin with custom_."""
    valid = message.get("type", "custom_").startswith("custom_") and message.get("text")
    return (200, message["text"]) if valid else (400, None)


def google_chat(message, query):
    """The body is parsed as a Message, and an unknown field is an error."""
    valid = message.keys() <= {"text", "cardsV2", "thread"} and {"key", "token"} <= query.keys()
    return (200, message["text"]) if valid else (400, None)


def discord(message, query):
    """Without `wait`, a message that is not saved is no error; this one saves only those that wait."""
    if not 0 < len(message.get("content", "")) <= 2000:
        return 400, None
    return (200, message["content"]) if query == {"thread_id": ["7"], "wait": ["true"]} else (204, None)


def teams(message, query):
    """A workflow accepts any JSON, and afterwards posts the Adaptive Cards of a message."""
    if message.get("type") != "message" or query["sp"] != ["/triggers/manual/run"]:
        return 202, None
    (attachment,) = message["attachments"]
    card = attachment["content"]
    is_card = (attachment["contentType"], card["type"]) == (
        "application/vnd.microsoft.card.adaptive",
        "AdaptiveCard",
    )
    return 202, card["body"][0]["text"] if is_card and float(card["version"]) <= 1.5 else None


WORKFLOW = (
    "/workflows/0a1b2c3d/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sig=x"
)
TOOLS = {
    slack: "/services/T0000/B0000/XXXX",
    mattermost: "/hooks/" + "x1" * 13,
    google_chat: "/v1/spaces/AAAA-x_1/messages?key=k&token=t%3D",
    discord: "/api/webhooks/123456789012345678/to-k_en?thread_id=7",
    teams: WORKFLOW,
}


class FakeChat(FakeReceiver):
    def __init__(self, rules, path=None):
        super().__init__(path=path or TOOLS[rules])
        self._rules, self.shown = rules, []

    def answer(self, target, body):
        status, text = self._rules(json.loads(body), parse_qs(urlsplit(target).query))
        self.shown += [text] if text else []
        return status


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def event(text):
    """As the first stored format holds one."""
    body = {"type": "model.status_changed", "timestamp": "2026-03-09T00:01:00Z", "text": text, "data": {}}
    return Event("msg_1", json.dumps(body), 0)


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_shows_the_text_as_text(tool):
    with FakeChat(tool) as fake:
        for text in (TEXT, "shop=<!channel>\n# @all _a_", "long " * 1000):
            assert Receiver(fake.url, SECRET).send(event(text)) is None
    plain, marked_up, long = fake.shown
    assert plain == TEXT
    assert not set(marked_up) & set("<>\n#@_")
    assert long.startswith("long long")


@pytest.mark.parametrize("tool", [mattermost, google_chat, discord, teams])
def test_the_standard_body_shows_nothing_there(tool):
    with FakeChat(tool) as fake:
        Receiver(fake.url, SECRET, "standard").send(event(TEXT))
    assert (len(fake.requests), fake.shown) == (1, [])


def test_a_plain_receiver_gets_the_stored_body_signed():
    with FakeReceiver() as fake:
        Receiver(fake.url, SECRET).send(event(TEXT))
    assert fake.requests[0][1].decode() == event(TEXT).payload
    assert fake.events()[0]["text"] == TEXT


def test_a_server_can_be_told_the_format_of_a_url_that_hides_it(database, serve):
    add_labelled_days(database, store_model(database), positives_in_100=60)
    with FakeChat(mattermost, "/relay") as fake:
        settings = {"URL": fake.url, "SECRET": SECRET, "FORMAT": "mattermost"}
        env = {f"CALIBRANT_WEBHOOK_{name}": value for name, value in settings.items()}
        serve(env=env | {"CALIBRANT_ALERT_INTERVAL": "0.2"})
        assert "m is now drift" in eventually(lambda: fake.shown)[0]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/chat/hooks/" + "x1" * 13 + "/", "mattermost"),
        ("/api/v10/webhooks/123456789012345678/token", "discord"),
        ("/powerautomate/automations/direct" + WORKFLOW, "teams"),
        ("/webhookb2/a-1@b-2/IncomingWebhook/c3/d-4/V2e", "teams"),
        ("/api/webhooks/123456789012345678/token/slack", "standard"),
        ("/api/webhooks/12/calibrant", "standard"),
        ("/hooks/catch/123/abc/", "standard"),
        ("/hooks/" + "x1" * 16, "standard"),
        ("/", "standard"),
    ],
)
def test_the_path_names_the_format(path, expected):
    assert format_for(f"https://receiver.example{path}") == expected


@pytest.mark.parametrize(
    "active",
    [
        "<@U1>", "<users/all>", "@here", "[a](b)", "http://a", "example.com", "`a`", "*a*", "_a_", "a__b__c",
        "~town-square", "#tag", "$a$", ":tada:", "&commat;", "&#64;", "{{DATE(", "||a||",
    ],
)  # fmt: skip
def test_chat_markup_does_not_survive(active):
    assert active not in inert(f"shop={active}")


@given(st.text("a1_:/.&;{#@ "))
def test_a_second_pass_changes_nothing(text):
    assert inert(inert(text)) == inert(text)
