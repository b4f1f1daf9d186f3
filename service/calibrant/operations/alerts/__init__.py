"""Recording changes of status, and delivering their webhooks."""
