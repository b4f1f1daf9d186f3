"""The dashboard's address, which holds everything that a page shows."""

from dataclasses import dataclass
from urllib.parse import urlencode

from calibrant.schemas.dashboard import DEFAULT_WINDOW, PageQuery

_WINDOWS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days", "365d": "1 year"}


@dataclass(frozen=True)
class Address:
    query: PageQuery

    @property
    def fields(self) -> dict[str, str]:
        given = self.query.model_dump(mode="json", exclude_none=True)
        return {
            name: str(value).removesuffix("T00:00:00Z") if name != "segment" else value
            for name, value in given.items()
        }

    @property
    def windows(self) -> dict[str, str]:
        """Returns the windows to offer: the usual ones, and the one in the address."""
        window = self.query.window
        return _WINDOWS if window is None or window in _WINDOWS else _WINDOWS | {window: window}

    def link(self, **changes: str | int | None) -> str:
        """Returns this address with `changes`, where None drops a field. It is relative, to suit proxies."""
        if "window" in changes:
            changes |= {"last": None, "since": None, "until": None}
        fields = {name: value for name, value in (self.fields | changes).items() if value is not None}
        if fields.get("window") == DEFAULT_WINDOW:
            del fields["window"]
        return f"?{urlencode(fields)}" if fields else "./"
