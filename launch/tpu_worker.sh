#!/usr/bin/env bash
# The part of tpu.sh that runs on each worker. It stores its state in its own directory.
#
#   tpu_worker.sh install WHEEL | start PYTHON_ARGUMENTS... | idle | logs | status | wait | stop
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
venv_directory=$script_directory/venv
lock_file=$script_directory/lock
log_file=$script_directory/log
pid_file=$script_directory/pid
status_file=$script_directory/status
stop_timeout_seconds=300

print_message() { echo "$HOSTNAME: $*"; }
exit_with_error() {
  print_message "error: $*" >&2
  exit 1
}

# A job holds the lock on descriptor 9 until it exits. Unlike a state file, a lock is never stale.
exec 9>"$lock_file"
is_job_running() { ! flock --nonblock --shared "$lock_file" true; }
acquire_lock() { flock --wait 0.2 9 || exit_with_error "a job is already running; stop it first"; }

# The Python of the TPU images is too old for JAX, so uv installs a newer version.
install_wheel() {
  acquire_lock
  local uv=$script_directory/tools/bin/uv
  [[ -x $uv ]] || python3 -m pip install --quiet --target "$script_directory/tools" uv
  "$uv" venv --quiet --allow-existing --python 3.14 "$venv_directory"
  "$uv" pip install --quiet --python "$venv_directory" --reinstall-package ana_jax \
    "$script_directory/$1[tpu]"
  print_message installed
}

# Exits unless ana_jax is installed and no job is running. Acquires the lock.
require_idle_worker() {
  [[ -x $venv_directory/bin/python ]] || exit_with_error "ana_jax is not installed; run setup first"
  acquire_lock
}

start_job() {
  require_idle_worker
  rm -f "$pid_file" "$status_file"
  # Detach from the SSH session: use a new process group, ignore SIGHUP and redirect the streams.
  set -m
  (
    set +em
    trap '' HUP
    "$venv_directory/bin/python" -u "$@" &
    echo $! >"$pid_file"
    wait $!
    echo $? >"$status_file"
  ) </dev/null >>"$log_file" 2>&1 &
  while [[ ! -s $pid_file ]] && kill -0 $! 2>/dev/null; do sleep 0.05; done
  print_message started
}

follow_log() {
  [[ -f $log_file ]] || exit_with_error "no job has been started: $log_file does not exist"
  if is_job_running; then
    tail -n +1 -f -s 0.2 --pid="$(<"$pid_file")" "$log_file"
  else
    cat "$log_file"
  fi
}

print_status() {
  if is_job_running; then
    print_message running
  elif [[ -f $status_file ]]; then
    print_message "exited with status $(<"$status_file")"
  else
    print_message "not running"
  fi
}

wait_for_job() {
  flock --shared 9
  print_status
  [[ -f $status_file && $(<"$status_file") == 0 ]]
}

stop_job() {
  # kill can fail: the process also exits when the job on another worker receives the signal.
  if is_job_running; then kill -TERM "$(<"$pid_file")" 2>/dev/null || true; fi
  flock --shared --wait "$stop_timeout_seconds" 9 ||
    exit_with_error "process $(<"$pid_file") is still running $stop_timeout_seconds s after SIGTERM"
  print_status
}

case ${1-} in
  install) install_wheel "${@:2}" ;;
  idle) require_idle_worker ;;
  start) start_job "${@:2}" ;;
  logs) follow_log ;;
  status) print_status ;;
  wait) wait_for_job ;;
  stop) stop_job ;;
  *) exit_with_error "unknown command '${1-}'" ;;
esac
