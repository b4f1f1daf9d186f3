"""Reading how true the probabilities are. The command line, the API, the dashboard and alerts share these."""
