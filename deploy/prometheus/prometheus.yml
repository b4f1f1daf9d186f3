global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: calibrant
    scrape_timeout: 25s
    authorization:
      credentials_file: /run/secrets/prometheus_key
    static_configs:
      - targets: [calibrant:8000]
