"""The scripts and style sheets: ours, and those that ship inside the Swagger UI package."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from calibrant.errors import NotFound

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}


@dataclass(frozen=True)
class Asset:
    package: str
    file: str

    @cached_property
    def path(self) -> Path:
        return Path(str(files(self.package) / self.file))

    @property
    def media_type(self) -> str:
        return _MEDIA_TYPES[self.path.suffix]

    @cached_property
    def url(self) -> str:
        """The URL holds a hash, so browsers may cache it for ever, and is relative, to suit proxies."""
        with self.path.open("rb") as content:
            return f"static/{self.path.name}?v={hashlib.file_digest(content, 'sha256').hexdigest()[:12]}"

    def text(self) -> str:
        return self.path.read_text(encoding="utf-8")


_ASSETS = {
    Path(asset.file).name: asset
    for asset in (
        Asset("calibrant.dashboard", "static/dashboard.css"),
        Asset("calibrant.dashboard", "static/dashboard.js"),
        Asset("calibrant.dashboard", "static/docs.css"),
        Asset("calibrant.dashboard", "static/docs.js"),
        Asset("fastapi_swagger", "resources/swagger-ui-bundle.js"),
        Asset("fastapi_swagger", "resources/swagger-ui.css"),
    )
}


def find_asset(name: str) -> Asset:
    if name not in _ASSETS:
        raise NotFound("There is no such file.")
    return _ASSETS[name]
