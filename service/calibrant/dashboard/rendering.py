"""Templates to HTML, as a served page or as one self-contained file."""

import inspect
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from calibrant.dashboard import formats
from calibrant.dashboard.assets import find_asset

# Charts and Swagger UI have inline styles. Scripts never may.
SERVED_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_FILE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"

LOADER = PackageLoader("calibrant.dashboard")
templates = Environment(
    loader=LOADER,
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(inspect.getmembers(formats, inspect.isfunction))
templates.globals.update(asset=find_asset, release=version("calibrant"))


def render_served(template: str, **context: Any) -> str:
    return templates.get_template(template).render(served=True, **context)


def render_file(template: str, **context: Any) -> str:
    return templates.get_template(template).render(served=False, policy=_FILE_POLICY, **context)
