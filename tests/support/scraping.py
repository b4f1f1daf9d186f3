"""Reading /metrics with Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families


def scrape(http):
    """Each value under its name followed by its label values, in the order of the labels' names."""
    reply = http.get("/metrics", headers={"Connection": "close"})  # so that the next may reach another worker
    assert reply.status_code == 200, reply.text
    return {
        (sample.name, *(sample.labels[label] for label in sorted(sample.labels))): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }
