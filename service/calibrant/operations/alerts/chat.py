"""The bodies that chat tools take, made from an event's text when it is delivered."""

import json
import re
import textwrap
from urllib.parse import urlsplit

from calibrant.settings import WebhookFormat

# Paths, since Mattermost is self-hosted and the others have further hosts for governments and regions.
_PATHS: dict[WebhookFormat, str] = {
    "slack": r"^/services/T\w+/B\w+/\w+",
    "mattermost": r"/hooks/[a-z0-9]{26}",
    "google-chat": r"^/v1/spaces/[\w-]+/messages",
    "discord": r"^/api(/v\d+)?/webhooks/\d{17,}/[\w-]+",
    "teams": r"/workflows/[\w-]+/triggers/manual/paths/invoke|^/webhook(b2)?/.+/IncomingWebhook/.+",
}
_LONGEST_TEXT = 2000  # Discord's limit, which is the lowest

# A summary can quote a caller's segment tag, and chat tools make mentions, links and styles of these.
_LOOKALIKES = str.maketrans("<>@[]*`~|\\#$", "‹›＠［］∗ˋ∼∣∖＃＄")  # noqa: RUF001
_STYLING_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")  # inside a word, one styles nothing
_INSIDE_MARKUP = re.compile(
    r"""(?<=:)(?=//) | (?<=\.)(?=[^\W\d])  # a link
      | (?<=:)(?=[\w+-]+:)                 # an emoji
      | (?<=&)(?=\w+;)                     # an entity
      | (?<=\{)(?=\{)                      # a function of Adaptive Cards
    """,
    re.VERBOSE,
)


def inert(text: str) -> str:
    """The text as it looks, with nothing left that a chat tool acts on. A second pass changes nothing."""
    text = _STYLING_UNDERSCORE.sub("\N{FULLWIDTH LOW LINE}", text.translate(_LOOKALIKES))
    return _INSIDE_MARKUP.sub("\N{ZERO WIDTH SPACE}", text)


def format_for(url: str) -> WebhookFormat:
    path = urlsplit(url).path.removesuffix("/")
    return next((name for name, shape in _PATHS.items() if re.search(f"({shape})$", path)), "standard")


def body_for(webhook_format: WebhookFormat, payload: str) -> str:
    if webhook_format == "standard":
        return payload
    text = textwrap.shorten(inert(json.loads(payload)["text"]), _LONGEST_TEXT, placeholder=" …")
    return json.dumps(_message(webhook_format, text))


def _message(webhook_format: WebhookFormat, text: str) -> dict[str, object]:
    if webhook_format == "discord":
        return {"content": text, "allowed_mentions": {"parse": []}}
    if webhook_format == "teams":
        # A workflow answers 202 to any JSON, and posts only the Adaptive Cards in it.
        block = {"type": "TextBlock", "text": text, "wrap": True}
        card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        return {"type": "message", "attachments": [attachment]}
    # Google Chat refuses fields that it does not know, and Mattermost takes `type` for the post's type.
    return {"text": text}
