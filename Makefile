# The contributor's front door; CONTRIBUTING.md lists the targets. Users of the library need only CMakeLists.txt.

PYTHON ?= python3
BUILD ?= build/dev
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
CARGO_FLAGS ?=

DEPS := $(CURDIR)/.deps
VENV := $(DEPS)/venv
# For the soak and the benchmarks. pytest has this folder from pyproject.toml.
HELPERS := $(CURDIR)/tests/helpers

export PATH := $(VENV)/bin:$(PATH)
export JAX_PLATFORMS := cpu
# No test may reach a cloud's metadata service.
export AWS_EC2_METADATA_DISABLED := true
export GCE_METADATA_HOST := 127.0.0.1:1
export NO_GCE_CHECK := true
export AZURE_IMDS_ENDPOINT := http://127.0.0.1:1

# Each step is parallel inside, and several share a build folder.
.NOTPARALLEL:
.DEFAULT_GOAL := build

# A file's prerequisites may use the variables of those before it.
include $(addprefix make/,deps.mk build.mk frameworks.mk serving.mk test.mk stress.mk bench.mk dist.mk style.mk)
