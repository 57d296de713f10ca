#!/usr/bin/env bash
# Runs Python in the bundle that `make gpu-bundle` builds. Requires no network access.
#
#   run.sh                   python -m benchmarks gpu
#   run.sh ARGUMENTS...      python ARGUMENTS...
set -euo pipefail
bundle_directory=$(cd "$(dirname "$0")" && pwd)
site_directory=$bundle_directory/site
python=${PYTHON:-python3}

[[ -d $site_directory ]] ||
  "$python" -m pip install --quiet --no-index --no-deps --target "$site_directory" \
    "$bundle_directory"/wheels/*.whl
(($#)) || set -- -m benchmarks gpu
PYTHONPATH=$bundle_directory:$site_directory exec "$python" -u "$@"
