#!/usr/bin/env bash
# Starts a cluster of two nodes on this machine, submits a job to it, and ends the nodes. Needs the `cluster` extra.
# Like any `ray start`, the nodes listen on the machine's outward address.
# On a real cluster only the last command is needed. Any arguments are further settings.
set -euo pipefail
cd "$(dirname "$0")/.."
trap 'kill $(jobs -p); wait' EXIT
jobs=http://127.0.0.1:8265

ray get-auth-token --generate >/dev/null
ray start --block --head --num-cpus=2 --disable-usage-stats >/dev/null &
for _ in $(seq 60); do ray job list --address=$jobs >/dev/null 2>&1 && break || sleep 1; done
# Two nodes that shared a temporary folder would each unpack the job's code over the other's.
ray start --block --address=127.0.0.1:6379 --num-cpus=2 --temp-dir="$(mktemp -d)" \
  --resources='{"renders": 1, "learns": 1}' >/dev/null &

ray job submit --address=$jobs --working-dir . -- ray-rl train cluster/job.yaml "$@"
