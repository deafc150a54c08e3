# The simulation, the soak and the fuzzers, which run for as long as they are told to.

FUZZ_TARGET ?= entry
FUZZ_SECONDS ?= 60
SEEDS ?= 0..100000
SOAK_SECONDS ?= 600
SOAK_SEED ?=

simulate:
	SEEDS=$(SEEDS) cargo test --locked --lib every_schedule

test-soak: soak-worker python-tools
	KILN_BUILD_DIR="$(abspath $(BUILD))" $(VENV)/bin/python -m pytest tests/soak

soak: soak-worker
	PYTHONPATH="$(HELPERS)" $(VENV)/bin/python tests/soak/soak.py $(BUILD)/tests/soak/soak_worker \
		--seconds $(SOAK_SECONDS) $(addprefix --seed ,$(SOAK_SEED))

soak-worker: configure servers
	$(COMPILE) $(BUILD) -j $(JOBS) --target soak_worker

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

.PHONY: simulate test-soak soak soak-worker fuzz
