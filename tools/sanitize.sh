#!/usr/bin/env bash
# Test under GCC's AddressSanitizer and UBSan, with Cython's bounds checks on.

source "$(dirname "$0")/common.sh"

require_program gcc "the sanitizers' libraries come with it"
# -O1 and line numbers alone keep the build short; the forced inlining makes it long otherwise.
CC="$(command -v ccache || true) gcc" install_variant sanitize -Dboundscheck=true \
    -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 \
    -Dc_args="-g1 -fno-sanitize-recover=all --param=asan-instrumentation-with-call-threshold=1000"

# Python is not instrumented, so the library is loaded first. C++ exceptions require_program libstdc++ with it.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so.6)"
# Python never frees much of itself, so leaks are left to tests/runtime/test_memory.py.
export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
# A report ends the process, and pytest would take with it whatever it had captured.
export PYTEST_ADDOPTS=--capture=sys
test_each_path sanitize "$@"
