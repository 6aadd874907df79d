#!/usr/bin/env bash
# One fit in one allocation: a worker on each node, and the scheduler and the solve on the first.
# Usage: sbatch [sbatch's options] fit.sbatch X Y -o MODEL [other options of `ridgedask fit`]
#SBATCH --job-name=ridgedask
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [ ! -r "${DASK_CONFIG:-}" ]; then
    echo "DASK_CONFIG must name the dask.yaml that deploy/make-tls.sh wrote." >&2
    exit 2
fi

# The first node holds both a worker and the solve, so each gets half.
half=$((${SLURM_MEM_PER_NODE:?Ask for memory with --mem.} / 2))MiB
folder=$(mktemp -d)
# Dask's own messages would bury the fit's.
log=dask-$SLURM_JOB_ID.log
echo "The scheduler and the workers write to $log." >&2

dask scheduler --protocol tls --host "$(hostname)" --port 0 --scheduler-file "$folder/scheduler.json" \
    --no-dashboard --dashboard-address 127.0.0.1:0 >>"$log" 2>&1 &
scheduler=$!
# A scheduler that stops closes its workers.
trap 'kill "$scheduler" 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
until [ -s "$folder/scheduler.json" ]; do
    kill -0 "$scheduler"
    sleep 0.5
done
address=$(python -c 'import json, sys; print(json.load(sys.stdin)["address"])' <"$folder/scheduler.json")

# The fit outlives a worker, so one that ends must not end the others.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 \
    dask worker "$address" --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$half" \
    --death-timeout 60 --no-dashboard --dashboard-address 127.0.0.1:0 >>"$log" 2>&1 &

# The plan is made for the workers that are present, so wait for them all.
python - "$address" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys

from distributed import Client

with Client(sys.argv[1]) as client:
    client.wait_for_workers(int(sys.argv[2]), timeout=600)
PYTHON

ridgedask fit --scheduler "$address" --memory-limit "$half" "$@"
