# Every replica reports the same verdict, so the rules about models drop the instance: one alert a model.
groups:
  - name: calibrant-models
    rules:
      # No "for": the detector has already waited for its evidence. Looking back keeps a missed scrape
      # from resolving the alert and paging again.
      - alert: CalibrantDrift
        expr: max by (job, model) (max_over_time(calibrant_status{status="drift"}[5m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "The probabilities of {{ $labels.model }} are wrong. See: calibrant health {{ $labels.model }}"
      - alert: CalibrantOutcomesStopped
        expr: max by (job, model) (max_over_time(calibrant_status{status="stale"}[5m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "Outcomes for {{ $labels.model }} have stopped, so drift would go unseen."
      # These three need no label, and fire whatever the status is, so a standing warning cannot hide them.
      - alert: CalibrantInputBroken
        expr: max by (job, model, feature) (max_over_time(calibrant_input_broken[5m]))
        labels: { severity: warning }
        annotations:
          summary: "An input of {{ $labels.model }} is broken. See: calibrant health {{ $labels.model }}"
      - alert: CalibrantRankingFell
        expr: max by (job, model) (max_over_time(calibrant_reason{reason="ranking_fell"}[5m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} tells the classes apart less well than it did. See: calibrant health {{ $labels.model }}"
      - alert: CalibrantPredictionsStopped
        expr: max by (job, model) (max_over_time(calibrant_reason{reason="predictions_stopped"}[5m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "Predictions for {{ $labels.model }} have stopped. Check the job that calls it."
      - alert: CalibrantWarning
        expr: max by (job, model) (max_over_time(calibrant_status{status="warning"}[5m])) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} is worth a look. See: calibrant health {{ $labels.model }}"
      - alert: CalibrantVersionRefused
        expr: max by (job, model) (calibrant_version_refused) == 1
        labels: { severity: critical }
        annotations:
          summary: "A replica cannot load the active version of {{ $labels.model }}. Its log says why."
      - alert: CalibrantNoVerdict
        expr: max by (job, model) (calibrant_verdict_failed) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The health of {{ $labels.model }} cannot be computed. Run: calibrant db check"

  - name: calibrant-service
    rules:
      - alert: CalibrantDown
        expr: up{job="calibrant"} == 0 or absent(up{job="calibrant"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Calibrant cannot be scraped: it is down, or the scrape's key is refused."
      - alert: CalibrantDatabaseAway
        expr: calibrant_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database."
      # An average, since a scrape may reach a worker that has not tried to write. One bad scrape is too few.
      - alert: CalibrantDatabaseNotWritable
        expr: avg_over_time(calibrant_database_up[2m]) - avg_over_time(calibrant_database_writable[2m]) > 0.4
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The database of {{ $labels.instance }} takes no writes. Look for a standby, an abandoned transaction or a full disk."
      # Only the routes that write: /readyz and health's fail_on answer 503 by design.
      - alert: CalibrantWritesFailing
        expr: >
          sum by (job, route) (rate(calibrant_requests_total{route=~"/predict|/predict/batch|/outcomes", status=~"5.."}[5m]))
          / sum by (job, route) (rate(calibrant_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of {{ $labels.route }} fails. Look for a full disk or a full queue."
      - alert: CalibrantWebhooksStuck
        expr: max by (job) (calibrant_oldest_webhook_age_seconds) > 900
        labels: { severity: warning }
        annotations:
          summary: "A webhook has gone undelivered for over 15 minutes."
