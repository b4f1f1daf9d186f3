"""The `CALIBRANT_*` environment variables."""

import base64
import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, HttpUrl, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from calibrant.errors import InvalidInput

_SHORTEST_ADMIN_KEY = 16  # characters; nothing limits how fast a caller may guess
_WEBHOOK_SECRET_BYTES = range(24, 65)  # as Standard Webhooks specifies
_SECRET_RULE = "base64 of 24 to 64 bytes, such as whsec_$(openssl rand -base64 32)"

WebhookFormat = Literal["standard", "slack", "mattermost", "google-chat", "teams", "discord"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CALIBRANT_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    database_url: str = Field("sqlite:///calibrant.db", repr=False)
    url: str | None = Field(None, repr=False)  # checked only by a command that calls it
    api_key: SecretStr | None = None
    admin_key: SecretStr | None = None
    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    webhook_format: WebhookFormat | None = None
    alert_interval: float = Field(60, gt=0)
    queue_limit: int = Field(10_000, ge=1)
    gate_max_ece_increase: float = Field(0.02, ge=0)
    gate_max_brier_increase: float = Field(0.05, ge=0)
    gate_max_cost_increase: float = Field(0.10, ge=0)
    gate_max_log_loss_increase: float = Field(0.02, ge=0)
    gate_min_positives: int = Field(100, ge=1)
    trusted_modules: Annotated[tuple[str, ...], NoDecode] = ()

    @field_validator("trusted_modules", mode="before")
    @classmethod
    def _module_names(cls, given: str | tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(given.replace(",", " ").split()) if isinstance(given, str) else given
        if not all(part.isidentifier() for name in names for part in name.split(".")):
            raise ValueError("must be modules' names with commas between them, such as acme.features,acme_ml")
        return names

    @field_validator("admin_key")
    @classmethod
    def _hard_to_guess(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and len(key.get_secret_value().strip()) < _SHORTEST_ADMIN_KEY:
            raise ValueError(
                f"must have {_SHORTEST_ADMIN_KEY} characters or more; make one with openssl rand -hex 32"
            )
        return key

    @field_validator("webhook_url")
    @classmethod
    def _web_address(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            return SecretStr(str(HttpUrl(url.get_secret_value()))) if url else None
        except ValidationError:
            raise ValueError("must be an http:// or https:// URL") from None

    @field_validator("webhook_secret")
    @classmethod
    def _fit_to_sign(cls, secret: SecretStr | None) -> SecretStr | None:
        """The signing library skips what is not base64, so it would sign with a stub of a passphrase."""
        if not secret:
            return None
        text = secret.get_secret_value().strip()
        digits = text.removeprefix("whsec_").rstrip("=")
        readable = re.fullmatch(r"[A-Za-z0-9+/]+", digits) and len(digits) % 4 != 1
        if not readable or len(base64.b64decode(digits + "==")) not in _WEBHOOK_SECRET_BYTES:
            raise ValueError(f"must be {_SECRET_RULE}")
        return SecretStr(text)

    @model_validator(mode="after")
    def _webhooks_are_signed(self) -> Self:
        if self.webhook_url and not self.webhook_secret:
            raise ValueError(f"CALIBRANT_WEBHOOK_URL needs CALIBRANT_WEBHOOK_SECRET: {_SECRET_RULE}")
        return self


def load_settings() -> Settings:
    """A setting may also be a file of its name in CALIBRANT_SECRETS_DIR, as containers get their secrets."""
    folder = os.environ.get("CALIBRANT_SECRETS_DIR") or None
    if folder is not None and not Path(folder).is_dir():
        raise InvalidInput("CALIBRANT_SECRETS_DIR must name a folder that exists.", value=folder)
    try:
        return Settings(_secrets_dir=folder)
    except ValidationError as error:
        first = error.errors()[0]
        names = [f"CALIBRANT_{str(name).upper()}" for name in first["loc"][:1]]
        raise InvalidInput(": ".join([*names, first["msg"].removeprefix("Value error, ")]) + ".") from None
    except SettingsError as error:
        raise InvalidInput(f"Cannot read CALIBRANT_SECRETS_DIR: {error.__cause__ or error}.") from None
