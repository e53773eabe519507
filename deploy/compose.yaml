# Copy example.env to .env, fill it in, then: docker compose up --build --detach
name: pricestack

x-pricestack: &pricestack
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  env_file: .env
  environment:
    DATABASE_URL: postgres://pricestack:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/pricestack
    REDIS_URL: redis://redis:6379/0
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  init: true
  restart: unless-stopped
  # Longer than the 10 seconds that `up` gives its processes.
  stop_grace_period: 15s

services:
  web:
    <<: *pricestack
    command: [up, --only, web, --host, 0.0.0.0, --web-processes, "2"]
    # For a TLS proxy on this machine.
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
      start_period: 60s

  worker:
    <<: *pricestack
    command: [up, --only, worker]

  beat:
    <<: *pricestack
    command: [up, --only, beat]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: pricestack
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # By TCP: the server that the image runs during its set-up listens on a socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pricestack]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  redis:
    image: redis:7
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

volumes:
  database:
