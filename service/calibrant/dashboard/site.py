"""The pages that show no figures: signing in, a failure, and the API's reference."""

from http import HTTPStatus

from calibrant.dashboard.rendering import render_served
from calibrant.errors import CalibrantError


def render_sign_in(home: str = "./", target: str = "", cause: str = "") -> str:
    """`target` is the page to open afterwards. `cause` is key, scope or ended if something went wrong."""
    return render_served("sign_in.html", home=home, target=target, cause=cause)


def render_problem(error: CalibrantError, home: str = "./", *, signed_in: bool = False) -> str:
    title = HTTPStatus(error.status).phrase
    return render_served("problem.html", title=title, error=error, home=home, signed_in=signed_in)


def render_api_reference(*, signed_in: bool = False) -> str:
    return render_served("docs.html", signed_in=signed_in)
