#!/usr/bin/env bash
# Build without OpenMP, as the wheels for macOS and Windows are, and test that.

source "$(dirname "$0")/common.sh"

install_variant no-openmp -Dopenmp=disabled
test_each_path no-openmp "$@"
