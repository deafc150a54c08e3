# The suites that run a real framework: JAX, XLA, PyTorch, Triton, Numba and GT4Py.

OLDER_JAX_TESTS := $(addprefix test-jax-,$(OLDER_JAX))
ADAPTER_TESTS := $(addprefix test-triton-,$(TRITON)) $(addprefix test-numba-,$(NUMBA)) $(addprefix test-pytorch-,$(PYTORCH))

test-jax: python jax
	$(PYTEST) python/tests/jax -m "not wide"

test-jax-wide: python jax
	$(PYTEST) python/tests/jax -m wide

PJRT_PYTEST = KILN_BUILD_DIR="$(BUILD)" $(PYTEST)

test-pjrt: build python jax
	$(PJRT_PYTEST) pjrt/tests/test_plain_client.py pjrt/tests/test_jax.py

test-torch-xla: build python-tools $(DEPS)/torch-xla/.pip
	KILN_BUILD_DIR="$(BUILD)" $(VENV)/bin/python -m pytest pjrt/tests/test_torch_xla.py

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
	PYTHONPATH="$(FLAX)" $(FRESH_PYTEST) python/tests/jax python/tests/flax -m "not wide"

test-flax-oldest: git-install $(OLD_FLAX)/.stamp $(DEPS)/jax-$(firstword $(OLDER_JAX))/.stamp
	PYTHONPATH="$(OLD_FLAX):$(DEPS)/jax-$(firstword $(OLDER_JAX))" $(FRESH_PYTEST) python/tests/flax

$(OLDER_JAX_TESTS): test-jax-%: git-install $(DEPS)/jax-%/.stamp
	PYTHONPATH="$(DEPS)/jax-$*" KILN_TEST_JAX_VERSION=$* $(FRESH_PYTEST) python/tests/jax -m "not wide"

test-libtorch: tools xla torch
	$(CONFIGURE) -B $(BUILD)-torch $(WITH_EXAMPLES) -DKILN_TORCH_DIR="$(TORCH)" $(CMAKE_FLAGS)
	$(COMPILE) $(BUILD)-torch -j $(JOBS) --target libtorch_example
	$(CTEST) $(BUILD)-torch/examples/libtorch

test-torch: python $(TORCH)/.pytest
	$(WITH_PACKAGE) $(TORCH)/bin/python -m pytest python/tests/torch

# $(1) is a Python, $(2) a folder of packages, and $(3) pytest's arguments. Each machine is a new process.
ADAPTER_PYTEST = PYTHONDONTWRITEBYTECODE= PYTHONPATH="$(abspath $(BUILD))-python/site$(addprefix :,$(2))" \
	$(1)/bin/python -m pytest python/tests/adapters/$(3)

test-adapters: test-triton-$(firstword $(TRITON)) test-numba-$(firstword $(NUMBA)) $(TORCH)/.pytest
	$(call ADAPTER_PYTEST,$(VENV),,test_native_builds.py python/tests/adapters/test_ranks.py -m "not wide")
	$(call ADAPTER_PYTEST,$(TORCH),,test_torch*.py -m "not wide")

test-native-builds: python $(DEPS)/ccache/.stamp
	PATH="$$PATH:$(DEPS)/ccache/bin" $(call ADAPTER_PYTEST,$(VENV),,test_native_builds.py)

test-adapters: JIT_CASES = -m "not wide"

$(addprefix test-triton-,$(TRITON)): test-%: python servers $(DEPS)/%/.stamp
	$(call ADAPTER_PYTEST,$(VENV),$(DEPS)/$*,test_triton*.py $(JIT_CASES))

$(addprefix test-numba-,$(NUMBA)): test-%: python servers $(DEPS)/%/.stamp
	$(call ADAPTER_PYTEST,$(VENV),$(DEPS)/$*,test_numba*.py $(JIT_CASES))

$(addprefix test-pytorch-,$(PYTORCH)): test-%: python servers $(DEPS)/%/.stamp
	$(call ADAPTER_PYTEST,$(DEPS)/$*,,test_torch*.py)

test-torchref: python $(TORCH)/.pytest $(DEPS)/torchref/.stamp
	PYTHONPATH="$(abspath $(BUILD))-python/site:$(DEPS)/torchref" $(TORCH)/bin/python -m pytest tests/torchref

# Without bytecode, each process would take ten seconds to import GT4Py.
test-gt4py: python $(DEPS)/gt4py/.stamp
	$(WITH_PACKAGE) PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX="$(DEPS)/gt4py/bytecode" \
		$(DEPS)/gt4py/bin/python -m pytest python/tests/gt4py

.PHONY: test-jax test-jax-wide test-pjrt test-torch-xla git-install test-jax-newest test-flax-oldest test-libtorch test-torch
.PHONY: test-adapters test-native-builds test-torchref test-gt4py $(OLDER_JAX_TESTS) $(ADAPTER_TESTS)
