# docs/testing.md describes these targets.

# The suites share the processors and the build directory, so they take turns.
.NOTPARALLEL:
.PHONY: test test-rust test-python test-java test-pods lint lint-rust lint-shell lint-python lint-chart \
	e2e e2e-dashboard e2e-pods e2e-install bench bench-pending debug static binaries

TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
TRIPLE = $(shell rustc --print host-tuple)
DEBUG_BIN = $(TARGET_DIR)/debug/halfmq
STATIC_DIR = $(TARGET_DIR)/$(TRIPLE)/release

VENV := .cache/venv
PYTHON ?= python3
# Where the pod suites' images get their binaries: prebuilt (by `make static`) or source.
test-pods: IMAGES ?= prebuilt
e2e-pods: IMAGES ?= source

FILES = git ls-files --cached --others --exclude-standard
SHELL_SCRIPTS = $(shell $(FILES) '*.sh'; $(FILES) -z | xargs -0 grep -slE '^.!/.*(ba)?sh$$')

test: test-rust test-python test-java test-pods

test-rust:
	cargo test --workspace --locked

test-python: debug $(VENV)/installed
	HALFMQ_BIN="$(DEBUG_BIN)" $(VENV)/bin/pytest e2e/clients $(PYTEST_ARGS)

test-java: debug
	HALFMQ_BIN="$(DEBUG_BIN)" e2e/with-tools javac mvn -- mvn -B -f e2e/clients/java/pom.xml test

test-pods: $(VENV)/installed
	e2e/k8s/with-cluster $(IMAGES) $(VENV)/bin/pytest e2e/pods -m 'not slow' $(PYTEST_ARGS)

lint: lint-shell lint-python lint-chart lint-rust

lint-rust:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

lint-shell:
	e2e/with-tools shellcheck -- shellcheck --external-sources $(sort $(SHELL_SCRIPTS))

lint-python: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

lint-chart:
	e2e/with-tools helm -- helm lint --strict charts/halfmq-operator

e2e: e2e-dashboard e2e-pods e2e-install

e2e-dashboard:
	e2e/with-tools npm -- npm --prefix e2e/dashboard install-ci-test

e2e-pods: $(VENV)/installed
	e2e/k8s/with-cluster $(IMAGES) $(VENV)/bin/pytest e2e/pods -m 'slow or images' $(PYTEST_ARGS)

e2e-install:
	CARGO_TARGET_DIR="$(TARGET_DIR)" e2e/check-install

bench: static
	HALFMQ_BIN="$(STATIC_DIR)/halfmq" e2e/bench/compare

bench-pending: static
	HALFMQ_BIN="$(STATIC_DIR)/halfmq" e2e/bench/pending

debug:
	cargo build --workspace --locked --bin halfmq

# The one release build, which images and benchmarks share. The Dockerfile uses the same flags.
static:
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --workspace --bin halfmq --bin halfmq-operator --target $(TRIPLE)

# Stripped copies, for the Dockerfile's `binaries` build context.
binaries: static
	install -D --strip --target-directory .cache/binaries "$(STATIC_DIR)/halfmq" "$(STATIC_DIR)/halfmq-operator"

$(VENV)/installed: e2e/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
