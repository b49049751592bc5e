# `docker compose up` serves on http://127.0.0.1:8000. Unless NEARCUBE_API_KEY is set, the first start makes a key:
#     docker compose exec nearcube cat /data/api-key
# With RAY_AUTH_TOKEN set, `docker compose up front` serves a head and two workers on port 8001. See docs/cluster.md.
x-service: &service
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Time to finish the requests in flight.
  stop_grace_period: 1m
  restart: unless-stopped

x-ray: &ray
  <<: *service
  profiles: [cluster]
  build: {context: ., args: {EXTRAS: cluster}}
  environment: [RAY_AUTH_TOKEN]
  shm_size: 2g
  init: true

x-worker: &worker
  <<: *ray
  command: [node, --join, "head:6379"]
  depends_on: {head: {condition: service_healthy}}
  healthcheck: {disable: true}

services:
  nearcube:
    <<: *service
    build: .
    ports:
      - "127.0.0.1:${NEARCUBE_PORT:-8000}:8000"
    environment:
      - NEARCUBE_API_KEY
      - NEARCUBE_READ_KEY
    volumes:
      - data:/data
      - kernels:/cache

  head:
    <<: *ray
    command: [node, --address, head]
    volumes: ["head:/data", "kernels:/cache"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('head', 6379))"]
      interval: 5s
      start_period: 1m
  worker-1:
    <<: *worker
    volumes: ["worker-1:/data", "kernels:/cache"]
  worker-2:
    <<: *worker
    volumes: ["worker-2:/data", "kernels:/cache"]
  front:
    <<: *ray
    command: [serve, --ray, "head:6379"]
    depends_on:
      head: {condition: service_healthy}
      worker-1: {condition: service_started}
      worker-2: {condition: service_started}
    ports:
      - "127.0.0.1:${NEARCUBE_CLUSTER_PORT:-8001}:8000"
    environment: [RAY_AUTH_TOKEN, NEARCUBE_API_KEY, NEARCUBE_READ_KEY]
    volumes: ["front:/data", "kernels:/cache"]

volumes:
  data:
  kernels:
  head:
  worker-1:
  worker-2:
  front:
