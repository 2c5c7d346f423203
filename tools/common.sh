# shellcheck shell=bash disable=SC2034
# Functions shared by these scripts. They are run through make, which puts the build tools on the PATH.
#
# Compilers, Pythons and build directories are kept under build/tools, so that a rerun is quick.

set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."

ROOT=$PWD
WORK=$ROOT/build/tools
CONDA=${CONDA:-micromamba}
PYTHON_VERSION=$(<.python-version)
STABLE_ABI=(-Dabi3=true -Dpython.allow_limited_api=true)
# The tests that compare the compiled loops with direct NumPy references.
VECTOR_TESTS=(
    tests/sums/test_{accuracy,neighbors,reductions}.py
    tests/projection/test_solvers.py
    tests/regression/test_local_fits.py
    tests/runtime/test_serialization.py
)

SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT
mkdir -p "$WORK"

exit_with_error() {
    echo "$*" >&2
    exit 1
}

# require_program PROGRAM HINT
require_program() {
    command -v "$1" >/dev/null || exit_with_error "$1 is required: $2"
}

pip_install() {
    python -m pip --python "$1" install --quiet --no-compile --disable-pip-version-check "${@:2}"
}

# create_conda_env NAME ARGUMENT...: create $WORK/NAME from conda-forge, unless it exists.
create_conda_env() {
    local prefix=$WORK/$1
    [[ -f $prefix/arguments && $(<"$prefix/arguments") == "$*" ]] && return
    require_program "$CONDA" "install it, or set CONDA to mamba or conda"
    rm -rf "$prefix"
    "$CONDA" create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "${@:2}" ||
        exit_with_error "$CONDA could not install ${*:2}"
    echo "$*" >"$prefix/arguments"
}

# create_test_env NAME PYTHON PIP_ARGUMENT...: a virtual environment with what the tests import.
create_test_env() {
    [[ -d $WORK/$1 ]] || "$2" -m venv --without-pip "$WORK/$1"
    pip_install "$WORK/$1/bin/python" --only-binary :all: --group test "${@:3}"
}

# install_wheel NAME WHEEL PIP_ARGUMENT...: install it in that environment, replacing any earlier one.
install_wheel() {
    pip_install "$WORK/$1/bin/python" --force-reinstall --no-deps "$2"
    pip_install "$WORK/$1/bin/python" --only-binary :all: "${@:2}"
}

# build_wheel NAME SOURCE MESON_OPTION...: build into $SCRATCH/NAME.
build_wheel() {
    local options=("${@:3}")
    python -m build --wheel --no-isolation --outdir "$SCRATCH/$1" -Cbuild-dir="$WORK/build-$1" \
        "${options[@]/#/-Csetup-args=}" ${JOBS:+-Ccompile-args=-j$JOBS} "$2"
}

# install_variant NAME MESON_OPTION...: build the working tree into an environment of that name.
install_variant() {
    build_wheel "$1" "$ROOT" "${@:2}"
    create_test_env "$1" python
    install_wheel "$1" "$SCRATCH/$1"/*.whl
}

find_release_wheel() {
    local wheels=("$ROOT"/dist/*-abi3-manylinux*.whl)
    [[ -f ${wheels[0]} ]] || exit_with_error "dist holds no wheel: run make wheel first"
    echo "${wheels[0]}"
}

# run_outside_checkout COMMAND...: run it in a copy of the tests, without the sources.
run_outside_checkout() {
    mkdir -p "$SCRATCH/outside"
    cp -r tests examples paper docs pyproject.toml tools/sample_tests.py "$SCRATCH/outside"
    (cd "$SCRATCH/outside" && "$@")
}

# run_python NAME ARGUMENT...: that environment's Python, with no compiler on the PATH.
run_python() {
    run_outside_checkout env PATH="$WORK/$1/bin" "$WORK/$1/bin/python" "${@:2}"
}

# test_each_path NAME PYTEST_ARGUMENT...: those tests or all, then the vector tests on other paths.
test_each_path() {
    local path paths
    run_python "$1" -c 'import pcakernel_fast; pcakernel_fast.show_config()'
    run_python "$1" -m pytest -q "${@:2}"
    paths=$(run_python "$1" -c 'from pcakernel_fast._engine import get_vector_paths; print(*get_vector_paths()[:-1])')
    for path in ${PATHS-$paths}; do
        echo "On the $path path:"
        PCAKERNEL_SIMD=$path run_python "$1" -m pytest -q "${VECTOR_TESTS[@]}"
    done
}
