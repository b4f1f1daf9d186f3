import json

import pytest

from tests.support.fits import scored_rows


def totals(ece=0.02, brier=0.1, cost=500, rows=1000):
    return {
        "metrics": {"ece_15_bins": ece, "brier": brier},
        "threshold": {"expected_cost": cost},
        "n_val": rows,
    }


@pytest.fixture
def gate(calibrant, tmp_path):
    def run(baseline, candidate, *options):
        for name, document in (("a.json", baseline), ("b.json", candidate)):
            (tmp_path / name).write_text(document if isinstance(document, str) else json.dumps(document))
        return calibrant("gate", "a.json", "b.json", *options)

    return run


@pytest.mark.parametrize(
    ("candidate", "status"),
    [
        (totals(0.04, 0.105, 550), 0),
        (totals(ece=0.041), 1),
        (totals(brier=0.106), 1),
        (totals(cost=551), 1),
        (totals(cost=1000, rows=2000), 0),
        (totals(cost=300, rows=500), 1),
        (totals(ece=None, brier=0.2), 1),
    ],
)
def test_each_limit_decides_the_exit_status(gate, candidate, status):
    assert gate(totals(), candidate).returncode == status


@pytest.mark.parametrize(
    "broken",
    [
        *(totals(ece=value) for value in (float("nan"), float("inf"), -1, None, "0.01", True, 10**400)),
        totals() | {"metrics": {"brier": 0.1}},
        totals() | {"threshold": 0.5},
        totals(cost=None),
        totals(rows=0),
        "[]",
        "{",
    ],
)
def test_a_missing_or_non_finite_metric_never_passes(gate, broken):
    for result in (gate(totals(), broken), gate(broken, totals()), gate(broken, broken)):
        assert result.returncode == 2
        assert ".json" in result.stdout + result.stderr


def test_the_limits_are_settings(gate, monkeypatch):
    monkeypatch.setenv("CALIBRANT_GATE_MAX_BRIER_INCREASE", "0.01")
    result = json.loads(gate(totals(), totals(brier=0.102), "--json").stdout)
    assert (result["verdict"], result["checks"][1]["limit"]) == ("failed", pytest.approx(0.101))


def test_it_says_when_the_datasets_differ(gate):
    assert (
        "datasets differ" in gate(totals() | {"dataset_hash": "a"}, totals() | {"dataset_hash": "b"}).stdout
    )
    assert "datasets differ" not in gate(totals(), totals()).stdout


def test_our_own_files_are_priced_at_the_candidates_costs_or_skip_the_cost(calibrant, tmp_path):
    scored_rows(1000).to_csv(tmp_path / "rows.csv", index=False)
    rules = {"a": "--fp-cost 1 --fn-cost 4", "b": "--fp-cost 10 --fn-cost 40", "c": "--threshold 0.2"}
    for out, rule in rules.items():
        calibrant(
            *f"register rows.csv --model m --target label --score-column score --out {out} {rule}".split()
        )

    def cost_check(baseline, candidate):
        result = calibrant("gate", f"{baseline}/run_metrics.json", f"{candidate}/run_metrics.json", "--json")
        assert result.returncode == 0
        return json.loads(result.stdout)["checks"][2]

    assert (
        cost_check("a", "b")["baseline"]
        == cost_check("c", "b")["baseline"]
        == cost_check("a", "b")["candidate"]
    )
    assert cost_check("a", "c")["status"] == "skipped"
