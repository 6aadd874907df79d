#!/usr/bin/env bash
# Start a Dask scheduler and two workers on 127.0.0.1, fit through them, and stop them.
# Usage: deploy/loopback.sh X Y -o MODEL [other options of `ridgedask fit`]
set -euo pipefail

if [ $# -eq 0 ]; then
    echo "usage: $0 X Y -o MODEL [other options of ridgedask fit]" >&2
    exit 2
fi

folder=$(mktemp -d)
pids=()
stop() {
    # Workers go first, so that none waits for a scheduler that has left.
    for ((i = ${#pids[@]} - 1; i >= 0; i--)); do
        kill "${pids[i]}" 2>/dev/null && wait "${pids[i]}" || true
    done
    rm -rf "$folder"
}
trap stop EXIT

# Without these, Dask's status pages would listen on every interface.
local_only=(--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file "$folder/scheduler.json")

dask scheduler "${local_only[@]}" --port 0 >>"$folder/log" 2>&1 &
pids+=($!)
for _ in 1 2; do
    dask worker "${local_only[@]}" --nthreads "${WORKER_THREADS:-1}" --memory-limit "${WORKER_MEMORY:-1GiB}" \
        --local-directory "$folder" >>"$folder/log" 2>&1 &
    pids+=($!)
done

address=$(timeout 90 python - "$folder/scheduler.json" <<'PYTHON'
import sys

from distributed import Client

with Client(scheduler_file=sys.argv[1]) as client:
    client.wait_for_workers(2)
    print(client.scheduler.address)
PYTHON
) || {
    echo "The cluster did not start. Its log:" >&2
    cat "$folder/log" >&2
    exit 1
}

ridgedask fit --scheduler "$address" "$@"
