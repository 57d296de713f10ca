#!/usr/bin/env bash
# Creates a Cloud TPU pod, and runs ana_jax on all of its workers.
#
#   launch/tpu.sh [--dry-run] [--zone=ZONE] [GCLOUD_FLAGS...] COMMAND POD ...
#
#   create POD TYPE [--spot] [...]   create a pod of a TYPE such as v5litepod-16 now, or fail
#   queue POD TYPE [--spot] [...]    request the pod as a queued resource
#   setup POD [WHEEL]                install Python and this checkout, or WHEEL
#   exec POD ARGUMENTS...            run a command on every worker
#   run POD main|sweep FLAGS...      start a job, detached from the SSH connection
#   logs POD [WORKER]                follow the log of WORKER: an index (default 0) or "all"
#   status POD                       print each worker's state or exit status
#   wait POD                         wait for the job; fail unless every worker exits with 0
#   stop POD                         send SIGTERM, and wait for the job to checkpoint and exit
#   delete POD [...]                 delete a pod from `create`
#   dequeue POD [...]                delete a pod from `queue`, and its queued resource
set -euo pipefail
script_directory=$(dirname "$0")
# shellcheck source=launch/common.sh
source "$script_directory/common.sh"

remote_directory=ana_jax_pod # Relative to each worker's home directory.
worker_script=$remote_directory/tpu_worker.sh

run_gcloud() { run_command gcloud compute tpus "$@" ${gcloud_flags[@]+"${gcloud_flags[@]}"}; }

# run_over_ssh WORKER ARGUMENTS...: WORKER is an index or "all".
run_over_ssh() {
  run_gcloud tpu-vm ssh "$pod" "--worker=$1" "--command=$(quote_arguments "${@:2}")"
}

run_worker_script() { run_over_ssh all bash "$worker_script" "$@"; }

upload_files() { run_gcloud tpu-vm scp "$@" "$pod:$remote_directory/" --worker=all; }

# Prints the default runtime image of an accelerator type.
get_runtime_version() {
  case $1 in
    v4-*) echo tpu-ubuntu2204-base ;;
    v5litepod-*) echo v2-alpha-tpuv5-lite ;;
    v5p-*) echo v2-alpha-tpuv5 ;;
    v6e-*) echo v2-alpha-tpuv6e ;;
    *) exit_with_error "TYPE '$1' is not v4-N, v5litepod-N, v5p-N or v6e-N; set TPU_RUNTIME" ;;
  esac
}

set_up_workers() {
  local wheel=${1-}
  if [[ $wheel ]]; then
    [[ $wheel == *.whl && -f $wheel ]] ||
      exit_with_error "WHEEL must be an existing .whl file, got '$wheel'"
  else
    require_python
    wheel_directory=$(mktemp -d)
    trap 'rm -rf "$wheel_directory"' EXIT
    run_command "$python" -m pip wheel --quiet --no-deps "--wheel-dir=$wheel_directory" \
      "$script_directory/.."
    wheel=$(printf %s "$wheel_directory"/*.whl)
  fi
  run_over_ssh all mkdir -p "$remote_directory"
  upload_files "$script_directory/tpu_worker.sh" "$wheel"
  run_worker_script install "${wheel##*/}"
}

start_job() {
  validate_entry_point "$@"
  local flag has_bucket_workdir='' python_arguments=(-m "ana_jax.$1" --distributed)
  # Check every worker first: if only some of them started, they would block on the others.
  run_worker_script idle ||
    exit_with_error "job not started: every worker must be reachable, idle and set up (see setup)"
  for flag in "${@:2}"; do
    if [[ $flag == --config=* && -f ${flag#*=} ]]; then
      upload_files "${flag#*=}"
      flag=--config=$remote_directory/$(basename -- "${flag#*=}")
    fi
    [[ $flag != --workdir=gs://* ]] || has_bucket_workdir=yes
    python_arguments+=("$flag")
  done
  [[ $has_bucket_workdir ]] ||
    echo "warning: without --workdir=gs://..., the workdir is deleted with the pod" >&2
  run_worker_script start "${python_arguments[@]}"
}

gcloud_flags=()
while [[ ${1-} == --* ]]; do
  gcloud_flags+=("$1")
  shift
done
[[ $# -ge 2 && $2 != -* ]] || exit_with_error "expected COMMAND and POD, got '$*'; see --help"
subcommand=$1 pod=$2
shift 2
require_command gcloud "install the Google Cloud CLI"

case $subcommand:$# in # $# is the number of arguments after POD.
  create:[1-9]*)
    runtime_version=${TPU_RUNTIME:-$(get_runtime_version "$1")}
    run_gcloud tpu-vm create "$pod" "--accelerator-type=$1" "--version=$runtime_version" "${@:2}"
    ;;
  queue:[1-9]*)
    runtime_version=${TPU_RUNTIME:-$(get_runtime_version "$1")}
    run_gcloud queued-resources create "$pod" "--node-id=$pod" "--accelerator-type=$1" \
      "--runtime-version=$runtime_version" "${@:2}"
    ;;
  setup:[01]) set_up_workers "$@" ;;
  exec:[1-9]*) run_over_ssh all "$@" ;;
  run:*) start_job "$@" ;;
  logs:[01]) run_over_ssh "${1:-0}" bash "$worker_script" logs ;;
  status:0 | wait:0 | stop:0) run_worker_script "$subcommand" ;;
  delete:*) run_gcloud tpu-vm delete "$pod" "$@" ;;
  dequeue:*) run_gcloud queued-resources delete "$pod" --force "$@" ;;
  *) exit_with_error "unknown command '$subcommand', or invalid argument count $#; see --help" ;;
esac
