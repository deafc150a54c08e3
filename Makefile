# The contributor's front door; CONTRIBUTING.md lists the targets. Users of the library need only CMakeLists.txt.

PYTHON ?= python3
BUILD ?= build/dev
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
CARGO_FLAGS ?=
DIST ?= dist
DIST_PROFILE ?= release
DIST_ARCH ?= $(shell uname -m)
# The wheel of 3.12 is on the stable ABI, and serves every later Python that has a GIL.
DIST_PYTHONS ?= 3.10 3.11 3.12 3.14t
FUZZ_TARGET ?= entry
FUZZ_SECONDS ?= 60
BENCH_ARGS ?=
SOAK_SECONDS ?= 600
SOAK_SEED ?=
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

DEPS := $(CURDIR)/.deps
VENV := $(DEPS)/venv
# PyTorch's environment has the same Python as the venv, so that one build of the extension serves both.
PYTHON_VERSION := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
TORCH := $(DEPS)/torch-py$(PYTHON_VERSION)
# The newest JAX needs this Python. The older releases run on it too, so that one build of the extension serves all.
JAX_PYTHON_VERSION := 3.12.15
JAX_PYTHON := $(DEPS)/python-$(JAX_PYTHON_VERSION)
# The oldest release that is supported, and the last of each later minor version that jax.txt and jax-newest.txt lack.
OLDER_JAX := 0.6.1 0.7.2 0.8.3 0.9.2 0.11.2
# For the newest JAX, and for the oldest.
FLAX := $(CURDIR)/.deps/flax-0.12.8
OLD_FLAX := $(CURDIR)/.deps/flax-0.10.7
# The newest release of each, and the one before it. `make test-all` takes PyTorch from conda-forge, which is smaller.
TRITON := 3.9.0 3.8.0
NUMBA := 0.68.1 0.67.0
PYTORCH := 2.16.0 2.15.0
NUMPY := numpy==2.4.6
CROSS := $(DEPS)/cross
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
# pip before 25.3 reads the first for a build's environment, and later ones the second.
PINNED_BUILD := $(foreach name,PIP_CONSTRAINT PIP_BUILD_CONSTRAINT,$(name)="$(CURDIR)/scripts/requirements/build.txt")
# One cargo target directory for every build folder, so that the library is compiled once.
CARGO_DIR := $(CURDIR)/target/cmake

export PATH := $(VENV)/bin:$(PATH)
export JAX_PLATFORMS := cpu
# No test may reach a cloud's metadata service.
export AWS_EC2_METADATA_DISABLED := true
export GCE_METADATA_HOST := 127.0.0.1:1
export AZURE_IMDS_ENDPOINT := http://127.0.0.1:1

# Node comes from PATH, or else from conda-forge.
NODE_STAMP := $(if $(and $(shell command -v node),$(shell command -v npm)),,$(DEPS)/node/.stamp)
WITH_NODE = PATH="$$PATH:$(DEPS)/node/bin"

# Lightly optimized, with line tables and without NDEBUG: quick to compile, and assertions stay on.
CONFIGURE = $(VENV)/bin/cmake -S . -G Ninja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	-DKILN_CARGO_TARGET_DIR="$(CARGO_DIR)" \
	-DKILN_CARGO_PROFILE=dev -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="-O1 -g1" -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1"
WITH_XLA = -DKILN_XLA_DIR="$(DEPS)/xla"
WITH_EXAMPLES = $(WITH_XLA) -DKILN_BUILD_TESTS=ON -DKILN_BUILD_EXAMPLES=ON
COMPILE = $(VENV)/bin/cmake --build
CTEST = $(VENV)/bin/ctest --output-on-failure --no-tests=error --timeout 300 -j $(JOBS) --test-dir
WITH_PACKAGE = PYTHONPATH="$(abspath $(BUILD))-python/site"
PYTEST = $(WITH_PACKAGE) $(VENV)/bin/python -m pytest
# For suites that mostly wait.
IN_PARALLEL := --numprocesses 4 --dist worksteal

# Each step is parallel inside, and several share a build folder.
.NOTPARALLEL:
.PHONY: build configure demo bench fuzz header lint format clean tools lint-tools packaging-tools xla jax torch \
	test test-rust test-loom test-cpp test-docs test-packaging test-asan test-all test-libtorch test-ffi
.PHONY: python configure-python python-tools test-python test-cli test-jax
.PHONY: test-torch test-gt4py test-remote servers libraries test-tsan test-soak soak soak-worker
OLDER_JAX_TESTS := $(addprefix test-jax-,$(OLDER_JAX))
.PHONY: test-flax-oldest bench-warm-start test-pjrt test-torch-xla bench-pjrt test-layers test-wide test-release test-torchref test-jax-newest $(OLDER_JAX_TESTS) git-install
ADAPTER_TESTS := $(addprefix test-triton-,$(TRITON)) $(addprefix test-numba-,$(NUMBA)) $(addprefix test-pytorch-,$(PYTORCH))
.PHONY: test-adapters $(ADAPTER_TESTS) bench-inductor bench-waiting clouds test-remote-wide test-million
.PHONY: test-examples test-posix test-free-threaded check-macos test-dist test-bazel dist-here cross-tools conda-package
.PHONY: dist test-abi abi-baseline library build-asan build-tsan

# ---- Building ----

build: configure
	$(COMPILE) $(BUILD) -j $(JOBS)

configure: tools xla
	$(CONFIGURE) -B $(BUILD) $(WITH_EXAMPLES) $(CMAKE_FLAGS)

library: configure
	$(COMPILE) $(BUILD) --target kilncache_cargo

# Leaves a package for PYTHONPATH=$(BUILD)-python/site.
python: configure-python
	$(COMPILE) $(BUILD)-python -j $(JOBS)

configure-python: tools python-tools
	$(CONFIGURE) -B $(BUILD)-python -DKILN_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(VENV)/bin/python" \
		-Wno-unused-cli $(CMAKE_FLAGS)

demo: configure
	$(COMPILE) $(BUILD) -j $(JOBS) --target demo

header:
	KILN_UPDATE_HEADER=1 cargo test --test header

abi-baseline: library $(VENV)/.abi
	$(VENV)/bin/python tests/abi/surface.py $(BUILD)/lib/libkilncache.so

MAKE_DIST = $(VENV)/bin/python scripts/dist.py --out "$(DIST)" --profile $(DIST_PROFILE) --xla-dir "$(DEPS)/xla"
WHEEL_PYTHONS = $(addprefix $(DEPS)/cpython-,$(DIST_PYTHONS))
WHEEL_HEADERS = $(if $(filter $(shell uname -m),$(DIST_ARCH)),,$(addsuffix -$(DIST_ARCH)/.headers,$(WHEEL_PYTHONS)))

dist: tools xla cross-tools $(VENV)/.dist $(addsuffix /.stamp,$(WHEEL_PYTHONS)) $(WHEEL_HEADERS)
	$(PINNED_BUILD) $(MAKE_DIST) --cargo-dir "$(CURDIR)/target/cross" --tools "$(CROSS)" --arch $(DIST_ARCH) $(WHEEL_PYTHONS)

# With this machine's compilers and Python, and so only for systems like it.
dist-here: tools python-tools xla
	$(MAKE_DIST) --cargo-dir "$(CARGO_DIR)"

clean:
	rm -rf build target

# ---- Benchmarks: in release, and one at a time, so that none competes with another ----

CPP_BENCHES := $(addprefix bench-,dispatch eviction memory store trie fingerprint)
BENCH_BUILD = $(BUILD)-bench
CONFIGURE_BENCH = $(CONFIGURE) -B $(BENCH_BUILD) -DKILN_CARGO_PROFILE=release -DCMAKE_BUILD_TYPE=Release \
	-DKILN_BUILD_BENCHES=ON -Wno-unused-cli $(CMAKE_FLAGS)
BENCH_PYTHON = PYTHONPATH="$(abspath $(BENCH_BUILD))/site" $(VENV)/bin/python
.PHONY: bench-python-hits bench-hit $(CPP_BENCHES) bench-python bench-remote bench-background bench-package chart peers

bench: bench-dispatch bench-python-hits bench-hit $(CPP_BENCHES) bench-python bench-remote bench-background bench-pjrt \
	bench-waiting bench-inductor

bench-hit: tools torch peers
	$(CONFIGURE_BENCH) -DKILN_TORCH_DIR="$(TORCH)" -DKILN_PEERS_DIR="$(DEPS)/peers"
	$(COMPILE) $(BENCH_BUILD) -j $(JOBS) --target bench_hit
	$(BENCH_BUILD)/benches/bench_hit --csv $(BENCH_BUILD)/hits.csv $(BENCH_ARGS)

$(CPP_BENCHES): bench-%: tools
	$(CONFIGURE_BENCH)
	$(COMPILE) $(BENCH_BUILD) -j $(JOBS) --target bench_$*
	$(BENCH_BUILD)/benches/bench_$* $(BENCH_ARGS)

bench-python: bench-python-hits bench-warm-start
	$(BENCH_PYTHON) benches/jax_cache.py

bench-warm-start: bench-package $(FLAX)/.stamp
	PYTHONPATH="$(abspath $(BENCH_BUILD))/site:$(FLAX)" $(VENV)/bin/python benches/jax_warm_start.py

bench-python-hits: bench-package $(VENV)/.bench $(DEPS)/torchref/.stamp
	$(BENCH_PYTHON) benches/cached.py
	PYTHONPATH="$(abspath $(BENCH_BUILD))/site:$(DEPS)/torchref" $(TORCH)/bin/python benches/forward_cache.py
	$(BENCH_PYTHON) benches/weakref_lru_cache.py

bench-remote: bench-package servers
	$(BENCH_PYTHON) benches/remote.py

bench-waiting: bench-package clouds
	cargo test --locked --lib simulation -- --nocapture
	PYTHONPATH="$(abspath $(BENCH_BUILD))/site:tests/remote" $(VENV)/bin/python benches/waiting.py

# Downloads distilgpt2.
bench-inductor: bench-package servers $(DEPS)/transformers/.stamp
	PYTHONPATH="$(abspath $(BENCH_BUILD))/site:tests/remote:$(DEPS)/transformers" $(TORCH)/bin/python benches/inductor.py

bench-background: bench-package servers
	$(BENCH_PYTHON) benches/background.py

bench-pjrt: tools xla jax
	$(CONFIGURE_BENCH) $(WITH_XLA)
	$(COMPILE) $(BENCH_BUILD) -j $(JOBS) --target kilncache_pjrt
	$(VENV)/bin/python benches/pjrt.py $(BENCH_BUILD)/lib/libkilncache_pjrt.so $(DEPS)/xla/xla_cpu_pjrt.so

bench-package: tools python-tools jax
	$(CONFIGURE_BENCH) -DKILN_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(VENV)/bin/python"
	$(COMPILE) $(BENCH_BUILD) -j $(JOBS) --target kilncache_python

# From the last `make bench-hit`.
chart:
	$(PYTHON) benches/chart.py $(BENCH_BUILD)/hits.csv docs/hits.svg

# ---- Testing ----

ifeq ($(shell uname -s),Darwin)
# The other suites inject their faults through Linux's loader and /proc.
test: test-rust test-layers test-loom python
else
test: test-rust test-layers test-loom test-cpp test-abi test-release test-python test-cli test-jax test-pjrt \
	test-docs test-packaging
endif

# Each further suite has a large dependency, which its target installs.
test-all: test test-examples test-jax-newest test-libtorch test-ffi test-torch test-adapters test-gt4py test-remote test-soak

# Each supported version of a framework. Too slow for every change.
test-wide: test-jax test-jax-newest $(OLDER_JAX_TESTS) test-flax-oldest test-torchref test-torch-xla \
	$(ADAPTER_TESTS) test-remote-wide test-million test-posix test-free-threaded check-macos test-dist test-bazel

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

test-jax: python jax
	$(PYTEST) python/tests/jax

PJRT_PYTEST = KILN_BUILD_DIR="$(BUILD)" $(VENV)/bin/python -m pytest

test-pjrt: build python-tools jax
	$(PJRT_PYTEST) pjrt/tests/test_plain_client.py pjrt/tests/test_jax.py

test-torch-xla: build python-tools $(DEPS)/torch-xla/.pip
	$(PJRT_PYTEST) pjrt/tests/test_torch_xla.py

# As a new user would: a fresh environment, the newest JAX, and the package from a git URL. The crate is compiled anew,
# so as in test-packaging.
FRESH = $(BUILD)-fresh
git-install: tools $(JAX_PYTHON)/.stamp
	rm -rf $(FRESH)
	$(JAX_PYTHON)/bin/python -m venv --without-pip $(FRESH)
	export KILN_CARGO_TARGET_DIR="$(CARGO_DIR)" CARGO_PROFILE_DEV_OPT_LEVEL=0 $(PINNED_BUILD); \
		$(JAX_PYTHON)/bin/python tests/packaging/install_from_git.py $(FRESH) -r scripts/requirements/jax-newest.txt \
		-c scripts/requirements/python.txt pytest

# Bytecode is written on first use: most of what is installed is never imported, and the rest is by each process.
FRESH_PYTEST = PYTHONDONTWRITEBYTECODE= $(FRESH)/bin/python -m pytest

test-jax-newest: git-install $(FLAX)/.stamp
	PYTHONPATH="$(FLAX)" $(FRESH_PYTEST) python/tests/jax python/tests/flax

test-flax-oldest: git-install $(OLD_FLAX)/.stamp $(DEPS)/jax-$(firstword $(OLDER_JAX))/.stamp
	PYTHONPATH="$(OLD_FLAX):$(DEPS)/jax-$(firstword $(OLDER_JAX))" $(FRESH_PYTEST) python/tests/flax

$(OLDER_JAX_TESTS): test-jax-%: git-install $(DEPS)/jax-%/.stamp
	PYTHONPATH="$(DEPS)/jax-$*" KILN_TEST_JAX_VERSION=$* $(FRESH_PYTEST) python/tests/jax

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

FREE_THREADED := $(DEPS)/cpython-3.14t
test-free-threaded: tools $(FREE_THREADED)/.pytest
	$(CONFIGURE) -B $(BUILD)-free-threaded -DKILN_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(FREE_THREADED)/bin/python" -Wno-unused-cli
	$(COMPILE) $(BUILD)-free-threaded -j $(JOBS)
	PYTHONPATH="$(abspath $(BUILD))-free-threaded/site" $(FREE_THREADED)/bin/python -m pytest python/tests/test_*.py

# Zig compiles the crates' C. Linking the servers' TLS would take Apple's SDK.
MACOS_CARGO = PATH="$(CROSS)/bin:$$PATH" CARGO_TARGET_DIR=target/macos cargo-zigbuild
check-macos: cross-tools $(VENV)/.macos
	$(MACOS_CARGO) check --locked --target aarch64-apple-darwin --target x86_64-apple-darwin
	$(MACOS_CARGO) build --locked --no-default-features --target aarch64-apple-darwin
	grep -q @rpath/libkilncache.0.dylib target/macos/aarch64-apple-darwin/debug/libkilncache.dylib

test-dist: $(DEPS)/cpython-3.15/.stamp python-tools
	rm -rf $(BUILD)-dist
	$(MAKE) dist DIST=$(BUILD)-dist
	$(MAKE) dist DIST=$(BUILD)-dist DIST_ARCH=aarch64 DIST_PYTHONS="3.11 3.12"
	KILN_DIST="$(BUILD)-dist" $(VENV)/bin/python -m pytest tests/dist

test-bazel: python-tools $(DEPS)/bazel/.stamp
	PATH="$$PATH:$(DEPS)/bazel/bin" JAVA_HOME="$(DEPS)/bazel/lib/jvm" $(VENV)/bin/python -m pytest tests/bazel

conda-package: $(DEPS)/recipe-tools/.stamp
	$(DEPS)/recipe-tools/bin/actionlint
	$(DEPS)/recipe-tools/bin/rattler-build build --recipe recipe --variant python=$(PYTHON_VERSION) --channel conda-forge \
		--output-dir "$${TMPDIR:-/tmp}/kilncache-conda"

test-libtorch: tools xla torch
	$(CONFIGURE) -B $(BUILD)-torch $(WITH_EXAMPLES) -DKILN_TORCH_DIR="$(TORCH)" $(CMAKE_FLAGS)
	$(COMPILE) $(BUILD)-torch -j $(JOBS) --target libtorch_example
	$(CTEST) $(BUILD)-torch/examples/libtorch

test-torch: python $(TORCH)/.pytest
	$(WITH_PACKAGE) $(TORCH)/bin/python -m pytest python/tests/torch

# $(1) is a Python, $(2) a folder of packages, and $(3) pytest's arguments. Each machine is a new process.
ADAPTER_PYTEST = PYTHONDONTWRITEBYTECODE= PYTHONPATH="$(abspath $(BUILD))-python/site:$(CURDIR)/tests/remote$(addprefix :,$(2))" \
	$(1)/bin/python -m pytest python/tests/adapters/$(3)

test-adapters: test-triton-$(firstword $(TRITON)) test-numba-$(firstword $(NUMBA)) $(TORCH)/.pytest
	$(call ADAPTER_PYTEST,$(TORCH),,test_torch.py -m "not wide")

$(addprefix test-triton-,$(TRITON)): test-%: python servers $(DEPS)/%/.stamp
	$(call ADAPTER_PYTEST,$(VENV),$(DEPS)/$*,test_triton.py)

$(addprefix test-numba-,$(NUMBA)): test-%: python servers $(DEPS)/%/.stamp
	$(call ADAPTER_PYTEST,$(VENV),$(DEPS)/$*,test_numba.py)

$(addprefix test-pytorch-,$(PYTORCH)): test-%: python servers $(DEPS)/%/.stamp
	$(call ADAPTER_PYTEST,$(DEPS)/$*,,test_torch.py)

test-torchref: python $(TORCH)/.pytest $(DEPS)/torchref/.stamp
	PYTHONPATH="$(abspath $(BUILD))-python/site:$(DEPS)/torchref" $(TORCH)/bin/python -m pytest tests/torchref

# Without bytecode, each process would take ten seconds to import GT4Py.
test-gt4py: python $(DEPS)/gt4py/.stamp
	$(WITH_PACKAGE) PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX="$(DEPS)/gt4py/bytecode" \
		$(DEPS)/gt4py/bin/python -m pytest python/tests/gt4py

test-remote: WHICH := not wide
test-remote-wide: WHICH := wide
test-remote test-remote-wide: configure python jax clouds $(VENV)/.remote
	$(COMPILE) $(BUILD) -j $(JOBS) --target kilncache_cargo xla_executor
	KILN_BUILD_DIR="$(abspath $(BUILD))" $(PYTEST) $(IN_PARALLEL) tests/remote -m "$(WHICH)"

test-soak: soak-worker python-tools
	KILN_BUILD_DIR="$(abspath $(BUILD))" PYTHONPATH=tests/remote $(VENV)/bin/python -m pytest tests/soak

soak: soak-worker
	PYTHONPATH=tests/remote $(VENV)/bin/python tests/soak/soak.py $(BUILD)/tests/soak/soak_worker \
		--seconds $(SOAK_SECONDS) $(addprefix --seed ,$(SOAK_SEED))

soak-worker: configure servers
	$(COMPILE) $(BUILD) -j $(JOBS) --target soak_worker

test-ffi: configure $(DEPS)/koffi/.stamp
	$(COMPILE) $(BUILD) -j $(JOBS) --target share_cpp
	$(WITH_NODE) NODE_PATH="$(DEPS)/koffi/node_modules" KILN_BUILD_DIR="$(BUILD)" \
		$(VENV)/bin/python -m unittest discover -v -s tests/ffi

# The coverage flags of cargo-fuzz, without the sanitizer that needs a nightly toolchain. --target keeps them off build
# scripts. libFuzzer writes to the first folder only.
FUZZ_RUSTFLAGS := --cfg fuzzing -Cpasses=sancov-module \
	$(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
FUZZ_ARGS_entry := tests/samples
# Long inputs from the start: a short one makes too few calls to fill a cache.
FUZZ_ARGS_calls := -len_control=0 -max_len=1024

fuzz:
	mkdir -p fuzz/corpus/$(FUZZ_TARGET) fuzz/artifacts/$(FUZZ_TARGET)
	RUSTFLAGS="$(FUZZ_RUSTFLAGS)" cargo run --release --manifest-path fuzz/Cargo.toml --bin $(FUZZ_TARGET) \
		--target "$$(rustc --print host-tuple)" --target-dir target/fuzz -- -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
		-artifact_prefix=fuzz/artifacts/$(FUZZ_TARGET)/ fuzz/corpus/$(FUZZ_TARGET) $(FUZZ_ARGS_$(FUZZ_TARGET))

# ---- Style ----

lint: lint-tools configure configure-python
	scripts/style.sh check $(BUILD) $(JOBS)

format: lint-tools
	scripts/style.sh format

# ---- Dependencies: all under .deps, none needs root. A stamp is written last, so a broken download is retried. ----

tools: $(VENV)/.tools
lint-tools: $(VENV)/.lint
python-tools: $(VENV)/.python
packaging-tools: $(DEPS)/packaging/.stamp
xla: $(DEPS)/xla/.stamp
jax: $(VENV)/.jax
torch: $(TORCH)/.stamp
servers: $(DEPS)/servers/.stamp
clouds: servers $(DEPS)/azurite/.stamp $(DEPS)/nginx/.stamp
cross-tools: $(CROSS)/.stamp
libraries: $(DEPS)/libraries/.stamp
peers: $(DEPS)/peers/.stamp

$(VENV)/.stamp:
	$(PYTHON) -m venv $(VENV)
	touch $@

$(addprefix $(VENV)/.,abi bench dist jax lint macos python remote tools): $(VENV)/.%: scripts/requirements/%.txt $(VENV)/.stamp
	$(VENV)/bin/python $(PIP_INSTALL) -r $<
	touch $@

$(DEPS)/packaging/.stamp: scripts/requirements/packaging.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) -r $<
	touch $@

# Only jax and jaxlib, to put in front of the newest on PYTHONPATH.
$(DEPS)/jax-%/.stamp: | $(JAX_PYTHON)/.stamp
	rm -rf $(@D)
	$(JAX_PYTHON)/bin/python $(PIP_INSTALL) --no-deps --no-compile --target $(@D) jax==$* jaxlib==$*
	touch $@

$(DEPS)/flax-%/.stamp: scripts/requirements/flax.txt | $(VENV)/.stamp
	rm -rf $(@D)
	$(VENV)/bin/python $(PIP_INSTALL) --no-deps --target $(@D) -r $< flax==$*
	touch $@

$(DEPS)/triton-%/.stamp: | $(VENV)/.stamp
	rm -rf $(@D)
	$(VENV)/bin/python $(PIP_INSTALL) --no-deps --no-compile --target $(@D) triton==$*
	touch $@

LLVMLITE_0.68.1 := 0.50.0
LLVMLITE_0.67.0 := 0.49.0
$(DEPS)/numba-%/.stamp: | $(VENV)/.stamp
	rm -rf $(@D)
	$(VENV)/bin/python $(PIP_INSTALL) --no-deps --no-compile --target $(@D) numba==$* llvmlite==$(LLVMLITE_$*) $(NUMPY)
	touch $@

$(DEPS)/pytorch-%/.stamp:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --no-compile -c scripts/requirements/python.txt torch==$* $(NUMPY) pytest
	touch $@

$(DEPS)/transformers/.stamp: | $(TORCH)/.stamp
	rm -rf $(@D)
	$(TORCH)/bin/python $(PIP_INSTALL) --target $(@D) transformers==5.27.1 redis==7.0.1 $(NUMPY)
	touch $@

$(DEPS)/torchref/.stamp: scripts/requirements/torchref.txt | $(TORCH)/.stamp
	rm -rf $(@D)
	$(TORCH)/bin/python $(PIP_INSTALL) --no-deps --target $(@D) -r $<
	touch $@

# GT4Py brings its own CMake and nanobind, which must not replace the venv's.
$(DEPS)/gt4py/.stamp: scripts/requirements/gt4py.txt scripts/requirements/python.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --no-compile -r $< -c scripts/requirements/python.txt pytest
	touch $@

$(TORCH)/.pytest: scripts/requirements/python.txt $(TORCH)/.stamp
	$(@D)/bin/python $(PIP_INSTALL) -c $< pytest
	touch $@

$(DEPS)/xla/.stamp: scripts/requirements/xla.txt | $(VENV)/.stamp
	rm -rf $(@D) $(@D).wheel
	$(VENV)/bin/python $(PIP_INSTALL) --no-deps --require-hashes --target $(@D).wheel -r $<
	mv $(@D).wheel/xla_plugins/xla_cpu_pjrt $(@D)
	rm -rf $(@D).wheel
	touch $@

$(DEPS)/koffi/.stamp: examples/ffi/package.json examples/ffi/package-lock.json | $(NODE_STAMP)
	mkdir -p $(@D)
	cp $^ $(@D)
	cd $(@D) && $(WITH_NODE) npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

# Makes the stamp's folder an environment with the packages in $(1).
define CONDA_CREATE
$(if $(CONDA),,$(error $(@D) needs $(1) from conda-forge: put micromamba, mamba or conda on PATH, or set CONDA))
rm -rf $(@D)
$(CONDA) create --quiet --yes --prefix $(@D) --override-channels --channel conda-forge $(1)
touch $@
endef

$(DEPS)/node/.stamp:
	$(call CONDA_CREATE,nodejs=22)

$(DEPS)/servers/.stamp:
	$(call CONDA_CREATE,valkey-server=9.1.0 seaweedfs=4.18 openssl=3.6.5 minio-server=2025.01.20.14.49.07 nodejs=22)

$(DEPS)/azurite/.stamp: tests/remote/azurite/package.json tests/remote/azurite/package-lock.json | $(DEPS)/servers/.stamp
	mkdir -p $(@D)
	cp $^ $(@D)
	cd $(@D) && PATH="$(DEPS)/servers/bin:$$PATH" npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

# From Debian or Ubuntu, since conda-forge's has no WebDAV.
APT_GET = apt-get -qq -o Dir::State::Lists="$(@D)/lists" -o Dir::Cache="$(@D)/cache" -o Debug::NoLocking=1 -o APT::Sandbox::User=root
$(DEPS)/nginx/.stamp:
	rm -rf $(@D)
	mkdir -p $(@D)/lists/partial $(@D)/cache
	cd $(@D) && $(APT_GET) update && $(APT_GET) download nginx && dpkg-deb --extract nginx_*.deb .
	rm -rf $(@D)/lists $(@D)/cache
	touch $@

# For the examples.
$(DEPS)/libraries/.stamp:
	$(call CONDA_CREATE,libsqlite=3 llvmdev=19.1.7 zlib zstd)

$(DEPS)/peers/.stamp:
	$(call CONDA_CREATE,rocksdb=11.8 tbb-devel=2023.1)

$(TORCH)/.stamp:
	$(call CONDA_CREATE,python=$(PYTHON_VERSION) pip=26.2.1 pytorch-cpu=2.13.0)

$(DEPS)/torch-xla/.stamp:
	$(call CONDA_CREATE,python=3.11 pip=26.2.1 pytorch-cpu=2.9)

$(DEPS)/torch-xla/.pip: scripts/requirements/torch-xla.txt $(DEPS)/torch-xla/.stamp
	$(@D)/bin/python $(PIP_INSTALL) -r $<
	touch $@

$(JAX_PYTHON)/.stamp:
	$(call CONDA_CREATE,python=$(JAX_PYTHON_VERSION) pip=26.2.1)

# Without conda's specs, which would put this folder into every binary's search path.
RUST_TARGETS := aarch64-unknown-linux-gnu aarch64-apple-darwin x86_64-apple-darwin
$(CROSS)/.stamp:
	$(call CONDA_CREATE,rust=1.94.0 $(RUST_TARGETS:%=rust-std-%=1.94.0) \
		$(foreach arch,64 aarch64,gxx_impl_linux-$(arch)=14 sysroot_linux-$(arch)=2.28))
	rm -f $(@D)/lib/gcc/*/*/specs

conda_python = "python=$(1:t=).*=*$(if $(filter %t,$(1)),t,$(if $(filter 3.10 3.11 3.12,$(1)),cpython,cp$(subst .,,$(1))))"
$(DEPS)/cpython-%/.stamp:
	$(call CONDA_CREATE,$(call conda_python,$*) pip=26.2.1)

$(DEPS)/cpython-%-aarch64/.headers:
	$(call CONDA_CREATE,--platform linux-aarch64 --no-deps $(call conda_python,$*))

$(FREE_THREADED)/.pytest: scripts/requirements/python.txt $(FREE_THREADED)/.stamp
	$(@D)/bin/python $(PIP_INSTALL) -r $< $(NUMPY) jax==0.12.2 jaxlib==0.12.2
	touch $@

$(DEPS)/bazel/.stamp:
	$(call CONDA_CREATE,bazel=7)

$(DEPS)/recipe-tools/.stamp:
	$(call CONDA_CREATE,actionlint=1.7.12 rattler-build=0.63.0)
