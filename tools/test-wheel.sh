#!/usr/bin/env bash
# Test the wheel in dist/ with no compiler, outside the checkout: with the oldest dependencies
# that pyproject.toml allows, and with the newest.

source "$(dirname "$0")/common.sh"

wheel=$(find_release_wheel)
python - >"$SCRATCH/oldest" <<'PYTHON'
import re, tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
for requirement in sum(project["optional-dependencies"].values(), project["dependencies"]):
    print(re.sub(r"\[.*\]", "", requirement).replace(">=", "=="))
PYTHON
: >"$SCRATCH/newest"

for versions in ${VERSIONS:-oldest newest}; do
    create_test_env "$versions" python --constraint "$SCRATCH/$versions"
    install_wheel "$versions" "$wheel" --constraint "$SCRATCH/$versions"
    run_python "$versions" -c 'import sys, numpy, scipy, sklearn
print(sys.version, *(f"{m.__name__} {m.__version__}" for m in (numpy, scipy, sklearn)), sep="\n")'
    test_each_path "$versions" "$@"
done
