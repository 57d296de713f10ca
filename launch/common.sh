# shellcheck shell=bash
# Functions shared by the launchers. Sourcing this file removes --dry-run from their arguments, at
# any position, and prints the usage if there is no other argument or the first is --help or -h.

python=${PYTHON:-python}
dry_run=
for argument; do
  shift
  if [[ $argument == --dry-run ]]; then dry_run=yes; else set -- "$@" "$argument"; fi
done

exit_with_error() {
  echo "error: $*" >&2
  exit 2
}

# Prints the launcher's header comment.
print_usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# Prints a command line that bash parses back into exactly these arguments.
quote_arguments() {
  local command_line
  printf -v command_line '%q ' "$@"
  printf '%s\n' "${command_line% }"
}

# Runs a command, or prints it under --dry-run.
run_command() { if [[ $dry_run ]]; then quote_arguments "$@"; else "$@"; fi; }

# require_command NAME REMEDY: exits unless NAME is executable. Skipped under --dry-run.
require_command() {
  [[ $dry_run ]] || command -v "$1" >/dev/null || exit_with_error "$1 was not found; $2"
}

require_python() {
  require_command "$python" "activate the environment in which ana_jax is installed, or set PYTHON"
}

# Exits unless the arguments are `main` or `sweep`, followed by flags.
validate_entry_point() {
  [[ ${1-} =~ ^(main|sweep)$ && ${2-} == --* ]] ||
    exit_with_error "expected main or sweep and its flags, got '$*'. Write options as --name=value"
}

if [[ $# == 0 || $1 == --help || $1 == -h ]]; then
  print_usage
  exit
fi
