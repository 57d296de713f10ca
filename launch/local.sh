#!/usr/bin/env bash
# Runs several processes on this machine as one distributed job, over the loopback interface.
#
#   launch/local.sh [--dry-run] [--processes=2] main|sweep FLAGS...
#
# On a machine with GPUs, process i uses GPU i. PYTHON selects the interpreter.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

find_free_port() {
  "$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

process_count=2
if [[ $1 == --processes=* ]]; then
  process_count=${1#*=}
  shift
fi
[[ $process_count =~ ^[1-9][0-9]?$ ]] ||
  exit_with_error "--processes must be an integer from 1 to 99, got '$process_count'"
validate_entry_point "$@"
require_python

port=PORT
[[ $dry_run ]] || port=$(find_free_port)

pids=()
trap 'kill -INT "${pids[@]}" 2>/dev/null || true' INT
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' TERM HUP

# Job control gives each process its own process group, so Ctrl-C reaches it once, from the trap.
set -m
for ((process_id = 0; process_id < process_count; process_id++)); do
  command=(env "JAX_LOCAL_DEVICE_IDS=$process_id" "$python" -m "ana_jax.$1"
    "--coordinator=127.0.0.1:$port" "--num_processes=$process_count" "--process_id=$process_id"
    "${@:2}")
  if [[ $dry_run ]]; then
    echo "$(quote_arguments "${command[@]}") &"
  else
    "${command[@]}" </dev/null &
    pids+=($!)
  fi
done
set +m
[[ -z $dry_run ]] || exit 0

# If one process fails, the others exit on their own. Signaling them could interrupt a checkpoint.
exit_status=0
for pid in "${pids[@]}"; do
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done # A trap interrupts `wait`.
  wait "$pid" || exit_status=$((exit_status ? exit_status : $?))
done
exit "$exit_status"
