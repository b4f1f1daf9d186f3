# Run ./create-secrets.sh first; docs/deploying.md has the steps.
name: calibrant

services:
  calibrant:
    build: ..
    environment:
      CALIBRANT_SECRETS_DIR: /run/secrets
    secrets:
      - calibrant_admin_key
      - calibrant_database_url
      - calibrant_webhook_secret
      - calibrant_webhook_url
    ports:
      - 127.0.0.1:8000:8000
    depends_on:
      postgres:
        condition: service_healthy
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: calibrant
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
    secrets:
      - postgres_password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image's set-up server listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, calibrant]
      interval: 5s
      retries: 12
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    secrets:
      - prometheus_key
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

secrets:
  calibrant_admin_key:
    file: secrets/calibrant_admin_key
  calibrant_database_url:
    file: secrets/calibrant_database_url
  calibrant_webhook_secret:
    file: secrets/calibrant_webhook_secret
  calibrant_webhook_url:
    file: secrets/calibrant_webhook_url
  postgres_password:
    file: secrets/postgres_password
  prometheus_key:
    file: secrets/prometheus_key

volumes:
  postgres:
  prometheus:
