#!/usr/bin/env bash
# Run the page's commands for plain hosts, with a worker on each of two nodes. Needs root, and the tools that .ci/deploy sets up.
# shellcheck source=.ci/recipes/hosts.sh
source "$(dirname "$0")/hosts.sh"

address=tls://head:8786
by_file="--scheduler-file scheduler.json"
scheduler=$(from_page "dask scheduler")
worker=$(from_page "dask worker")
fit=$(from_page "ridgedask fit")

on head bash -c "$scheduler" >logs/scheduler 2>&1 &
until [ -s scheduler.json ]; do
    kill -0 $!
    sleep 0.2
done
on node1 bash -c "$worker" >logs/node1 2>&1 &
on node2 bash -c "${worker/$address/$by_file}" >logs/node2 2>&1 &
on head python "$root/.ci/recipes/judge.py" joined

echo "By address"
on head bash -c "$fit --json" >report.json
judge model --alpha 10 --runs-on "2 workers with 8 threads each"

echo "By scheduler file, from another host, in the dual"
on node1 bash -c "${fit/--scheduler $address/$by_file} --json --overwrite --rows 0:200" >report.json
judge model --alpha 10 --runs-on "2 workers with 8 threads each" --rows 200
on head python "$root/.ci/recipes/judge.py" worked

echo "Without the key"
for host in head node1 node2; do
    on "$host" python "$root/.ci/recipes/judge.py" ports
done
deploy/make-tls.sh other >logs/tls 2>&1
# This client trusts the cluster, so it is the scheduler that refuses.
fails_with "Cannot reach" on node1 env DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=2s \
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__{CERT=other/cert.pem,KEY=other/key.pem} bash -c "$fit --overwrite"
# Dask ignores a configuration file that is absent. The scheduler must not then start without TLS.
fails_with "TLS expects" on node2 env DASK_CONFIG=absent.yaml timeout 120 bash -c "${scheduler/head/node2}"
