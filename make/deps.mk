# Dependencies: all under .deps, and none needs root. A stamp is written last, so a broken download is retried.

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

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
# The newest releases of each, and the PyTorch that vLLM pins. `make test-all` takes PyTorch from conda-forge, which is smaller.
TRITON := 3.9.0 3.8.0
NUMBA := 0.68.1 0.67.0
PYTORCH := 2.16.0 2.15.0 2.14.0
NUMPY := numpy==2.4.6
FREE_THREADED := $(DEPS)/cpython-3.14t
CROSS := $(DEPS)/cross
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
# pip before 25.3 reads the first for a build's environment, and later ones the second.
PINNED_BUILD := $(foreach name,PIP_CONSTRAINT PIP_BUILD_CONSTRAINT,$(name)="$(CURDIR)/scripts/requirements/build.txt")

# Node comes from PATH, or else from conda-forge.
NODE_STAMP := $(if $(and $(shell command -v node),$(shell command -v npm)),,$(DEPS)/node/.stamp)
WITH_NODE = PATH="$$PATH:$(DEPS)/node/bin"

tools: $(VENV)/.tools
lint-tools: $(VENV)/.lint
python-tools: $(VENV)/.python
remote-tools: $(VENV)/.remote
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

$(DEPS)/umap/.stamp: scripts/requirements/umap.txt | $(VENV)/.stamp
	rm -rf $(@D)
	$(VENV)/bin/python $(PIP_INSTALL) --no-deps --target $(@D) -r $<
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

$(DEPS)/ccache/.stamp:
	$(call CONDA_CREATE,ccache=4.14)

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

.PHONY: tools lint-tools python-tools remote-tools packaging-tools xla jax torch servers clouds cross-tools libraries peers
