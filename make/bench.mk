# Benchmarks: in release, and one at a time, so that none competes with another.

BENCH_ARGS ?=

CPP_BENCHES := $(addprefix bench-,dispatch eviction memory store trie fingerprint)
BENCH_BUILD = $(BUILD)-bench
CONFIGURE_BENCH = $(CONFIGURE) -B $(BENCH_BUILD) -DKILN_CARGO_PROFILE=release -DCMAKE_BUILD_TYPE=Release \
	-DKILN_BUILD_BENCHES=ON -Wno-unused-cli $(CMAKE_FLAGS)
BENCH_PYTHON = PYTHONPATH="$(abspath $(BENCH_BUILD))/site:$(HELPERS)" $(VENV)/bin/python

bench: bench-dispatch bench-dispatch-rust bench-executor bench-python-hits bench-hit $(CPP_BENCHES) bench-python bench-remote bench-background bench-pjrt \
	bench-waiting bench-inductor bench-directory bench-dependencies bench-flashinfer bench-vllm bench-compile \
	bench-savings bench-explaining bench-scale

bench-hit: tools torch peers
	$(CONFIGURE_BENCH) -DKILN_TORCH_DIR="$(TORCH)" -DKILN_PEERS_DIR="$(DEPS)/peers"
	$(COMPILE) $(BENCH_BUILD) -j $(JOBS) --target bench_hit
	$(BENCH_BUILD)/benches/bench_hit --csv $(BENCH_BUILD)/hits.csv $(BENCH_ARGS)

$(CPP_BENCHES): bench-%: tools
	$(CONFIGURE_BENCH)
	$(COMPILE) $(BENCH_BUILD) -j $(JOBS) --target bench_$*
	$(BENCH_BUILD)/benches/bench_$* $(BENCH_ARGS)

bench-dispatch-rust:
	cargo bench --locked --no-default-features --bench dispatch

bench-executor: tools xla
	$(CONFIGURE_BENCH) $(WITH_XLA) -DKILN_BUILD_EXAMPLES=ON
	$(COMPILE) $(BENCH_BUILD) -j $(JOBS) --target xla_dispatch
	$(BENCH_BUILD)/examples/xla_executor/xla_dispatch $(DEPS)/xla/xla_cpu_pjrt.so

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
	cargo test --locked --lib tiers::simulation -- --nocapture
	$(BENCH_PYTHON) benches/waiting.py

# Downloads distilgpt2.
bench-inductor: bench-package servers $(DEPS)/transformers/.stamp
	PYTHONPATH="$(abspath $(BENCH_BUILD))/site:$(HELPERS):$(DEPS)/transformers" $(TORCH)/bin/python benches/inductor.py

# $(1) is a library.
BENCH_SERVING = $(WITH_CUDA) PYTHONDONTWRITEBYTECODE= \
	PYTHONPATH="$(abspath $(BENCH_BUILD))/site:$(HELPERS):$(DEPS)/serving-$(1)/site-packages:$(CURDIR)/python/tests/adapters/programs"

bench-flashinfer bench-vllm: bench-%: bench-package servers $(SERVING)/.stamp $(CUDA)/lib64 $(DEPS)/serving-%/.stamp
	$(call BENCH_SERVING,$*) $(SERVING)/bin/python benches/$*_start.py

bench-compile: bench-package $(CUDA)/lib64 $(DEPS)/serving-deep_gemm/.stamp $(DEPS)/ccache/.stamp
	$(call BENCH_SERVING,deep_gemm) $(VENV)/bin/python benches/compile.py $(BENCH_BUILD)/bin/kilncache $(DEPS)/ccache/bin/ccache

# $(1) is a folder of packages.
BENCH_SAVINGS = PYTHONDONTWRITEBYTECODE= PYTHONPATH="$(abspath $(BENCH_BUILD))/site$(addprefix :,$(1))"

bench-savings: bench-package torch $(DEPS)/numba-$(firstword $(NUMBA))/.stamp $(DEPS)/umap/.stamp
	$(call BENCH_SAVINGS) $(VENV)/bin/python benches/savings.py $(BENCH_BUILD)/bin/kilncache jax
	$(call BENCH_SAVINGS) $(TORCH)/bin/python benches/savings.py $(BENCH_BUILD)/bin/kilncache torch
	$(call BENCH_SAVINGS,$(DEPS)/numba-$(firstword $(NUMBA)):$(DEPS)/umap) \
		$(VENV)/bin/python benches/savings.py $(BENCH_BUILD)/bin/kilncache umap alone

bench-explaining: bench-package
	$(BENCH_PYTHON) benches/explaining.py

bench-scale: bench-package clouds
	$(BENCH_PYTHON) benches/scale.py $(BENCH_BUILD)/bin/kilncache

bench-background: bench-package servers
	$(BENCH_PYTHON) benches/background.py

bench-directory: bench-package
	$(BENCH_PYTHON) benches/directory.py

bench-dependencies: tools servers $(DEPS)/ccache/.stamp
	$(CONFIGURE_BENCH)
	$(COMPILE) $(BENCH_BUILD) -j $(JOBS) --target bench_cached_cc bench_variants
	$(BENCH_PYTHON) benches/dependencies.py $(BENCH_BUILD)/benches $(DEPS)/ccache/bin/ccache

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

.PHONY: bench-dispatch-rust bench-executor bench-flashinfer bench-vllm bench-compile bench-savings bench-explaining bench-scale
.PHONY: bench bench-hit bench-python bench-warm-start bench-python-hits bench-remote bench-waiting bench-inductor
.PHONY: bench-dependencies bench-directory bench-background bench-pjrt bench-package chart $(CPP_BENCHES)
