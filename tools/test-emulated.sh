#!/usr/bin/env bash
# Run the wheel in dist/ on emulated x86-64 processors: one without AVX, and one without AVX-512.

source "$(dirname "$0")/common.sh"

require_program qemu-x86_64 "on Debian, install qemu-user"
wheel=$(find_release_wheel)
create_test_env emulated python
install_wheel emulated "$wheel"
(($#)) || set -- "${VECTOR_TESTS[@]}" --one-in 10

# run_emulated PROCESSOR VECTOR_PATH PYTEST_ARGUMENT...
run_emulated() {
    # OpenBLAS must choose its own code for the emulated processor.
    local python=(env -u OPENBLAS_CORETYPE qemu-x86_64 -cpu "$1,check=off" "$WORK/emulated/bin/python")
    run_outside_checkout "${python[@]}" -c 'import pcakernel_fast as p; p.show_config()' | grep "path: $2,"
    run_outside_checkout "${python[@]}" -m pytest -q -p sample_tests "${@:3}"
}

run_emulated Nehalem baseline "$@"
# Under qemu 7.2, NumPy's own AVX2 argsort gives wrong answers or crashes.
NPY_DISABLE_CPU_FEATURES=X86_V3 run_emulated Haswell avx2 "$@"
