"""What a team writes in an afternoon: FastAPI, scikit-learn and an ORM commit on SQLite."""

import os
from typing import Any

import joblib
import pandas as pd
from fastapi import Body, FastAPI
from sqlalchemy import JSON, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Prediction(Base):
    __tablename__ = "predictions"
    id: Mapped[int] = mapped_column(primary_key=True)
    features: Mapped[dict[str, Any]] = mapped_column(JSON)
    probability: Mapped[float]


estimator = joblib.load(os.environ["ESTIMATOR_FILE"])
engine = create_engine("sqlite:///predictions.db", connect_args={"timeout": 60})
with engine.connect() as connection:
    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
Base.metadata.create_all(engine)
app = FastAPI()


@app.post("/predict")
def predict(rows: list[dict[str, Any]] = Body(embed=True)):  # noqa: B008
    frame = pd.DataFrame(rows).astype({name: float for name in rows[0] if name.startswith("x")})
    probabilities = estimator.predict_proba(frame)[:, 1].tolist()
    with Session(engine) as session, session.begin():
        session.add_all(
            Prediction(features=r, probability=p) for r, p in zip(rows, probabilities, strict=True)
        )
    return probabilities
