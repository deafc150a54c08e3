# Formatting and lints.

lint: lint-tools configure configure-python
	scripts/style.sh check $(BUILD) $(JOBS)

format: lint-tools
	scripts/style.sh format

.PHONY: lint format
