"""Commands. Each imports its operation when it runs, so that --help stays quick."""
