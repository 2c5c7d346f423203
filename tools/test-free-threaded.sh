#!/usr/bin/env bash
# Build for free-threaded Python, and test that with the GIL disabled.

source "$(dirname "$0")/common.sh"

create_conda_env python-free-threaded "python-freethreading=$PYTHON_VERSION"
prefix=$WORK/free-threaded
[[ -d $prefix ]] || "$WORK/python-free-threaded/bin/python" -m venv --without-pip "$prefix"
# Not the whole test group: some of its packages have no free-threaded wheels.
pip_install "$prefix/bin/python" --only-binary :all: --group build build pytest hypothesis pandas
PATH=$prefix/bin:$PATH build_wheel free-threaded "$ROOT"
install_wheel free-threaded "$SCRATCH"/free-threaded/*.whl

run_python free-threaded -c 'import sys; from pcakernel_fast import *; sys.exit(sys._is_gil_enabled())'
test_each_path free-threaded "$@"
