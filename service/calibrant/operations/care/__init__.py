"""Looking after the database: checks, backups, upgrades and pruning."""
