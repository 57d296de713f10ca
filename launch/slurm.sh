#!/usr/bin/env bash
# Submits a Slurm job with one task per GPU. The job checkpoints and requeues at its time limit.
#
#   launch/slurm.sh [--dry-run] [--gpus-per-node=[TYPE:]N] [SBATCH_OPTIONS...] main|sweep FLAGS...
#
# Write sbatch options as --name=value: --nodes=2 --time=4:00:00 --partition=gpu.
# PYTHON selects the interpreter. MAX_REQUEUES (default 50) limits the number of requeues.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

gpus_per_node=1
# sbatch uses the last value of a repeated option, so the user's options override these defaults.
sbatch_options=(--job-name=ana_jax --nodes=1 --cpus-per-task=4
  --requeue --open-mode=append --signal=TERM@180)
while [[ ${1-} == --* ]]; do
  case ${1%%=*} in
    --gpus-per-node) gpus_per_node=${1#*=} ;;
    # JAX selects a task's GPU by its node-local rank, so all GPUs of the node must be visible.
    --gpus | --gpus-per-* | --gpu-bind | --ntasks*)
      exit_with_error "${1%%=*} conflicts with one task per GPU; use --nodes and --gpus-per-node"
      ;;
    *) sbatch_options+=("$1") ;;
  esac
  shift
done
validate_entry_point "$@"
gpu_count=${gpus_per_node##*:}
[[ $gpu_count =~ ^[1-9][0-9]*$ ]] ||
  exit_with_error "--gpus-per-node must be N or TYPE:N, got '$gpus_per_node'"
require_command sbatch "run this script on the cluster's login node"
require_python

run_command sbatch "${sbatch_options[@]}" \
  "--gpus-per-node=$gpus_per_node" "--ntasks-per-node=$gpu_count" \
  "$(dirname "$0")/slurm_job.sh" "$python" -u -m "ana_jax.$1" --distributed "${@:2}"
