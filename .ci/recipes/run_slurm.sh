#!/usr/bin/env bash
# Run the page's two SLURM commands on two nodes. Needs root, and the tools that .ci/deploy sets up.
# shellcheck source=.ci/recipes/hosts.sh
source "$(dirname "$0")/hosts.sh"

mkdir /run/munge /run/state
mungekey --create --keyfile /run/munge/key
on head munged --force --key-file /run/munge/key --log-file "$HOME/logs/munge" --seed-file /run/munge/seed

on head slurmctld -D >logs/slurmctld 2>&1 &
for node in node1 node2; do
    on "$node" slurmd -D -d "$(command -v slurmstepd)" >"logs/$node" 2>&1 &
done
until [ "$(on head sinfo --noheader --states idle --format %D)" = 2 ]; do sleep 0.5; done

queue_empties() { while [ -n "$(on head squeue --noheader)" ]; do sleep 0.5; done; }

echo "sbatch"
submit=$(from_page sbatch)
submit=${submit/--nodes=4/--nodes=2}
on head bash -c "$submit --alpha 3 --json"
queue_empties
on head scontrol show job 1 | grep "JobState=COMPLETED"
sed -n '/^{/,/^}/p' slurm-1.out >report.json
judge model --alpha 3 --runs-on "2 workers with 8 threads each"

echo "sbatch, when the fit fails"
on head bash -c "$submit"
queue_empties
on head scontrol show job 2 | grep "ExitCode=1:0"
grep "error: .*model.zarr" slurm-2.out

echo "dask-jobqueue"
# A fit of a few seconds has several tasks, and with these settings it deserves more workers.
judge write --copies 64
export DASK_DISTRIBUTED__ADAPTIVE__{TARGET_DURATION=1ms,INTERVAL=20ms}
adaptive="$(from_page "python deploy/slurm/adaptive.py") --max-jobs 2 --job-cores 1"
on head bash -c "$adaptive --alpha 5 --json --overwrite" >report.json
judge model --alpha 5 --copies 64 --runs-on "[12] workers? with 1 thread each"
queue_empties
jobs=$(on head squeue --noheader --states all --name ridgedask-worker | wc -l)
echo "It submitted $jobs jobs, and left none."
[ "$jobs" -ge 2 ]
