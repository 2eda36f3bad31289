#!/usr/bin/env bash
# sanitize.sh PYTHON: compile the extension with warnings as errors, and run this folder's tests
# under AddressSanitizer with UBSan, and under ThreadSanitizer. It needs Linux and gcc.
set -euo pipefail
python=$1
setting() { "$python" -c "import sysconfig; print(sysconfig.get_config_var('$1'))"; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r asynclog "$scratch"

run() {
  gcc -fsanitize="$1" -fno-sanitize-recover=all -O2 -g -Wall -Wextra -Wshadow -Werror \
    -shared -fPIC -pthread -isystem "$(setting INCLUDEPY)" asynclog/_c/*.c \
    -o "$scratch/asynclog/_native$(setting EXT_SUFFIX)"
  # With CI set, a test fails if the extension is not in use. `--capture=sys` lets a report out.
  # ThreadSanitizer cannot start where addresses are very random, which `setarch` turns off.
  no_randomness=$(setarch -R true 2>/dev/null && echo "setarch -R" || true)
  $no_randomness env CI=1 STRESS_RECORDS=1000 PYTHONMALLOC=malloc OPENBLAS_NUM_THREADS=1 \
    ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1 \
    LD_PRELOAD="$(gcc -print-file-name="$2")" \
    "$python" -m pytest -q --capture=sys -o pythonpath="$scratch ." -m "not slow" -k "not twin" "$3"
}

run address,undefined,float-cast-overflow libasan.so tests/core
run thread libtsan.so tests/core/test_appender.py
