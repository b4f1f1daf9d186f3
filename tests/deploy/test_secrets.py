import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import yaml

from calibrant.errors import InvalidInput
from calibrant.settings import load_settings
from tests.support.receiver import SECRET
from tests.support.shared_data import skip_or_fail

DEPLOY = Path(__file__).parents[2] / "deploy"
URL = "https://chat.example/private-token"


def test_the_script_makes_the_secrets_that_compose_names_and_the_service_reads(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        skip_or_fail("the script needs openssl")
    script, folder = shutil.copy(DEPLOY / "create-secrets.sh", tmp_path), tmp_path / "secrets"
    monkeypatch.setenv("CALIBRANT_SECRETS_DIR", str(folder))
    subprocess.run([script], check=True)
    first = load_settings()
    subprocess.run([script], check=True)

    named = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["secrets"].values()
    assert {tmp_path / secret["file"] for secret in named} == set(folder.iterdir())
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert load_settings() == first
    assert f":{(folder / 'postgres_password').read_text()}@postgres/" in first.database_url
    assert (len(first.admin_key), first.webhook_url) == (64, None)
    (folder / "calibrant_webhook_url").write_text(URL + "\n")
    assert load_settings().webhook_url.get_secret_value() == URL


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"ADMIN_KEY": "private"}, "ADMIN_KEY"),
        ({"ADMIN_KEY": " " * 40}, "ADMIN_KEY"),
        ({"WEBHOOK_URL": URL}, "WEBHOOK_SECRET"),
        ({"WEBHOOK_URL": URL, "WEBHOOK_SECRET": "whsec_private1"}, "WEBHOOK_SECRET"),
        (
            {"WEBHOOK_URL": URL, "WEBHOOK_SECRET": "a private passphrase, long but not base64"},
            "WEBHOOK_SECRET",
        ),
        ({"WEBHOOK_URL": "chat.example/private-token", "WEBHOOK_SECRET": SECRET}, "WEBHOOK_URL"),
        ({"SECRETS_DIR": "no/such/folder"}, "SECRETS_DIR"),
    ],
)
def test_an_unusable_secret_is_refused_by_name_and_never_quoted(given, named, monkeypatch):
    for name, value in given.items():
        monkeypatch.setenv(f"CALIBRANT_{name}", value)
    with pytest.raises(InvalidInput, match=f"CALIBRANT_{named}") as refusal:
        load_settings()
    assert "private" not in f"{refusal.value} {refusal.value.value}"
