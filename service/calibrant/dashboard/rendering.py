"""Templates to HTML, as a served page or as one self-contained file."""

import base64
import hashlib
import inspect
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from calibrant.dashboard import formats
from calibrant.dashboard.assets import find_asset

# Plotly and Swagger UI write style elements, so styles may be inline. Scripts never may.
SERVED_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_FILE_POLICY = "default-src 'none'; script-src {}; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"

templates = Environment(
    loader=PackageLoader("calibrant.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(inspect.getmembers(formats, inspect.isfunction))
templates.globals.update(asset=find_asset, release=version("calibrant"))
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render_served(template: str, **context: Any) -> str:
    return templates.get_template(template).render(served=True, **context)


def render_file(template: str, **context: Any) -> str:
    scripts = [find_asset(name).text() for name in ("plotly.min.js", "dashboard.js")]
    policy = _FILE_POLICY.format(" ".join(map(_hash_source, scripts)))
    return templates.get_template(template).render(served=False, scripts=scripts, policy=policy, **context)


def _hash_source(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
