import json

from tests.support.amounts import payments

RULE = "--fp-cost 5 --fn-cost-per-amount 1 --review-cost 2"


def test_a_rule_with_amounts_and_review_is_shown_in_money(calibrant, tmp_path):
    payments(2000).to_csv(tmp_path / "rows.csv", index=False, sep=";", decimal=",")
    command = f"register rows.csv --model m --target label --score-column score {RULE} --out run"
    assert "--amount-column" in calibrant(*command.split(), "--sweep").stderr
    shown = " ".join(calibrant(*command.split(), "--amount-column", "amount").stdout.split())
    assert "a false positive costs 5, a false negative the amount and a review 2" in shown
    chosen = json.loads((tmp_path / "run/run_metrics.json").read_text())["threshold"]
    total = 5 * chosen["false_positives"] + chosen["false_negative_amount"] + 2 * chosen["reviews"]
    assert chosen["expected_cost"] == total
    assert f"reviews {chosen['reviews']:.0f})" in shown
    assert f"with {chosen['reviews']:.0f} reviews" in (tmp_path / "run/report.html").read_text()
    moved = calibrant("threshold", "m", *RULE.replace("cost 2", "cost 6").split())
    assert "No case will be sent to review" in moved.stdout
