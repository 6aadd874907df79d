name: ridgedask

x-container: &container
  image: ridgedask
  # The image is built here, never fetched by its name.
  pull_policy: never
  user: "${RUN_AS:-1000:1000}"
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-data: &data
  type: bind
  source: "${DATA:?set DATA to the absolute path of the folder that holds the stores}"
  target: /data
  bind: {create_host_path: false}

services:
  scheduler:
    <<: *container
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
    command: [dask, scheduler, --host, scheduler, --dashboard-address, "0.0.0.0:8787"]
    # Only the dashboard. The scheduler's own port is not published.
    ports: ["127.0.0.1:8787:8787"]

  worker:
    <<: *container
    command:
      - dask
      - worker
      - tcp://scheduler:8786
      - --nthreads=${WORKER_THREADS:-2}
      - --memory-limit=${WORKER_GIB:-4}GiB
      - --no-dashboard
    mem_limit: ${WORKER_GIB:-4}g
    deploy:
      replicas: ${WORKERS:-2}
    restart: on-failure
    volumes:
      - <<: *data
        read_only: true
    depends_on: [scheduler]

  fit:
    <<: *container
    # Started only by `docker compose run`, whose arguments follow this entry point.
    profiles: [fit]
    entrypoint: [ridgedask, fit, --scheduler, "tcp://scheduler:8786"]
    volumes: [*data]
    depends_on: [worker]
