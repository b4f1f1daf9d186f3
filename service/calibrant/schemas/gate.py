"""What the promotion gate says of a candidate."""

from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Reply

CheckName = Literal["inputs", "ece", "brier", "log_loss", "cost", "shift", "segments"]
Verdict = Literal["passed", "failed", "no_verdict"]

CHECK_TITLES: dict[CheckName, str] = {
    "inputs": "Inputs",
    "ece": "ECE",
    "brier": "Brier score",
    "log_loss": "Log loss",
    "cost": "Cost per case",
    "shift": "Log-odds shift",
    "segments": "Segments",
}


class GateCheck(Reply):
    name: CheckName
    status: Literal["passed", "failed", "skipped", "missing"]
    baseline: float | None = None
    candidate: float | None = None
    limit: float | None = Field(None, description="The most that the candidate's value may be, in size.")
    z: float | None = Field(None, description="Paired. A value past its limit fails only with z above 1.96.")
    detail: str


class GateResult(Reply):
    verdict: Verdict
    summary: str
    compared_on: str = Field(description="The rows that both were scored on, in words.")
    rows: int | None = None
    positives: int | None = None
    checks: list[GateCheck] = []
    notes: list[str] = []
