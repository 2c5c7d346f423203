#!/usr/bin/env bash
# Build with Clang and its OpenMP runtime, and test that.

source "$(dirname "$0")/common.sh"

require_program clang "on Debian, install clang and libomp-dev"
CC="$(command -v ccache || true) clang" install_variant clang -Dopenmp=enabled
test_each_path clang "$@"
