# `make emulator` builds a CUDA driver that runs on the CPU, for tests. See docs/emulator.md.

.PHONY: emulator
EMULATOR := $(BUILD)/emulator/libcuda.so.1

ifdef CUDA_TOOLKIT
TEST_NEEDS += $(EMULATOR)
emulator: $(EMULATOR)

EMULATOR_FLAGS := -shared -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-z,defs \
                  -Wl,--version-script=tests/support/cuda/libcuda.map
$(EMULATOR): $(call objects,$(wildcard tests/support/cuda/*.c)) tests/support/cuda/libcuda.map
	$(call link,$(EMULATOR_FLAGS))

# As with the host's kernels, instrumenting these takes too long. Each launch checks its ranges.
$(call objects,tests/support/cuda/kernels.c): private ALL_CFLAGS += -O2 -g1 -fno-sanitize=all
else
TIDY_SKIP += $(wildcard tests/support/cuda/*.c)
emulator:
	$(error The emulator needs the CUDA Toolkit's headers)
endif
