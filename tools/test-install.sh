#!/usr/bin/env bash
# Install as a user would, from the directory and from git, and use the result outside the checkout.

source "$(dirname "$0")/common.sh"

(($#)) || set -- tests/runtime/test_serialization.py
for source in "$ROOT" "git+file://$ROOT"; do
    rm -rf "$WORK/install"
    python -m venv "$WORK/install"
    # The system's own PATH: pip must fetch every build tool itself.
    PATH=$(getconf PATH) "$WORK/install/bin/pip" install --quiet --no-compile "$source" pytest hypothesis pandas
    run_python install -m pytest -q "$@"
done
