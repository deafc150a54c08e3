# The suites of LLM servers and kernel libraries. None needs a GPU.

SMALL_LIBRARIES := tvm_ffi warp
LARGE_LIBRARIES := flashinfer sglang deep_gemm cute tilelang vllm
# With the PyTorch that vLLM pins.
SERVING := $(DEPS)/pytorch-2.14.0
CUDA := $(DEPS)/serving-cuda/site-packages/nvidia/cu13
# These compile for a GPU, but cannot find one.
WITH_CUDA = CUDA_HOME="$(CUDA)"

# Each list has all that its suite imports besides PyTorch, which is far less than the library asks for.
$(DEPS)/serving-%/.stamp: scripts/requirements/serving/%.txt | $(VENV)/.stamp
	rm -rf $(@D)
	$(VENV)/bin/python $(PIP_INSTALL) --no-deps --no-compile --target $(@D)/site-packages -r $<
	touch $@

# NVIDIA's wheels lack the names that linkers look for, and the driver's stub.
$(CUDA)/lib64: $(DEPS)/serving-cuda/.stamp
	mkdir -p $@/stubs
	ln -sf ../lib/libcudart.so.13 $@/libcudart.so
	$(CC) -shared -x c /dev/null -o $@/stubs/libcuda.so

SERVING_PYTEST = $(call ADAPTER_PYTEST,$(1),$(DEPS)/serving-$*/site-packages,serving/test_$*.py $(2))

$(addprefix test-short-,$(SMALL_LIBRARIES)): test-short-%: python servers $(DEPS)/serving-%/.stamp
	$(call SERVING_PYTEST,$(VENV),-m "not wide")

test-serving-short: $(addprefix test-short-,$(SMALL_LIBRARIES))

SERVING_TESTS := $(addprefix test-serving-,$(SMALL_LIBRARIES) $(LARGE_LIBRARIES))
$(SERVING_TESTS): test-serving-%: python servers $(SERVING)/.stamp $(CUDA)/lib64 $(DEPS)/serving-%/.stamp
	$(WITH_CUDA) $(call SERVING_PYTEST,$(SERVING))

# The libraries take gigabytes, so only one is installed at a time.
test-serving:
	for library in $(SMALL_LIBRARIES) $(LARGE_LIBRARIES); do \
		$(MAKE) test-serving-$$library && rm -rf $(DEPS)/serving-$$library || exit; done

.PHONY: test-serving test-serving-short $(SERVING_TESTS) $(addprefix test-short-,$(SMALL_LIBRARIES))
