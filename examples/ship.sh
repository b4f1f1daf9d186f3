#!/bin/sh
# Trains a version on the server at CALIBRANT_URL, and promotes it if it is no worse on newer rows.
set -eu

calibrant train train.csv --model churn --target churned --fp-cost 1 --fn-cost 5 --json > fit.json
version=$(python -c 'import json; print(json.load(open("fit.json"))["version"])')
calibrant promote churn "$version" --data newer.csv --reason "Commit ${GITHUB_SHA:-unknown}"
