# The NCCL engine, if nccl.h is beside the CUDA Toolkit's headers or the compiler's. The library itself
# is loaded at run time. `make emulator` then builds an emulated one too.

ifneq ($(and $(CUDA_TOOLKIT),$(call has_header,nccl.h)),)
PROJECT_CPPFLAGS += -DCOLLD_NCCL
DAEMON += $(call objects,$(wildcard daemon/device/nccl/*.c))

EMULATED_NCCL := $(BUILD)/emulator/libnccl.so.2
EMULATED_NCCL_FLAGS := -shared -Wl,-soname,libnccl.so.2,-Bsymbolic,-z,nodelete,-z,defs $(EMULATOR)
TEST_NEEDS += $(EMULATED_NCCL)
emulator: $(EMULATED_NCCL)
$(EMULATED_NCCL): $(call objects,$(wildcard tests/emulator/nccl/*.c)) $(EMULATOR)
	$(call link,$(EMULATED_NCCL_FLAGS))
else
TIDY_SKIP += $(wildcard daemon/device/nccl/*.c tests/emulator/nccl/*.c)
endif
