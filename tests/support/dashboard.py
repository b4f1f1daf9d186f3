"""Traffic to look at, and a way to read the figures out of a page."""

import json
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

import numpy as np
from scipy.special import expit

from calibrant.operations.outcomes.record import read_observations, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.schemas.outcomes import Outcome
from calibrant.schemas.predictions import PredictItem

# Markup for a browser, for Plotly, for Jinja, and for the end of an attribute or a script.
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


class Parsed(HTMLParser):
    """A page's visible `text`, its `tags`, its `links` by text, and its `figures` by their card's id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.figures, self.links, self._words = [], {}, {}, []
        self._card = self._href = None
        self.feed(html)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.append(tag)
        self._href = attributes.get("href") if tag == "a" else None
        if tag == "section":
            self._card = attributes.get("id")
        if "data-figure" in attributes:
            self.figures[self._card] = json.loads(attributes["data-figure"])

    def handle_data(self, data):
        if self.cdata_elem not in ("script", "style"):
            self._words.append(data)
        if self._href:
            self.links[data], self._href = self._href, None


def trace(figure, name):
    (found,) = (each for each in figure["data"] if each["name"].startswith(name))
    return found
