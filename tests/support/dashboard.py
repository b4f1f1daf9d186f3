"""Traffic to look at, and a way to read the figures out of a page."""

import re
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from calibrant.operations.outcomes.record import read_observations, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.schemas.outcomes import Outcome
from calibrant.schemas.predictions import PredictItem

# Markup for a browser, for Jinja, and for the end of an attribute or a script.
MARKUP = "'\"></script><img src=x onerror=alert(1)><b>%{y}{{7*7}}</b>"


def send_traffic(
    database, served, *, days=(20, 0), daily=100, centre=-1.5, odds=1.0, labelled=True, segments=({},)
):
    """Cases from `days[0]` to `days[1]` days ago, whose true odds are `odds` times the stated ones."""
    rng = np.random.default_rng([served.model.id, *days])
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    logits = rng.normal(centre, 1, daily * (days[0] - days[1]))
    items = [
        PredictItem(
            id=f"{days[0]}-{index}",
            score=float(expit(logit)),
            predicted_at=today - timedelta(days=days[0] - index / daily),
            segments=segments[index % len(segments)],
        )
        for index, logit in enumerate(logits)
    ]
    predict(database, served, items)
    if labelled:
        labels = rng.random(len(items)) < expit(logits + np.log(odds))
        classes = served.model.classes
        outcomes = [
            Outcome(id=item.id, label=classes.positive if label else classes.negative)
            for item, label in zip(items, labels, strict=True)
        ]
        record_outcomes(database, served.model, read_observations(served.model, outcomes))


def page(api, address="", status=200):
    reply = api.get(f"/{address}")
    assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8")
    return Parsed(reply.text)


class Drawn(NamedTuple):
    keys: list  # of the legend
    labels: list  # the text inside the chart
    notes: list  # what hovering shows


class Parsed(HTMLParser):
    """A page's `text` outside charts, `tags`, `commands` and `links` by text, and more by their card's id.

    Those are its `figures`, each a Drawn, and the last of a card's `tables`, as rows keyed by the header.
    """

    def __init__(self, html):
        super().__init__()
        self.tags, self.figures, self.links, self._rows, self._words = [], {}, {}, {}, []
        self._card = self._href = self._into = None
        self._in_legend = self._in_chart = False
        self.feed(html)
        self.commands = [re.sub("<.*?>", "", each) for each in re.findall("<pre>(.*?)</pre>", html)]
        self.text = " ".join(" ".join(self._words).split())
        self.tables = {
            card: [dict(zip(header, (" ".join(cell.split()) for cell in row), strict=False)) for row in rows]
            for card, (header, *rows) in self._rows.items()
        }

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.append(tag)
        self._href = attributes.get("href") if tag == "a" else None
        if "card" in attributes.get("class", "").split():
            self._card = attributes.get("id")
        if attributes.get("class") == "legend":
            self.figures[self._card], self._in_legend = Drawn([], [], []), True
        self._in_chart |= attributes.get("class") == "plot"
        if tag == "table":
            self._rows[self._card] = []
        elif tag == "tr":
            self._rows[self._card].append([])
        elif tag in ("th", "td"):
            self._begin(self._rows[self._card][-1])
        elif tag == "li" and self._in_legend:
            self._begin(self.figures[self._card].keys)
        elif tag in ("text", "title") and self._in_chart:
            self._begin(getattr(self.figures[self._card], "labels" if tag == "text" else "notes"))

    def _begin(self, texts):
        texts.append("")
        self._into = texts

    def handle_endtag(self, tag):
        self._in_legend &= tag != "ul"
        self._in_chart &= tag != "div"
        if self._into and tag in ("th", "td", "li", "text", "title"):
            self._into[-1], self._into = self._into[-1].strip(), None

    def handle_data(self, data):
        if self._into:
            self._into[-1] += data
        if self.cdata_elem not in ("script", "style") and not self._in_chart:
            self._words.append(data)
        if self._href:
            self.links[data], self._href = self._href, None

    def column(self, card, title):
        """Returns the cells of a table's column that are not blank."""
        return [row[title] for row in self.tables[card] if row.get(title)]
