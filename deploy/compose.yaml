# Put POSTGRES_PASSWORD (letters and digits) in deploy/.env, then: docker compose up -d
# Temporal, its UI and Jaeger ask for no sign-in, so every port is published on loopback only.
name: perdure

# Docker keeps a container's log without limit, unless it is told one.
x-logging: &logging
  driver: local
  options: {max-size: 10m, max-file: "3"}

# With no `image`, each service gets a tag of its own. Two builds of one tag can collide.
x-perdure: &perdure
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  logging: *logging
  environment:
    PERDURE_DATABASE_URL: postgresql://perdure:${POSTGRES_PASSWORD:?Set it in deploy/.env}@postgres:5432/perdure
    TEMPORAL_ADDRESS: temporal:7233
    PERDURE_UI_URL: http://127.0.0.1:8233
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces
  volumes: [data:/data]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  depends_on:
    postgres: {condition: service_healthy}
    temporal-namespace: {condition: service_completed_successfully}

services:
  worker:
    <<: *perdure
    command: [worker, --drain, "60"]
    deploy: {replicas: 2}
    stop_grace_period: 90s

  gateway:
    <<: *perdure
    command: [serve, --host, 0.0.0.0, --port, "8420"]
    ports: ["127.0.0.1:8420:8420"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/readyz')"]
      start_period: 30s

  postgres:
    image: postgres:18
    restart: unless-stopped
    logging: *logging
    environment:
      POSTGRES_USER: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, perdure]
      interval: 2s
      retries: 60

  temporal-schema:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, /setup/set-up.sh, schema]
    environment: {SQL_PASSWORD: "${POSTGRES_PASSWORD}"}
    volumes: [./temporal:/setup:ro]
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    logging: *logging
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: perdure
      POSTGRES_PWD: ${POSTGRES_PASSWORD}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /setup/dynamic-config.yaml
    volumes: [./temporal:/setup:ro]
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  temporal-namespace:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, /setup/set-up.sh, namespace]
    environment: {TEMPORAL_ADDRESS: "temporal:7233"}
    volumes: [./temporal:/setup:ro]
    depends_on: [temporal]

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    logging: *logging
    environment: {TEMPORAL_ADDRESS: "temporal:7233"}
    ports: ["127.0.0.1:8233:8080"]
    depends_on: [temporal]

  jaeger:
    image: jaegertracing/jaeger:2.15.0
    restart: unless-stopped
    logging: *logging
    ports: ["127.0.0.1:16686:16686"]

volumes:
  data:
  postgres:
