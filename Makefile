# Each target sets up what it needs in .venv, from Python >= 3.15, make and a C compiler.

PYTHON ?= python3
# The interpreter for mlpack, a benchmark peer that has no build for Python 3.15.
MLPACK_BASE_PYTHON ?= PYENV_VERSION=3.14 python3.14
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
MLPACK_VENV := $(abspath $(VENV))/mlpack
OLDEST_NUMPY := $(abspath $(VENV))/oldest-numpy
PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
SOURCES := pyproject.toml $(wildcard meson.*) \
	$(shell find pcakernel_fast src_c -type f -not -path '*/__pycache__/*')

export PATH := $(BIN):$(PATH)
# Keep the current directory off sys.path, where the sources would hide the built package.
SAFE_PYTHON := env PYTHONSAFEPATH=1 "$(BIN)/python"
PYTEST := $(SAFE_PYTHON) -m pytest
# Several processes share the cores, and BLAS's idle threads would spin on them.
PARALLEL_PYTEST := OPENBLAS_NUM_THREADS=1 $(PYTEST) -q --numprocesses=auto --maxprocesses=4 --dist=worksteal
# The vector paths that this machine can run, other than the one that is chosen by default.
OTHER_PATHS = $(shell $(SAFE_PYTHON) -c \
	'from pcakernel_fast import _engine as e; print(*(p for p in e.get_vector_paths() if p != e.SIMD))')

PLATFORMS := test-wheel test-emulated test-aarch64 test-clang test-no-openmp test-install \
	test-free-threaded sanitize lint-release
.PHONY: demo test paper bench lint clean wheel $(PLATFORMS)
.NOTPARALLEL:  # The targets share one environment.

# make demo DATA=covertype
demo: $(VENV)/package.stamp $(VENV)/group-demo.stamp
	"$(BIN)/python" examples/demo.py $(DATA)

# Everything runs on the widest vector path, and the engine's tests on the others too.
# ONE_IN=4 runs a fixed quarter of the latter.
ONE_IN ?= 1
ENGINE_TESTS := tests/sums --ignore=tests/sums/test_capi.py tests/regression/test_local_fits.py \
	$(addprefix tests/projection/test_,matrices.py missing_values.py solvers.py sparse.py)
test: $(VENV)/package.stamp $(VENV)/group-test.stamp
	$(PARALLEL_PYTEST) tests
	$(PYTEST) -q --doctest-glob='*.md' --doctest-modules README.md docs --pyargs pcakernel_fast
	for path in $(OTHER_PATHS); do \
		PCAKERNEL_SIMD=$$path PYTHONPATH=tools $(PARALLEL_PYTEST) -p sample_tests --one-in $(ONE_IN) \
			$(ENGINE_TESTS) || exit; \
	done

# make paper OPTIONS=--docs also rewrites the tables and pictures of docs/paper.md.
paper: $(VENV)/package.stamp $(VENV)/group-paper.stamp
	"$(BIN)/python" paper/reproduce.py $(OPTIONS)

# make bench ONLY=benchmarks/test_sums.py
# The two OpenBLAS variables, where a machine sets them, slow the peers down.
BENCH_ENV = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE \
	MLPACK_PYTHON="$$(test ! -f $(VENV)/mlpack.stamp || echo "$(MLPACK_VENV)/bin/python")"
BENCH := $(PYTEST) -q --benchmark-quiet
# As on a processor without AVX-512, for both sides.
ONLY_AVX2 := PCAKERNEL_SIMD=avx2 OPENBLAS_CORETYPE=Haswell \
	NPY_DISABLE_CPU_FEATURES='X86_V4 AVX512_ICL AVX512_SPR'
ONLY ?= benchmarks
AVX2_SWEEP := benchmarks/sweep -k '(kernel_sum or gaussian_sum or test_neighbors) and not million'
bench: $(VENV)/package.stamp $(VENV)/group-bench.stamp $(VENV)/mlpack.stamp
	rm -rf benchmarks/output
	$(BENCH_ENV) $(BENCH) $(ONLY)
ifeq ($(ONLY),benchmarks)
	$(if $(filter avx2,$(OTHER_PATHS)),$(BENCH_ENV) $(ONLY_AVX2) $(BENCH) $(AVX2_SWEEP))
endif
	$(BENCH_ENV) "$(BIN)/python" benchmarks/report.py

lint: $(VENV)/group-lint.stamp $(VENV)/oldest-numpy.stamp
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	@"$(BIN)/cython-lint" $(filter %.pyx %.pxd %.pxi,$(SOURCES)) tests/sums/consumer/*.pyx
	PYTHONPATH="$(OLDEST_NUMPY)" "$(BIN)/mypy" pcakernel_fast
	"$(BIN)/lint-imports"

# Release files and other platforms: see docs/platforms.md. TESTS gives pytest other arguments.
wheel: $(VENV)/group-release.stamp
	tools/wheel.sh

$(PLATFORMS): $(VENV)/group-release.stamp
	tools/$@.sh $(TESTS)

clean:
	rm -rf $(VENV) dist build benchmarks/output

$(VENV)/venv.stamp:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python >= 3.15 is required: try make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/group-%.stamp: pyproject.toml $(VENV)/venv.stamp
	$(PIP) --group $*
	@touch $@

# mypy reads the stubs of the oldest supported NumPy: those of 2.6 take it six times as long.
$(VENV)/oldest-numpy.stamp: pyproject.toml $(VENV)/venv.stamp
	$(PIP) --upgrade --no-compile --target "$(OLDEST_NUMPY)" --group oldest-numpy
	@touch $@

# On failure there is no stamp, and the benchmarks run without mlpack.
$(VENV)/mlpack.stamp: pyproject.toml $(VENV)/venv.stamp
	@$(MLPACK_BASE_PYTHON) -m venv "$(MLPACK_VENV)" \
		&& "$(MLPACK_VENV)/bin/python" -m pip install --quiet --only-binary :all: --group mlpack \
		&& touch $@ \
		|| echo 'Running the other peers without mlpack: set MLPACK_BASE_PYTHON to a Python 3.14.'

# A real install, as a user gets. The build directory is kept, so a rebuild compiles only what changed.
$(VENV)/package.stamp: $(SOURCES) $(VENV)/group-build.stamp
	@echo 'Compiling the engine, which takes a few minutes the first time.'
	$(PIP) --no-build-isolation --config-settings=build-dir=$(VENV)/build .
	@touch $@
