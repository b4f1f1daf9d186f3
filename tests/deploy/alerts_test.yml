# For `promtool test rules`.
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - name: two replicas raise one alert for the drifted model, through a missed scrape, until it recovers
    interval: 1m
    input_series:
      - { series: 'calibrant_status{job="calibrant", instance="a", model="churn", status="drift"}', values: 0 1 1 stale 1 0x10 }
      - { series: 'calibrant_status{job="calibrant", instance="b", model="churn", status="drift"}', values: 0 1 1 stale 1 0x10 }
      - { series: 'calibrant_status{job="calibrant", instance="a", model="fraud", status="drift"}', values: 0x15 }
      - { series: 'calibrant_status{job="calibrant", instance="a", model="fraud", status="ok"}', values: 1x15 }
    alert_rule_test:
      - { eval_time: 0m, alertname: CalibrantDrift, exp_alerts: [] }
      - eval_time: 3m
        alertname: CalibrantDrift
        exp_alerts:
          - exp_labels: { job: calibrant, model: churn, severity: critical }
            exp_annotations: { summary: "The probabilities of churn are wrong. See: calibrant health churn" }
      - { eval_time: 11m, alertname: CalibrantDrift, exp_alerts: [] }

  - name: the other troubles of a model
    interval: 1m
    input_series:
      - { series: 'calibrant_status{job="calibrant", model="a", status="stale"}', values: 1x70 }
      - { series: 'calibrant_status{job="calibrant", model="b", status="warning"}', values: 1x70 }
      - { series: 'calibrant_version_refused{job="calibrant", model="a"}', values: 0x70 }
      - { series: 'calibrant_version_refused{job="calibrant", model="c"}', values: 1x70 }
      - { series: 'calibrant_verdict_failed{job="calibrant", model="d"}', values: 1x70 }
    alert_rule_test:
      - eval_time: 1m
        alertname: CalibrantOutcomesStopped
        exp_alerts:
          - exp_labels: { job: calibrant, model: a, severity: critical }
            exp_annotations: { summary: "Outcomes for a have stopped, so drift would go unseen." }
      - { eval_time: 59m, alertname: CalibrantWarning, exp_alerts: [] }
      - eval_time: 61m
        alertname: CalibrantWarning
        exp_alerts:
          - exp_labels: { job: calibrant, model: b, severity: warning }
            exp_annotations: { summary: "b is worth a look. See: calibrant health b" }
      - eval_time: 1m
        alertname: CalibrantVersionRefused
        exp_alerts:
          - exp_labels: { job: calibrant, model: c, severity: critical }
            exp_annotations: { summary: "A replica cannot load the active version of c. Its log says why." }
      - eval_time: 11m
        alertname: CalibrantNoVerdict
        exp_alerts:
          - exp_labels: { job: calibrant, model: d, severity: warning }
            exp_annotations: { summary: "The health of d cannot be computed. Run: calibrant db check" }

  - name: a reason that comes during a standing warning has an alert of its own, once for two replicas
    interval: 1m
    input_series:
      - { series: 'calibrant_status{job="calibrant", instance="a", model="churn", status="warning"}', values: 1x20 }
      - { series: 'calibrant_reason{job="calibrant", instance="a", model="churn", reason="score_shift"}', values: 1x20 }
      - { series: 'calibrant_reason{job="calibrant", instance="a", model="churn", reason="ranking_fell"}', values: 0 0 1 stale 1 0x15 }
      - { series: 'calibrant_reason{job="calibrant", instance="b", model="churn", reason="ranking_fell"}', values: 0 0 1 stale 1 0x15 }
      - { series: 'calibrant_reason{job="calibrant", instance="a", model="churn", reason="predictions_stopped"}', values: 0x20 }
      - { series: 'calibrant_reason{job="calibrant", instance="a", model="fraud", reason="predictions_stopped"}', values: 0 1x20 }
    alert_rule_test:
      - { eval_time: 1m, alertname: CalibrantRankingFell, exp_alerts: [] }
      - eval_time: 3m
        alertname: CalibrantRankingFell
        exp_alerts:
          - exp_labels: { job: calibrant, model: churn, severity: warning }
            exp_annotations: { summary: "churn tells the classes apart less well than it did. See: calibrant health churn" }
      - { eval_time: 11m, alertname: CalibrantRankingFell, exp_alerts: [] }
      - { eval_time: 0m, alertname: CalibrantPredictionsStopped, exp_alerts: [] }
      - eval_time: 2m
        alertname: CalibrantPredictionsStopped
        exp_alerts:
          - exp_labels: { job: calibrant, model: fraud, severity: warning }
            exp_annotations: { summary: "Predictions for fraud have stopped. Check the job that calls it." }

  - name: a broken input has one alert, also when its kind changes
    interval: 1m
    input_series:
      - { series: 'calibrant_input_broken{job="calibrant", model="churn", feature="age", kind="out_of_range"}', values: 0.2 stale }
      - { series: 'calibrant_input_broken{job="calibrant", model="churn", feature="age", kind="stuck"}', values: _ 0.2 0.2 stale }
    alert_rule_test:
      - eval_time: 2m
        alertname: CalibrantInputBroken
        exp_alerts:
          - exp_labels: { job: calibrant, model: churn, feature: age, severity: warning }
            exp_annotations: { summary: "An input of churn is broken. See: calibrant health churn" }
      - { eval_time: 9m, alertname: CalibrantInputBroken, exp_alerts: [] }

  - name: the troubles of the service
    interval: 1m
    input_series:
      - { series: 'up{job="calibrant", instance="a"}', values: 1x20 }
      - { series: 'up{job="calibrant", instance="b"}', values: 1 0x20 }
      - { series: 'calibrant_database_up{job="calibrant", instance="a"}', values: 1 0x20 }
      - { series: 'calibrant_oldest_webhook_age_seconds{job="calibrant"}', values: 0+60x20 }
      - { series: 'calibrant_requests_total{job="calibrant", route="/predict", status="200"}', values: 0+90x20 }
      - { series: 'calibrant_requests_total{job="calibrant", route="/predict", status="503"}', values: 0+10x20 }
      - { series: 'calibrant_requests_total{job="calibrant", route="/outcomes", status="200"}', values: 0+99x20 }
      - { series: 'calibrant_requests_total{job="calibrant", route="/outcomes", status="503"}', values: 0+1x20 }
      - { series: 'calibrant_requests_total{job="calibrant", route="/calibration/health", status="503"}', values: 0+9x20 }
    alert_rule_test:
      - { eval_time: 2m, alertname: CalibrantDown, exp_alerts: [] }
      - eval_time: 4m
        alertname: CalibrantDown
        exp_alerts:
          - exp_labels: { job: calibrant, instance: b, severity: critical }
            exp_annotations: { summary: "Calibrant cannot be scraped: it is down, or the scrape's key is refused." }
      - eval_time: 3m
        alertname: CalibrantDatabaseAway
        exp_alerts:
          - exp_labels: { job: calibrant, instance: a, severity: critical }
            exp_annotations: { summary: "a cannot reach its database." }
      - eval_time: 10m
        alertname: CalibrantWritesFailing
        exp_alerts:
          - exp_labels: { job: calibrant, route: /predict, severity: critical }
            exp_annotations: { summary: "Over 5% of /predict fails. Look for a full disk or a full queue." }
      - { eval_time: 14m, alertname: CalibrantWebhooksStuck, exp_alerts: [] }
      - eval_time: 16m
        alertname: CalibrantWebhooksStuck
        exp_alerts:
          - exp_labels: { job: calibrant, severity: warning }
            exp_annotations: { summary: "A webhook has gone undelivered for over 15 minutes." }

  - name: a database that takes no writes, apart from one that is away and back, and from one failed write
    interval: 30s
    input_series:
      - { series: 'calibrant_database_up{job="calibrant", instance="locked"}', values: 1x20 }
      - { series: 'calibrant_database_writable{job="calibrant", instance="locked"}', values: 1x4 0x16 }
      - { series: 'calibrant_database_up{job="calibrant", instance="away"}', values: 1x4 0x4 1x12 }
      - { series: 'calibrant_database_writable{job="calibrant", instance="away"}', values: 1x4 0x4 1x12 }
      - { series: 'calibrant_database_up{job="calibrant", instance="blip"}', values: 1x20 }
      - { series: 'calibrant_database_writable{job="calibrant", instance="blip"}', values: 1x6 0 1x13 }
    alert_rule_test:
      - { eval_time: 3m, alertname: CalibrantDatabaseNotWritable, exp_alerts: [] }
      - eval_time: 5m
        alertname: CalibrantDatabaseNotWritable
        exp_alerts:
          - exp_labels: { job: calibrant, instance: locked, severity: critical }
            exp_annotations: { summary: "The database of locked takes no writes. Look for a standby, an abandoned transaction or a full disk." }

  - name: a job with no target at all
    interval: 1m
    alert_rule_test:
      - eval_time: 3m
        alertname: CalibrantDown
        exp_alerts:
          - exp_labels: { job: calibrant, severity: critical }
            exp_annotations: { summary: "Calibrant cannot be scraped: it is down, or the scrape's key is refused." }
