# Archives, wheels and packages, and the checks of other platforms and build systems.

DIST ?= dist
DIST_PROFILE ?= release
DIST_ARCH ?= $(shell uname -m)
# The wheel of 3.12 is on the stable ABI, and serves every later Python that has a GIL.
DIST_PYTHONS ?= 3.10 3.11 3.12 3.14t

MAKE_DIST = $(VENV)/bin/python scripts/dist.py --out "$(DIST)" --profile $(DIST_PROFILE) --xla-dir "$(DEPS)/xla"
WHEEL_PYTHONS = $(addprefix $(DEPS)/cpython-,$(DIST_PYTHONS))
WHEEL_HEADERS = $(if $(filter $(shell uname -m),$(DIST_ARCH)),,$(addsuffix -$(DIST_ARCH)/.headers,$(WHEEL_PYTHONS)))

dist: tools xla cross-tools $(VENV)/.dist $(addsuffix /.stamp,$(WHEEL_PYTHONS)) $(WHEEL_HEADERS)
	$(PINNED_BUILD) $(MAKE_DIST) --cargo-dir "$(CURDIR)/target/cross" --tools "$(CROSS)" --arch $(DIST_ARCH) $(WHEEL_PYTHONS)

# With this machine's compilers and Python, and so only for systems like it.
dist-here: tools python-tools xla
	$(MAKE_DIST) --cargo-dir "$(CARGO_DIR)"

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

.PHONY: dist dist-here check-macos test-dist test-bazel conda-package
