# GPU support, if there is a CUDA Toolkit: the nvcc in PATH, or else the one under /usr/local/cuda.
# CUDA_HOME=dir names another, and CUDA_HOME= builds without. CUDA_ARCHS="90" builds for fewer GPUs.

ifeq ($(origin CUDA_HOME),undefined)
CUDA_HOME := $(patsubst %/bin/nvcc,%,$(realpath $(shell command -v nvcc || echo /usr/local/cuda/bin/nvcc)))
endif
NVCC := $(if $(CUDA_HOME),$(wildcard $(CUDA_HOME)/bin/nvcc))

ifeq ($(NVCC),)
TIDY_SKIP += $(wildcard daemon/device/cuda/*.c tools/collctl/selftest/*.c client/examples/cuda/*.c)
.PHONY: without-cuda
all: without-cuda
without-cuda:
	@echo "No CUDA Toolkit: this build supports host memory only."
else
CUDA_TOOLKIT := 1
PROJECT_CPPFLAGS += -DCOLLD_CUDA_TOOLKIT $(filter-out -isystem/usr/include,-isystem$(CUDA_HOME)/include)
DAEMON += $(call objects,$(wildcard daemon/device/cuda/*.c))
COLLCTL += $(call objects,$(wildcard tools/collctl/selftest/*.c))

# The examples link to the driver as an application does: by the toolkit's stub of it.
CUDA_STUBS := $(firstword $(wildcard $(addprefix $(CUDA_HOME)/,lib64/stubs lib/stubs lib/*/stubs)))
CUDA_EXAMPLES := $(if $(CUDA_STUBS),$(patsubst client/%.c,$(BUILD)/%,$(wildcard client/examples/cuda/*.c)))
PROGRAMS += $(CUDA_EXAMPLES)
$(CUDA_EXAMPLES): $(BUILD)/%: $(BUILD)/obj/client/%.o $(LIBCOLLD)
	$(call link,$(subst /../,/../../,$(USE_LIBCOLLD)) -L$(CUDA_STUBS) -lcuda)

# Code for X.0 runs on every X.y, and PTX on GPUs that are newer than the toolkit.
CUDA_ARCHS ?= 75 $(patsubst sm_%,%,$(filter sm_%0,$(shell $(NVCC) --list-gpu-code | grep -v '^sm_[5-7].$$')))
CUDA_OLDEST = compute_$(firstword $(CUDA_ARCHS))
# The image does not depend on the C flags, so the folders under build/ share it.
CUDA_BUILD := $(if $(filter build/%,$(BUILD)),build,$(BUILD))/cuda
FATBIN := $(CUDA_BUILD)/kernels.fatbin

KERNEL_HEADERS := proto/cuda/access.h proto/cuda/lane.h proto/types.h
define compile_kernels
	@mkdir -p $(@D)
	@echo "  CU  $<"
	$(Q)$(NVCC) -fatbin -I. -Iclient/include -fmad=false -ftz=false -prec-div=true \
	    -arch=$(CUDA_OLDEST) $(CUDA_ARCHS:%=-code=sm_%) -code=$(CUDA_OLDEST) -o $@ $< $(1)
endef

$(FATBIN): daemon/device/cuda/kernels.cu $(addprefix daemon/device/cuda/kernel_,args.h body.h lane.h) \
    $(KERNEL_HEADERS)
	$(call compile_kernels,-Xptxas=-v 2>$(@D)/ptxas.log || { cat $(@D)/ptxas.log; exit 1; })

$(call objects,daemon/device/cuda/kernel_launch.c): $(FATBIN)
$(call objects,daemon/device/cuda/kernel_launch.c): private ALL_CFLAGS += -Wa,-I$(CUDA_BUILD) -fno-lto

# The disassembler is not part of every toolkit; NVIDIA also publishes it on PyPI.
.PHONY: check-kernels
CUDA_TOOLS := $(CUDA_BUILD)/tools/nvidia/cu13/bin
check-kernels: $(FATBIN) $(if $(wildcard $(CUDA_HOME)/bin/cuobjdump),,$(CUDA_TOOLS)/cuobjdump)
	$(Q)PATH="$(CUDA_HOME)/bin:$(abspath $(CUDA_TOOLS)):$$PATH" sh tools/check-kernels.sh $(CUDA_BUILD)

$(CUDA_TOOLS)/cuobjdump:
	python3 -m pip install --quiet --no-deps --target $(CUDA_BUILD)/tools \
	    nvidia-cuda-cuobjdump==13.2.86 nvidia-cuda-nvdisasm==13.2.86
endif
