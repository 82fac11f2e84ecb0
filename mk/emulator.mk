# `make emulator` builds a CUDA driver that runs on the CPU, for tests. See docs/emulator.md.

.PHONY: emulator test-emulator
TEST_TARGETS += test-emulator
EMULATOR := $(BUILD)/emulator/libcuda.so.1

ifdef CUDA_TOOLKIT
TEST_NEEDS += $(EMULATOR) $(BUILD)/tests/emulator
emulator: $(EMULATOR)

EMULATOR_FLAGS := -shared -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-z,defs \
                  -Wl,--version-script=tests/emulator/cuda/libcuda.map
$(EMULATOR): $(call objects,$(wildcard tests/emulator/cuda/*.c)) tests/emulator/cuda/libcuda.map
	$(call link,$(EMULATOR_FLAGS))

CUDART := $(BUILD)/emulator/libcudart.so.13
CUDART_FLAGS := -shared -Wl,-soname,libcudart.so.13,-Bsymbolic,-z,defs,-rpath,'$$ORIGIN' $(EMULATOR) \
                -Wl,--version-script=tests/emulator/cudart/libcudart.map
emulator: $(CUDART)
$(CUDART): $(call objects,$(wildcard tests/emulator/cudart/*.c)) $(EMULATOR)
	$(call link,$(CUDART_FLAGS))

# As with the host's kernels, instrumenting these takes too long. Each launch checks its ranges.
$(call objects,tests/emulator/cuda/kernels.c): private ALL_CFLAGS += -O2 -g1 -fno-sanitize=all

$(BUILD)/tests/emulator: $(call objects,$(wildcard tests/emulator/*.c tests/support/*.c)) \
                         $(BUILD)/libdaemon.a $(LIBCOLLD)
	$(call link,$(TEST_LIBS))

test-emulator: all emulator $(BUILD)/tests/emulator
	$(BUILD)/tests/emulator
else
TIDY_SKIP += $(wildcard tests/emulator/cuda*/*.c tests/emulator/*.c)
test-emulator:
	@echo "SKIPPED the GPU kernels and the emulator: no CUDA Toolkit"
emulator:
	$(error The emulator needs the CUDA Toolkit's headers)
endif
