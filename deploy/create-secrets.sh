#!/bin/sh
# Writes the files that compose.yaml takes its secrets from. Existing ones are left alone.
set -eu
cd "$(dirname "$0")"

# The folder keeps other users out. The files must be readable, since containers run as other users.
mkdir -p secrets
chmod 700 secrets
umask 022
create() { [ -e "secrets/$1" ] || printf '%s' "$2" >"secrets/$1"; }

password=$(openssl rand -hex 24)
admin_key=$(openssl rand -hex 32)
webhook_secret=$(openssl rand -base64 32)
create postgres_password "$password"
create calibrant_database_url "postgresql://calibrant:$(cat secrets/postgres_password)@postgres/calibrant"
create calibrant_admin_key "$admin_key"
create calibrant_webhook_secret "whsec_$webhook_secret"
create calibrant_webhook_url ""
create prometheus_key ""
