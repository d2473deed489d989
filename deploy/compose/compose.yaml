# Three nodes on one machine, for development: nobody logs in, so only loopback is published.
#   docker compose up --build --wait
# Clients on this machine use 127.0.0.1:9092, and the console is at http://127.0.0.1:9644.
# Other services in this file would use millrace-1:9092.

x-node: &node
  build:
    context: ../..
    dockerfile: deploy/container/Dockerfile
  command: ["start"]
  restart: on-failure
  stop_grace_period: 1m
  read_only: true
  cap_drop: ["ALL"]
  security_opt:
    - no-new-privileges:true
    - seccomp=../container/seccomp.json
  ulimits:
    memlock: 8388608
  healthcheck:
    test: ["CMD", "millrace", "cluster", "status"]
    interval: 5s
    timeout: 5s
    start_period: 1m

x-environment: &environment
  MILLRACE_SEEDS: millrace-1:9093,millrace-2:9093,millrace-3:9093
  MILLRACE_LISTENERS: INSIDE://0.0.0.0:9092,HOST://0.0.0.0:9094
  MILLRACE_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT
  MILLRACE_HTTP: 0.0.0.0:9644
  MILLRACE_SHARDS: "2"
  MILLRACE_MEMORY: 512MiB

services:
  millrace-1:
    <<: *node
    environment:
      <<: *environment
      MILLRACE_ADVERTISED_LISTENERS: INSIDE://millrace-1:9092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:9094", "127.0.0.1:9644:9644"]
    volumes: ["data-1:/var/lib/millrace"]

  millrace-2:
    <<: *node
    environment:
      <<: *environment
      MILLRACE_ADVERTISED_LISTENERS: INSIDE://millrace-2:9092,HOST://127.0.0.1:9192
    ports: ["127.0.0.1:9192:9094", "127.0.0.1:9744:9644"]
    volumes: ["data-2:/var/lib/millrace"]

  millrace-3:
    <<: *node
    environment:
      <<: *environment
      MILLRACE_ADVERTISED_LISTENERS: INSIDE://millrace-3:9092,HOST://127.0.0.1:9292
    ports: ["127.0.0.1:9292:9094", "127.0.0.1:9844:9644"]
    volumes: ["data-3:/var/lib/millrace"]

volumes:
  data-1:
  data-2:
  data-3:
