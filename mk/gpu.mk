# CUDA in libcolld, which loads the driver at run time and links nothing of it.
# `make test-gpu` runs collectives on the emulated driver.

.PHONY: test-gpu
TEST_TARGETS += test-gpu

ifdef CUDA_TOOLKIT
LIBRARY += $(call objects,$(filter-out %/absent.c,$(wildcard client/cuda/*.c)))
TEST_NEEDS += $(BUILD)/tests/gpu

$(CUDA_BUILD)/scale.fatbin: client/cuda/scale_kernel.cu client/cuda/scale_args.h client/cuda/scale_body.h \
    $(KERNEL_HEADERS)
	$(call compile_kernels)

$(call objects,client/cuda/scale.c): $(CUDA_BUILD)/scale.fatbin
$(call objects,client/cuda/scale.c): private ALL_CFLAGS += -Wa,-I$(CUDA_BUILD) -fno-lto

.SECONDEXPANSION:
$(BUILD)/tests/gpu: $(call objects,$(wildcard tests/gpu/*.c)) $$(TEST_SUPPORT) \
                    $(BUILD)/libdaemon.a $(LIBCOLLD)
	$(call link,$(TEST_LIBS))

test-gpu: all emulator $(BUILD)/tests/gpu
	$(BUILD)/tests/gpu
else
LIBRARY += $(call objects,client/cuda/absent.c)
TIDY_SKIP += $(filter-out %/absent.c,$(wildcard client/cuda/*.c tests/gpu/*.c))

test-gpu:
	@echo "SKIPPED the GPU tests: they need the CUDA Toolkit"
endif
