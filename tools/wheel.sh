#!/usr/bin/env bash
# Leave in dist/ an sdist of the last commit, and a cp315-abi3 manylinux_2_28 wheel built from it.
# The compiler comes from conda-forge, with the headers and libraries of glibc 2.28.

source "$(dirname "$0")/common.sh"

[[ $(uname -sm) == "Linux x86_64" ]] || exit_with_error "This builds for Linux x86-64; elsewhere use cibuildwheel"
create_conda_env toolchain gcc_linux-64=14 sysroot_linux-64=2.28
# This compiler would write its own directory into each library's search path.
sed -i 's/%{!static:-rpath [^}]*}//' "$WORK"/toolchain/lib/gcc/*/*/specs
export PATH=$PATH:$WORK/toolchain/bin

CC="$(command -v ccache || true) x86_64-conda-linux-gnu-gcc"
export CC LDFLAGS=-s
python -m build --sdist --no-isolation --outdir "$SCRATCH/dist"
rm -rf "$WORK/sdist" "$WORK/build-release"
mkdir "$WORK/sdist"
tar -xf "$SCRATCH"/dist/*.tar.gz --strip-components 1 -C "$WORK/sdist"

build_wheel release "$WORK/sdist" "${STABLE_ABI[@]}" -Dopenmp=enabled

LD_LIBRARY_PATH=$WORK/toolchain/lib auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
    --wheel-dir "$SCRATCH/dist" "$SCRATCH"/release/*.whl
abi3audit --strict --summary "$SCRATCH"/dist/*.whl

mkdir -p dist
rm -f dist/pcakernel_fast-*
mv "$SCRATCH"/dist/* dist
ls -l dist
