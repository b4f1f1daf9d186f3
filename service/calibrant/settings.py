"""The `CALIBRANT_*` environment variables."""

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from calibrant.errors import InvalidInput


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CALIBRANT_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    database_url: str = Field("sqlite:///calibrant.db", repr=False)
    admin_key: SecretStr | None = None
    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    alert_interval: float = Field(60, gt=0)
    queue_limit: int = Field(10_000, ge=1)
    gate_max_ece_increase: float = Field(0.02, ge=0)
    gate_max_brier_increase: float = Field(0.05, ge=0)
    gate_max_cost_increase: float = Field(0.10, ge=0)
    gate_max_log_loss_increase: float = Field(0.02, ge=0)
    gate_min_positives: int = Field(100, ge=1)


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"CALIBRANT_{str(first['loc'][0]).upper()}: {first['msg']}.") from None
