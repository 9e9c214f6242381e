# docker compose up                                  http://127.0.0.1:8000
# docker compose up --scale api=3 --scale worker=2
# docker compose --profile embeddings up             adds a worker for /v1/embeddings
# Settings go in .env: see .env.example and docs/deployment.md.
name: llamarelay

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-llamarelay: &llamarelay
  <<: *confined
  pull_policy: build # No registry has these images.
  init: true # So that a worker can be stopped while it downloads.
  tmpfs: [/tmp]
  stop_grace_period: 40s # Keep it above LLAMARELAY_GRACE.
  env_file:
    - path: .env
      required: false
  depends_on:
    redis:
      condition: service_healthy

services:
  gateway:
    <<: *confined
    image: haproxy:3.2-alpine
    command: [haproxy, -f, /usr/local/etc/haproxy/haproxy.cfg]
    ports:
      - "${LLAMARELAY_HOST:-127.0.0.1}:${LLAMARELAY_PORT:-8000}:8000"
    volumes:
      - ./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro,z
    networks: [front]
    stop_grace_period: 40s
    depends_on:
      api:
        condition: service_started

  api:
    <<: *llamarelay
    image: llamarelay-api
    build:
      context: .
      target: api
      args:
        TRACING: ${OTEL_EXPORTER_OTLP_ENDPOINT:+on}
    command: [api]
    environment:
      LLAMARELAY_REDIS_URL: &redis-url redis://redis:6379
      LLAMARELAY_HOST: 0.0.0.0
      LLAMARELAY_PORT: "8000"
      LLAMARELAY_API_KEY: ${LLAMARELAY_API_KEY:-}
      # These two let requests wait while the first worker downloads.
      LLAMARELAY_DECLARE_MODEL: &name ${LLAMARELAY_NAME:-${LLAMARELAY_MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct}}
      LLAMARELAY_QUEUE_TIMEOUT: ${LLAMARELAY_QUEUE_TIMEOUT:-1800}
      HF_TOKEN: "" # Only workers need it.
    networks: [front, back]

  worker: &worker
    <<: *llamarelay
    image: llamarelay-worker
    build:
      context: .
      target: worker
      args:
        NATIVE: ${NATIVE:-OFF}
        TRACING: ${OTEL_EXPORTER_OTLP_ENDPOINT:+on}
    command: [worker]
    environment: &worker-environment
      LLAMARELAY_REDIS_URL: *redis-url
      LLAMARELAY_MODEL: ${LLAMARELAY_MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct}
      LLAMARELAY_NAME: *name
      LLAMARELAY_THREADS: ${LLAMARELAY_THREADS:-} # With several workers, divide the host's cores among them.
      LLAMARELAY_CACHE_DIR: /prompts
      LLAMARELAY_API_KEY: "" # Only pods need it.
      HF_TOKEN: ${HF_TOKEN:-}
    volumes:
      - models:/models
      - prompts:/prompts # One prompt cache for all workers. It holds what users have sent.
    networks: [back]

  embedder:
    <<: *worker
    profiles: [embeddings]
    image: llamarelay-embedder # The same layers. Two builds at once cannot share a tag.
    environment:
      <<: *worker-environment
      LLAMARELAY_MODEL: ${EMBEDDING_MODEL:-sentence-transformers/all-MiniLM-L6-v2}
      LLAMARELAY_NAME: ${EMBEDDING_NAME:-}
      # In .env, these are meant for the chat model.
      LLAMARELAY_ALIAS: ""
      LLAMARELAY_CONTEXT: ""
      LLAMARELAY_KV_TOKENS: ""
      LLAMARELAY_CACHE_DIR: ""
      LLAMARELAY_CACHE_DISK_MB: ""
      LLAMARELAY_DEVICE: ""
      LLAMARELAY_RPC: ""
      LLAMARELAY_TENSOR_SPLIT: ""
      LLAMARELAY_CHAT_TEMPLATE: ""
      LLAMARELAY_FAMILY: ""
      LLAMARELAY_DRAFT_MODEL: ""
      LLAMARELAY_MMPROJ: ""
      LLAMARELAY_ALLOW_PULL: ""

  redis:
    <<: *confined
    image: redis:7.4-alpine
    user: redis
    # When full it refuses new requests. Eviction would drop running ones.
    command: [redis-server, --appendonly, "yes", --save, "", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    networks: [back]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 30s

networks:
  front:
  back:

volumes:
  models:
  prompts:
  redis:
