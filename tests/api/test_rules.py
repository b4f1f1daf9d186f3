from tests.support.amounts import payments

RULE = {"fp_cost": 5, "fn_cost_per_amount": 1, "review_cost": 2}


def test_rows_carry_amounts_to_a_fit_and_to_the_gate(api):
    frame = payments(1500, centre=-2)[["score", "label", "amount"]]
    bare = frame.drop(columns="amount").to_dict("records")
    refused = api.post("/models/m/versions", json=RULE | {"rows": bare, "sweep": True})
    assert (refused.status_code, refused.json()["errors"][0]["pointer"]) == (422, "/rows")
    assert "`amount` in every row" in refused.json()["detail"]
    for _ in range(2):
        fit = api.post("/models/m/versions", json=RULE | {"rows": frame.to_dict("records")}).json()
    assert fit["threshold"]["reviews"] > 0

    version = api.get("/models/m/versions/1").json()
    answer = api.post("/predict", json={"score": 0.5, "amount": version["typical_amount"]}).json()
    assert version["rule"].items() >= RULE.items()
    assert [version[name] for name in ("threshold", "review_threshold")] == [
        answer[name] for name in ("threshold", "review_threshold")
    ]

    new = payments(1500, 1, centre=-2)[["score", "label", "amount"]]
    new["baseline_score"] = new["score"]
    without = {"version": 2, "rows": new.drop(columns="amount").to_dict("records")}
    assert "`amount` in every row" in api.post("/models/m/promote", json=without).json()["detail"]
    promoted = api.post("/models/m/promote", json={"version": 2, "rows": new.to_dict("records")})
    assert promoted.json()["active_version"] == 2
