"""The options that choose a stretch of predictions, as the /calibration routes' parameters do."""

from datetime import UTC, datetime
from typing import Annotated

import typer


def _with_offset(text: str | None) -> str | None:
    """What is not ISO 8601 goes on as it is, for the query to refuse with its reason."""
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return text
    return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()


LastOption = Annotated[int | None, typer.Option(metavar="N", help="The newest N labelled cases instead.")]
TimeOption = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", callback=_with_offset, help="A date or a time; UTC unless it has an offset."
    ),
]
AsOfOption = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", callback=_with_offset, help="Judge as of then, with the labels known today."
    ),
]
VersionOption = Annotated[int | None, typer.Option(metavar="N", help="The default is the active one.")]
SegmentOption = Annotated[str | None, typer.Option(metavar="KEY=VALUE", help="Judge one segment.")]
ClassOption = Annotated[
    str | None, typer.Option("--class", metavar="NAME", help="Of many classes, judge one against the rest.")
]
