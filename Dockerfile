FROM python:3.11-slim-bookworm AS build

# Optional dependencies, such as "xgboost,lightgbm".
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY migrations migrations
COPY service service
RUN python -m venv /opt/calibrant \
    && /opt/calibrant/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"


FROM python:3.11-slim-bookworm

# LightGBM's wheel needs the system's OpenMP. Debian drops old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /data calibrant \
    && install --directory --owner calibrant --group calibrant --mode 700 /data
COPY --from=build /opt/calibrant /opt/calibrant

# /tmp is the one place that is writable even when the root is read-only and no volume is mounted.
ENV PATH="/opt/calibrant/bin:${PATH}" \
    NUMBA_CACHE_DIR=/tmp/numba
USER 10001:10001
# The default database is ./calibrant.db.
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["calibrant"]
CMD ["serve", "--host", "0.0.0.0"]
