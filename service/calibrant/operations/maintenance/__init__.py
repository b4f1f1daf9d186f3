"""Looking after the database: checks, backups, upgrades, pruning and keys."""
