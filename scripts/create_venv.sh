#!/usr/bin/env bash
# Creates the virtual environment DIRECTORY with the Python version in .python-version.
#
#   create_venv.sh DIRECTORY
#
# Uses PYTHON if set, else an installed interpreter of that version, else one that uv downloads.
set -euo pipefail
venv_directory=$1
required_version=$(<"$(dirname "$0")/../.python-version")

has_required_version() { [[ $("$1" --version 2>/dev/null) == "Python $required_version."* ]]; }
exit_with_error() {
  echo "error: $*" >&2
  exit 1
}

if [[ -n ${PYTHON-} ]]; then
  has_required_version "$PYTHON" || exit_with_error "PYTHON=$PYTHON is not Python $required_version"
fi
for python in ${PYTHON:+"$PYTHON"} "python$required_version" python3; do
  if has_required_version "$python" && "$python" -m venv --clear "$venv_directory" &>/dev/null; then
    exit
  fi
done

uv=$(command -v uv) || {
  uv_directory=$(mktemp -d)
  trap 'rm -rf "$uv_directory"' EXIT
  uv=$uv_directory/bin/uv
  # Run outside the checkout, where pyenv does not select the missing version in .python-version.
  (cd "$uv_directory" && python3 -m pip install --quiet --target . uv) &>/dev/null || true
}
"$uv" venv --quiet --clear --seed --python "${PYTHON:-$required_version}" "$venv_directory" \
  2>/dev/null || exit_with_error "install Python $required_version with its venv module," \
  "or uv (https://docs.astral.sh/uv/), and try again"
