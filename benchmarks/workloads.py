"""The seeded models and rows that the speed benchmarks share."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from xgboost import XGBClassifier

from calibrant.estimators.schema import infer_schema
from calibrant.estimators.training import fit_estimator

BOOSTER_FILES = {"xgboost": "model.json", "lightgbm": "model.txt"}
NAMES = ("forest", "boosted", "trained", *BOOSTER_FILES)
MODEL = "bench"
_FIT_ROWS, _SPARE_ROWS = 20_000, 10_000


@dataclass(frozen=True)
class Workload:
    name: str
    folder: Path

    @property
    def estimator_file(self):
        return self.folder / "model.joblib"

    @property
    def booster_file(self):
        """The library's own file, or None if the workload is scikit-learn's."""
        return self.folder / BOOSTER_FILES[self.name] if self.name in BOOSTER_FILES else None

    def rows(self):
        """Rows that the estimator did not train on, as a request's features."""
        return json.loads((self.folder / "rows.json").read_text())

    def expected_scores(self, count):
        return np.load(self.folder / "scores.npy")[:count]

    def store_in(self, database_url):
        """With default settings, as a user would."""
        source = ["register", self.folder / "spare.csv", "--estimator", self.estimator_file, "--trust-pickle"]
        if self.booster_file:
            source = ["register", self.folder / "spare.csv", "--estimator", self.booster_file]
        elif self.name == "trained":
            source = ["train", self.folder / "fit.csv"]
        options = ["--model", MODEL, "--target", "label", "--fp-cost", "1", "--fn-cost", "10"]
        run_calibrant(database_url, *source, *options)

    def stored(self):
        """A SQLite file that holds the model. It is made once, since registering a forest is slow."""
        file, draft = self.folder / "stored.db", self.folder / "draft.db"
        if not file.exists():
            draft.unlink(missing_ok=True)
            self.store_in(f"sqlite:///{draft}")
            with closing(sqlite3.connect(draft)) as connection:
                connection.execute("VACUUM INTO ?", [str(file)])
            draft.unlink()
        return file


def run_calibrant(database_url, *arguments):
    environment = os.environ | {"CALIBRANT_DATABASE_URL": database_url}
    command = [sys.executable, "-m", "calibrant", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def prepare(name, parent):
    """Fits once, and reuses the files afterwards."""
    workload = Workload(name, parent / "workloads" / name)
    if workload.estimator_file.exists():
        return workload
    workload.folder.mkdir(parents=True, exist_ok=True)
    frame, labels = _numeric_table() if name in ("forest", *BOOSTER_FILES) else _mixed_table()
    fit, spare = frame[:_FIT_ROWS], frame[_FIT_ROWS:]
    estimator = _fit(name, fit, labels[:_FIT_ROWS])
    fit.assign(label=labels[:_FIT_ROWS]).to_csv(workload.folder / "fit.csv", index=False)
    spare.assign(label=labels[_FIT_ROWS:]).to_csv(workload.folder / "spare.csv", index=False)
    spare.to_json(workload.folder / "rows.json", orient="records")
    np.save(workload.folder / "scores.npy", estimator.predict_proba(spare)[:, 1])
    if workload.booster_file:
        getattr(estimator, "booster_", estimator).save_model(workload.booster_file)
    joblib.dump(estimator, workload.estimator_file)
    return workload


def _numeric_table():
    values, labels = make_classification(
        _FIT_ROWS + _SPARE_ROWS, 20, n_informative=8, weights=[0.985], flip_y=0.01, random_state=0
    )
    return pd.DataFrame(values.round(4), columns=[f"x{n}" for n in range(20)]), labels


def _mixed_table():
    """Ten numeric columns with gaps and eight categorical ones; about 10% positives."""
    rng, rows = np.random.default_rng(0), _FIT_ROWS + _SPARE_ROWS
    numbers = rng.normal(size=(rows, 10)).round(4)
    logit = -3 + numbers @ rng.normal(0, 0.3, 10) + 0.5 * numbers[:, 0] * numbers[:, 1]
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    frame = pd.DataFrame(numbers, columns=[f"x{n}" for n in range(10)])
    for n, levels in enumerate([2, 3, 4, 6, 8, 12, 20, 40]):
        codes = rng.integers(levels, size=rows)
        logit += rng.normal(0, 0.3, levels)[codes]
        frame[f"c{n}"] = pd.Series([f"level{code}" for code in codes], dtype=object)
    return frame, (rng.random(rows) < expit(logit)).astype(int)


def _fit(name, frame, labels):
    if name == "xgboost":
        return XGBClassifier(n_estimators=300, learning_rate=0.05, n_jobs=1).fit(frame, labels)
    if name == "lightgbm":
        return LGBMClassifier(n_estimators=300, learning_rate=0.05, n_jobs=1, verbose=-1).fit(frame, labels)
    if name == "trained":
        return fit_estimator("boosting", frame, infer_schema(frame)[0], labels.astype(bool), seed=0)
    if name == "forest":
        inner = RandomForestClassifier(300, class_weight="balanced", random_state=0)
    else:
        encode = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
        inner = make_pipeline(
            make_column_transformer((encode, [f"c{n}" for n in range(8)]), remainder="passthrough"),
            HistGradientBoostingClassifier(categorical_features=list(range(8)), random_state=0),
        )
    return CalibratedClassifierCV(inner, method="sigmoid", cv=5).fit(frame, labels)
