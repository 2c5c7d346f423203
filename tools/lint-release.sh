#!/usr/bin/env bash
# Check the release workflow, the cibuildwheel configuration and these scripts.

source "$(dirname "$0")/common.sh"

create_conda_env linters actionlint shellcheck
export PATH=$WORK/linters/bin:$PATH
actionlint
shellcheck --external-sources --source-path=tools tools/*.sh
for platform in linux macos windows; do
    cibuildwheel --platform $platform --archs all --print-build-identifiers
done
