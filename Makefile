# docs/testing.md describes these targets.

# The suites share the processors and the build directory, so they take turns.
.NOTPARALLEL:
.PHONY: test test-rust test-faults test-python test-java test-clients test-classic test-alerts test-pods lint lint-rust lint-shell lint-python lint-chart lint-workflows \
	e2e e2e-clients e2e-classic e2e-console e2e-dashboard e2e-examples e2e-pods e2e-install e2e-faults e2e-simulation e2e-mutants soak fuzz bench scale \
	lint-drivers e2e-lint-drivers compare compare-clients compare-classic debug debug-faults static binaries java-classpath \
	classic-classpaths

TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
TRIPLE = $(shell rustc --print host-tuple)
DEBUG_BIN = $(TARGET_DIR)/debug/halfmq
STATIC_DIR = $(TARGET_DIR)/$(TRIPLE)/release
STATIC_BUILD = RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --workspace --target $(TRIPLE)

VENV := .cache/venv
PYTHON ?= python3
# Where the pod suites' images get their binaries: prebuilt (by `make static`) or source.
test-pods: IMAGES ?= prebuilt
e2e-pods: IMAGES ?= source

FILES = git ls-files --cached --others --exclude-standard
SHELL_SCRIPTS = $(shell $(FILES) '*.sh'; $(FILES) -z | xargs -0 grep -slE '^.!/.*(ba)?sh$$')

test: test-rust test-faults test-python test-java test-clients test-classic test-alerts test-pods

test-rust:
	cargo test --workspace --locked

test-faults: debug-faults
	e2e/with-tools ip -- "$(TARGET_DIR)/debug/halfmq-faults" short

test-python: debug $(VENV)/installed
	HALFMQ_BIN="$(DEBUG_BIN)" $(VENV)/bin/pytest e2e/clients --ignore e2e/clients/table $(PYTEST_ARGS)

test-java: debug
	HALFMQ_BIN="$(DEBUG_BIN)" e2e/with-tools javac mvn -- mvn -B -f e2e/clients/java/pom.xml test

test-clients: debug $(VENV)/installed
	HALFMQ_BIN="$(DEBUG_BIN)" $(VENV)/bin/pytest e2e/clients/table --languages java,python $(PYTEST_ARGS)

test-classic: debug $(VENV)/installed
	HALFMQ_BIN="$(DEBUG_BIN)" $(VENV)/bin/pytest e2e/classic --clients quick $(PYTEST_ARGS)

test-alerts: $(VENV)/installed
	e2e/with-tools helm promtool -- $(VENV)/bin/pytest e2e/alerts $(PYTEST_ARGS)

test-pods: $(VENV)/installed java-classpath classic-classpaths
	e2e/k8s/with-cluster $(IMAGES) $(VENV)/bin/pytest e2e/pods -m 'not slow' $(PYTEST_ARGS)

lint: lint-shell lint-python lint-chart lint-workflows lint-drivers lint-rust

lint-rust:
	cargo fmt --all --check
	cargo fmt --check --manifest-path remoting/fuzz/Cargo.toml
	cargo clippy --workspace --all-targets --locked -- -D warnings

lint-shell:
	e2e/with-tools shellcheck -- shellcheck --external-sources $(sort $(SHELL_SCRIPTS))

lint-python: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

lint-chart:
	e2e/with-tools helm -- helm lint --strict charts/halfmq-operator charts/halfmq
	e2e/with-tools helm -- helm lint --strict charts/halfmq-operator --set 'replicas=2,watchNamespaces={a,b}'
	e2e/with-tools helm -- helm lint --strict charts/halfmq-operator --set alerts.enabled=true,metrics.podMonitor.enabled=true
	e2e/with-tools helm -- helm lint --strict charts/halfmq --values charts/halfmq/example.yaml

lint-workflows:
	e2e/with-tools actionlint shellcheck -- actionlint .github/workflows/*.yaml

lint-drivers:
	e2e/clients/go/driver check-format
	e2e/classic/go/driver check-format
	e2e/clients/node/driver lint
	e2e/console/run lint
	e2e/clients/rust/driver check-format

# These linters compile the clients, which takes minutes.
e2e-lint-drivers: lint-drivers
	e2e/clients/go/driver lint
	e2e/classic/go/driver lint
	e2e/clients/rust/driver lint

e2e: e2e-lint-drivers e2e-faults e2e-simulation e2e-mutants e2e-clients e2e-classic e2e-console e2e-dashboard e2e-examples e2e-pods e2e-install

e2e-faults: debug-faults
	e2e/with-tools ip faketime mkfs.ext4 -- "$(TARGET_DIR)/debug/halfmq-faults" long

# `cargo test` has played seed 0.
e2e-simulation:
	HALFMQ_TEST_SEED=$${HALFMQ_TEST_SEED:-1} HALFMQ_TEST_CASES=$${HALFMQ_TEST_CASES:-3} \
		cargo test --workspace --locked --test simulation

e2e-mutants: debug-faults
	e2e/with-tools ip -- e2e/faults/mutants/run

e2e-clients: debug $(VENV)/installed
	HALFMQ_BIN="$(DEBUG_BIN)" $(VENV)/bin/pytest e2e/clients/table --languages java,python,go,node,rust $(PYTEST_ARGS)

e2e-classic: debug $(VENV)/installed
	HALFMQ_BIN="$(DEBUG_BIN)" $(VENV)/bin/pytest e2e/classic --clients all $(PYTEST_ARGS)

e2e-console: debug
	HALFMQ_BIN="$(DEBUG_BIN)" e2e/console/run

e2e-dashboard:
	e2e/with-tools npm -- npm --prefix e2e/dashboard install-ci-test

e2e-examples: debug $(VENV)/installed
	e2e/with-tools javac mvn postgres -- mvn -B -q -f examples/order-service/pom.xml package
	HALFMQ_BIN="$(DEBUG_BIN)" $(VENV)/bin/pytest e2e/examples $(PYTEST_ARGS)

e2e-pods: $(VENV)/installed java-classpath classic-classpaths
	e2e/k8s/with-cluster $(IMAGES) $(VENV)/bin/pytest e2e/pods -m 'slow or images' $(PYTEST_ARGS)

e2e-install:
	CARGO_TARGET_DIR="$(TARGET_DIR)" e2e/check-install

# The load must come from a release build too. It shares its dependencies with `static`.
soak:
	$(STATIC_BUILD) --bin halfmq --bin halfmq-faults
	e2e/with-tools ip -- "$(STATIC_DIR)/halfmq-faults" soak $(SOAK_ARGS)

# An allocation that is out of proportion to its input fails too. The corpus stays for the next run.
fuzz: FUZZ_SECONDS ?= 60
fuzz:
	e2e/with-tools c++ cargo-fuzz nightly -- cargo +nightly fuzz run --fuzz-dir remoting/fuzz parsers -- \
		-dict=remoting/fuzz/parsers.dict -max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=64 -print_final_stats=1

compare: compare-clients compare-classic

compare-clients: $(VENV)/installed
	e2e/with-tools ip -- e2e/clients/compare $(VENV)/bin/pytest $(PYTEST_ARGS)

compare-classic: $(VENV)/installed
	e2e/with-tools ip -- e2e/classic/compare $(VENV)/bin/python $(PYTEST_ARGS)

bench:
	$(STATIC_BUILD) --bin halfmq --bin halfmq-floor
	HALFMQ_BIN="$(STATIC_DIR)/halfmq" e2e/with-tools ip javac mvn strace -- e2e/bench/compare $(BENCH_ARGS)

scale: static
	HALFMQ_BIN="$(STATIC_DIR)/halfmq" e2e/bench/scale $(SCALE_ARGS)

debug:
	cargo build --workspace --locked --bin halfmq

debug-faults:
	cargo build --workspace --locked --bin halfmq --bin halfmq-faults

# The one release build, which images and benchmarks share. The Dockerfile uses the same flags.
static:
	$(STATIC_BUILD) --bin halfmq --bin halfmq-operator

# Stripped copies, for the Dockerfile's `binaries` build context.
binaries: static
	install -D --strip --target-directory .cache/binaries "$(STATIC_DIR)/halfmq" "$(STATIC_DIR)/halfmq-operator"

# The pod tests run the Java client without Maven, as the local cluster has no route out.
java-classpath:
	e2e/with-tools javac mvn -- mvn -B -q -f e2e/clients/java/pom.xml test-compile dependency:build-classpath

classic-classpaths: $(VENV)/installed
	PYTHONPATH=e2e $(VENV)/bin/python -c 'from classic.java_client import MIDDLE, NEWEST; MIDDLE.build(); NEWEST.build()'

$(VENV)/installed: e2e/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
