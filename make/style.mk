# Formatting and lints.

# In folders of its own, since clang-tidy cannot read another compiler's precompiled headers.
lint: lint-tools
	$(MAKE) configure configure-python BUILD=$(BUILD)-lint CMAKE_FLAGS="$(CMAKE_FLAGS) -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON"
	scripts/style.sh check $(BUILD)-lint $(JOBS)

format: lint-tools
	scripts/style.sh format

.PHONY: lint format
