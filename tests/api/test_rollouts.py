import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.registry.serving import load_served
from tests.support.fits import subscribers, train_subscribers
from tests.support.network import eventually

FEATURES = {"age": 30, "plan": "basic", "visits": 5}


def own_answer(database, number):
    served = load_served(database, "m", number)
    scores = served.scorer.score([served.version.estimator.schema.bind(FEATURES).row])
    probability, threshold = served.version.calibrator(scores).item(), served.version.threshold
    return pytest.approx(probability, abs=1e-12), threshold, probability >= threshold


def test_promotions_and_rollbacks_under_load_fail_no_request_and_mix_no_versions(database, serve, calibrant):
    train_subscribers(database, subscribers(300, seed=1), rule=ThresholdRule(fixed=0.05))
    server, replies, done = serve(workers=2), [], threading.Event()

    def call():
        # A new connection each time, so that both workers answer.
        with httpx2.Client(
            base_url=server.url, timeout=60, trust_env=False, headers={"connection": "close"}
        ) as http:
            while not done.wait(0.01):
                replies.append(http.post("/predict/batch", json={"items": [{"features": FEATURES}] * 3}))

    def settles_on(number):
        start = len(replies)
        eventually(
            lambda: len(replies) > start + 30 and all(f'"version":{number},' in r.text for r in replies[-30:])
        )

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            settles_on(1)
            train_subscribers(database, subscribers(300, seed=2), rule=ThresholdRule(fixed=0.95))
            assert calibrant("promote", "m", 2, "--force", "--reason", "Test").returncode == 0
            settles_on(2)
            assert server.http.post("/models/m/rollback").status_code == 200
            settles_on(1)
            assert server.http.post(
                "/models/m/promote", json={"version": 2, "force": True, "reason": "Test"}
            ).is_success
            settles_on(2)
            assert calibrant("rollback", "m").returncode == 0
            settles_on(1)
        finally:
            done.set()
    for caller in callers:
        caller.result()

    assert {reply.status_code for reply in replies} == {200}
    expected = {number: own_answer(database, number) for number in (1, 2)}
    for reply in replies:
        answers = reply.json()["predictions"]
        for answer in answers:
            found = (answer["probability"], answer["threshold"], answer["decision"])
            assert (answer["version"], found) == (answers[0]["version"], expected[answer["version"]])
    assert server.http.post("/predict", json={"features": FEATURES, "version": 2}).json()["version"] == 2
