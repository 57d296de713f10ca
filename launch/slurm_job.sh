#!/usr/bin/env bash
# The batch script of slurm.sh. Runs its arguments in every task, and requeues the job on SIGTERM.
# Slurm runs a copy of this file from its spool directory, so it cannot source common.sh.
set -uo pipefail

trap : TERM # If the whole job receives SIGTERM, keep running while the tasks checkpoint.

# Some clusters kill all tasks when one exits non-zero, possibly before another has checkpointed.
srun --kill-on-bad-exit=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$@"
exit_status=$?

# 143 is 128 + SIGTERM. scancel also sends SIGTERM, but a canceled job's state is not RUNNING.
if ((exit_status == 143)) && [[ $(scontrol show job "$SLURM_JOB_ID") == *JobState=RUNNING* ]]; then
  max_requeues=${MAX_REQUEUES:-50}
  if ((${SLURM_RESTART_COUNT:-0} < max_requeues)); then
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "not requeued: reached MAX_REQUEUES=$max_requeues. Submit the same command to resume." >&2
  fi
fi
exit "$exit_status"
