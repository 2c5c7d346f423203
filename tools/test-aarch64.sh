#!/usr/bin/env bash
# Cross-compile a wheel for aarch64, and test it under qemu with an aarch64 Python and NumPy.

source "$(dirname "$0")/common.sh"

require_program aarch64-linux-gnu-gcc "on Debian, install gcc-aarch64-linux-gnu"
require_program qemu-aarch64 "on Debian, install qemu-user"
version=$PYTHON_VERSION
create_conda_env python-aarch64 --platform linux-aarch64 "python=$version"
prefix=$WORK/python-aarch64

libc=$(realpath "$(aarch64-linux-gnu-gcc -print-file-name=libc.so.6)")
cat >"$prefix/emulated" <<SCRIPT
#!/bin/sh
# Of the processors that qemu knows, this one has NEON and nothing later.
exec env -u OPENBLAS_CORETYPE qemu-aarch64 -cpu cortex-a72 -L "${libc%/lib/*}" "$prefix/bin/python" "\$@"
SCRIPT
chmod +x "$prefix/emulated"

cat >"$prefix/cross.ini" <<INI
[binaries]
c = [$(command -v ccache >/dev/null && echo "'ccache', ")'aarch64-linux-gnu-gcc']
python = '$prefix/emulated'

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
INI

_PYTHON_HOST_PLATFORM=linux-aarch64 build_wheel aarch64 "$ROOT" "${STABLE_ABI[@]}" \
    -Dopenmp=enabled --cross-file="$prefix/cross.ini"
pip_install "$(command -v python)" --target "$SCRATCH/site" --only-binary :all: \
    --python-version "$version" --platform={linux,manylinux2014,manylinux_2_28}_aarch64 \
    "$SCRATCH"/aarch64/*.whl --group test

(($#)) || set -- "${VECTOR_TESTS[@]}" tests/projection/test_projectors.py --one-in 10
export PYTHONPATH=$SCRATCH/site
run_outside_checkout "$prefix/emulated" -c 'import platform, pcakernel_fast as p; print(platform.machine()); p.show_config()'
run_outside_checkout "$prefix/emulated" -m pytest -q -p sample_tests "$@"
