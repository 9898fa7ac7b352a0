PYTHON ?= python3
VENV := $(CURDIR)/.venv
TOOLS := .venv/installed
SCENARIOS := $(wildcard scenarios/*.toml)
PYTHON_SOURCES := $(wildcard benches python tests/python)
# The two others need the path of a binary that the user builds.
BENCHMARKS := $(filter-out %/bench_exact.py %/bench_tchecker.py,$(wildcard benches/bench_*.py))
DEBUG := $(CURDIR)/target/debug/tickwright
RELEASE := $(CURDIR)/target/release/tickwright

# Tests find z3 and the Python tools here.
export PATH := $(VENV)/bin:$(PATH)

.PHONY: test test-rust test-engine-stress test-scenarios test-python lint bench results wheel fuzz

test: test-rust test-engine-stress test-scenarios test-python

test-rust: $(TOOLS)
	cargo test --no-fail-fast

# See docs/engine.md. The skipped tests allocate too much for a collection at each allocation.
GC_STRESS_SKIPS := limits:: object_index_loses in_large_multiset float_formula_allows large_set_supports large_fractions \
  modulo_cons_computes strings_sharing multiplicities_are_independent redex_depth allocation_preserves
test-engine-stress:
	TICKWRIGHT_GENERAL_PATH=1 cargo test --test engine -- --skip limits::
	TICKWRIGHT_TIER=interpreter cargo test --test engine -- --skip limits::
	TICKWRIGHT_TIER=baseline cargo test --test engine -- --skip limits::
	TICKWRIGHT_TIER=jit cargo test --test engine -- --skip limits::
	TICKWRIGHT_GC_STRESS=1 cargo test --test engine -- $(addprefix --skip ,$(GC_STRESS_SKIPS))

test-scenarios: $(TOOLS)
	cargo build
	@failed=0; for scenario in $(SCENARIOS); do \
	  if "$(DEBUG)" run $$scenario --check --quiet; then verdict=ok; else verdict=FAILED; failed=1; fi; \
	  echo "test $$scenario ... $$verdict"; \
	done; exit $$failed

test-python: $(TOOLS)
	cargo build
	VIRTUAL_ENV="$(VENV)" maturin develop --quiet
	TICKWRIGHT="$(DEBUG)" pytest -v -rs

lint: $(TOOLS)
	cargo fmt --all --check
	cargo fmt --check --manifest-path fuzz/.crate/Cargo.toml
	cargo clippy --workspace --all-targets -- -D warnings
	ruff check $(PYTHON_SOURCES)
	ruff format --check $(PYTHON_SOURCES)
	mypy

bench: $(TOOLS)
	pip install --quiet --disable-pip-version-check -r benches/requirements.txt
	cargo build --release
	VIRTUAL_ENV="$(VENV)" maturin develop --quiet --release
	@failed=0; for benchmark in $(BENCHMARKS); do \
	  echo "== $$benchmark"; python $$benchmark "$(RELEASE)" || failed=1; \
	done; exit $$failed

# Status 1 is a finding, such as the deadlock that a scenario is there to show.
results: $(TOOLS)
	cargo build
	@for scenario in $(SCENARIOS); do \
	  echo $$scenario; "$(DEBUG)" run $$scenario --quiet || [ $$? -eq 1 ] || exit 1; \
	done

wheel: $(TOOLS)
	maturin build --release

fuzz:
	fuzz/run

$(TOOLS): tests/requirements.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt
	touch $@
