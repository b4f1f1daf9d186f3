"""Plain values in, reports out. Nothing here knows a database, the settings, the clock or a flag."""
