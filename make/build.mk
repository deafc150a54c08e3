# The library, the Python package and the files that are generated.

# One cargo target directory for every build folder, so that the library is compiled once.
CARGO_DIR := $(CURDIR)/target/cmake

# Lightly optimized, with line tables and without NDEBUG: quick to compile, and assertions stay on.
CONFIGURE = $(VENV)/bin/cmake -S . -G Ninja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	-DKILN_CARGO_TARGET_DIR="$(CARGO_DIR)" \
	-DKILN_CARGO_PROFILE=dev -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="-O1 -g1" -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1"
WITH_XLA = -DKILN_XLA_DIR="$(DEPS)/xla"
WITH_EXAMPLES = $(WITH_XLA) -DKILN_BUILD_TESTS=ON -DKILN_BUILD_EXAMPLES=ON
COMPILE = $(VENV)/bin/cmake --build

build: configure
	$(COMPILE) $(BUILD) -j $(JOBS)

configure: tools xla
	$(CONFIGURE) -B $(BUILD) $(WITH_EXAMPLES) $(CMAKE_FLAGS)

library: configure
	$(COMPILE) $(BUILD) --target kilncache_cargo

# Leaves a package for PYTHONPATH=$(BUILD)-python/site. The suites start it hundreds of times, and may write no bytecode.
python: configure-python
	$(COMPILE) $(BUILD)-python -j $(JOBS)
	$(VENV)/bin/python -m compileall -q python/kilncache $(BUILD)-python/site

configure-python: tools python-tools
	$(CONFIGURE) -B $(BUILD)-python -DKILN_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(VENV)/bin/python" \
		-Wno-unused-cli $(CMAKE_FLAGS)

demo: configure
	$(COMPILE) $(BUILD) -j $(JOBS) --target demo
	$(COMPILE) $(BUILD) -j $(JOBS) --target jit_demo

header:
	KILN_UPDATE_HEADER=1 cargo test --test header

abi-baseline: library $(VENV)/.abi
	$(VENV)/bin/python tests/abi/surface.py $(BUILD)/lib/libkilncache.so

clean:
	rm -rf build target

.PHONY: build configure library python configure-python demo header abi-baseline clean
