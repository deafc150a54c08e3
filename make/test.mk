# The suites of kilncache itself, and the targets that run several suites.

CTEST = $(VENV)/bin/ctest --output-on-failure --no-tests=error --timeout 300 -j $(JOBS) --test-dir
WITH_PACKAGE = PYTHONPATH="$(abspath $(BUILD))-python/site"
PYTEST = $(WITH_PACKAGE) $(VENV)/bin/python -m pytest
# For suites that mostly wait.
IN_PARALLEL := --numprocesses 4 --dist worksteal

ifeq ($(shell uname -s),Darwin)
# The other suites inject their faults through Linux's loader and /proc.
test: test-rust test-layers test-loom python
else
test: test-rust test-layers test-loom test-cpp test-abi test-release test-python test-cli test-jax test-pjrt \
	test-docs test-packaging
endif

# Each further suite has a large dependency, which its target installs.
test-all: test test-examples test-jax-newest test-libtorch test-ffi test-compilers test-remote test-soak

# These need only the Python package.
test-compilers: test-torch test-adapters test-serving-short test-gt4py

# Each supported version of a framework. Too slow for every change.
test-wide: test-jax test-jax-wide test-jax-newest $(OLDER_JAX_TESTS) test-flax-oldest test-torchref test-torch-xla \
	$(ADAPTER_TESTS) test-native-builds test-serving test-remote-wide test-million test-posix test-free-threaded \
	check-macos test-dist test-bazel

test-rust:
	cargo test --locked $(CARGO_FLAGS)

test-loom:
	RUSTFLAGS="--cfg loom" cargo test --locked --no-default-features --profile model --test model --target-dir target/loom \
		$(CARGO_FLAGS)

test-cpp: build
	$(CTEST) $(BUILD)

test-abi: library $(VENV)/.abi
	KILN_BUILD_DIR="$(BUILD)" $(VENV)/bin/python -m unittest discover -v -s tests/abi

test-release: library python
	KILN_BUILD_DIR="$(BUILD)" $(PYTEST) tests/release

# The folders under python/tests have large dependencies, and targets of their own.
test-python: python jax
	$(PYTEST) python/tests/test_*.py

test-cli: python
	$(PYTEST) tests/cli -m "not wide"

test-million: python
	$(PYTEST) tests/cli -m wide -s

test-layers: python-tools
	$(PYTEST) tests/layers

test-docs: library jax python
	KILN_BUILD_DIR="$(BUILD)" KILN_CARGO_TARGET_DIR="$(CARGO_DIR)" KILN_JOBS=$(JOBS) \
		$(WITH_PACKAGE) $(VENV)/bin/python -m unittest discover -v -s tests/docs

# Most of these compile the crate anew, so unoptimized. Its dependencies are those of the other builds.
test-packaging: python packaging-tools
	CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_OPT_LEVEL=0 KILN_CARGO_TARGET_DIR="$(CARGO_DIR)" $(PINNED_BUILD) \
		$(VENV)/bin/python -m unittest discover -v -s tests/packaging

# cpp_tests/ needs neither the command nor a server, which take longest to compile.
SANITIZED := $(WITH_XLA) -DKILN_BUILD_TESTS=ON -DKILN_BUILD_CLI=OFF -DKILN_WITH_REDIS=OFF -DKILN_WITH_S3=OFF
SANITIZER_asan := address
SANITIZER_tsan := thread

build-asan build-tsan: build-%: tools xla
	$(CONFIGURE) -B $(BUILD)-$* $(SANITIZED) -DKILN_SANITIZE=$(SANITIZER_$*) $(CMAKE_FLAGS)
	$(COMPILE) $(BUILD)-$* -j $(JOBS)

test-asan: build-asan
	$(CTEST) $(BUILD)-asan

# The cases left out are about size, not about races, and are slow under this sanitizer.
test-tsan: build-tsan
	TSAN_OPTIONS=halt_on_error=1 $(CTEST) $(BUILD)-tsan -E 'of_64_mib|a_million_|over_100000_|a_hit_allocates_nothing'

test-examples: tools xla libraries
	$(CONFIGURE) -B $(BUILD)-examples $(WITH_EXAMPLES) -DKILN_BUILD_LIBRARY_EXAMPLES=ON \
		-DCMAKE_PREFIX_PATH="$(DEPS)/libraries" $(CMAKE_FLAGS)
	$(COMPILE) $(BUILD)-examples -j $(JOBS) --target orc_jit sqlite_store sqlite_store_test
	$(CTEST) $(BUILD)-examples/examples/orc_jit
	$(CTEST) $(BUILD)-examples/examples/sqlite_store

# The suites that reach the system, on the back end of other systems.
test-posix:
	$(MAKE) test-rust test-loom test-cpp test-abi test-release test-python test-cli test-jax test-pjrt test-remote \
		BUILD=$(BUILD)-posix CMAKE_FLAGS=-DKILN_POSIX=ON CARGO_FLAGS=--features=posix

test-free-threaded: tools $(FREE_THREADED)/.pytest
	$(CONFIGURE) -B $(BUILD)-free-threaded -DKILN_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(FREE_THREADED)/bin/python" -Wno-unused-cli
	$(COMPILE) $(BUILD)-free-threaded -j $(JOBS)
	PYTHONPATH="$(abspath $(BUILD))-free-threaded/site" $(FREE_THREADED)/bin/python -m pytest python/tests/test_*.py

# `cargo test` builds the example in the same profile, so after test-rust it is up to date.
test-remote: WHICH := not wide
test-remote-wide: WHICH := wide
test-remote test-remote-wide: configure python jax clouds remote-tools
	$(COMPILE) $(BUILD) -j $(JOBS) --target kilncache_cargo xla_executor story_c story_cpp
	cargo build --locked --profile test --example story $(CARGO_FLAGS)
	KILN_BUILD_DIR="$(abspath $(BUILD))" $(PYTEST) $(IN_PARALLEL) tests/remote -m "$(WHICH)"

test-ffi: configure $(DEPS)/koffi/.stamp
	$(COMPILE) $(BUILD) -j $(JOBS) --target share_cpp
	$(WITH_NODE) NODE_PATH="$(DEPS)/koffi/node_modules" KILN_BUILD_DIR="$(BUILD)" \
		$(VENV)/bin/python -m unittest discover -v -s tests/ffi

.PHONY: test test-all test-wide test-rust test-loom test-cpp test-abi test-release test-python test-cli test-million
.PHONY: test-layers test-docs test-packaging build-asan build-tsan test-asan test-tsan test-examples test-posix
.PHONY: test-compilers test-free-threaded test-remote test-remote-wide test-ffi
