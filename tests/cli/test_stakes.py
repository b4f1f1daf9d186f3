"""Actions, money, the hold-out and review teams, wherever a person or a scraper reads them."""

import pytest

from calibrant.domain.model import Policy
from tests.support.answers import BY_AMOUNT, amounts_for, block
from tests.support.models import store_model
from tests.support.scraping import scrape
from tests.support.traffic import draw, send


def test_every_front_end_has_the_same_figures(calibrant, api, database, tmp_path):
    served, batch = (
        store_model(database, rule=BY_AMOUNT, policy=Policy(holdout=0.3)),
        draw(10, 100, centre=-1),
    )
    found = block(database, served, batch, amounts_for(batch))
    send(database, store_model(database, "plain"), draw(2, 20))
    health = api.get("/calibration/health?model=m").json()["models"][0]

    printed, metrics = " ".join(calibrant("health", "m").stdout.split()), scrape(api)
    calibrant("report", "m", "--out", "m.html")

    assert f"{found.reviewed.sum()} reviewed, {found.held_out.sum()} held out" in printed
    assert "Expected cost a day" in printed
    assert metrics["calibrant_actions", "held_out", "m"] == found.held_out.sum()
    assert metrics["calibrant_loss", "expected", "m"] == pytest.approx(batch.scores @ found.amounts)
    assert metrics["calibrant_holdout_days_to_detect", "m"] == health["holdout"]["days_to_detect"]
    assert metrics["calibrant_base_rate_interval", "upper", "m"] == health["base_rate"]["interval"][1]
    for text in (printed, (tmp_path / "m.html").read_text(), api.get("/?model=m").text):
        assert health["holdout"]["summary"] in text
        assert f"{health['money']['labelled']['realised']:,.0f} realised" in text
    assert "Actions" not in calibrant("health", "plain").stdout
    assert "Reliability" in (page := api.get("/?model=plain").text)
    assert "Actions" not in page
    assert ("calibrant_actions", "passed", "plain") not in metrics
