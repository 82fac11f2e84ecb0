# The NCCL front, a libnccl.so.2 on libcolld. Its folder is one that the loader does not search.
#
# make test-front  its C tests, which `make test` includes
# make test-nccl   PyTorch's NCCL backend, nccl4py and a program linked to NVIDIA's library, on it

ifdef CUDA_TOOLKIT
NCCL_FRONT := $(BUILD)/lib/colld/libnccl.so.2
PROGRAMS += $(NCCL_FRONT)

NCCL_FRONT_FLAGS := -shared -Wl,-soname,libnccl.so.2,--version-script=client/nccl/libnccl.map \
                    -Wl,-Bsymbolic,-z,nodelete,-rpath,'$$ORIGIN/..' -L$(BUILD)/lib -lcolld
$(NCCL_FRONT): $(call objects,$(wildcard client/nccl/*.c) proto/cuda/driver.c proto/shape.c \
                 $(addprefix proto/support/,ancestors.c launcher.c text.c this_host.c thread.c units.c)) \
               client/nccl/libnccl.map $(LIBCOLLD)
	$(call link,$(NCCL_FRONT_FLAGS))
else
TIDY_SKIP += $(wildcard client/nccl/*.c)
endif

.PHONY: test-front
TEST_TARGETS += test-front

# The tests use all of NCCL 2.28's API.
ifneq ($(and $(CUDA_TOOLKIT),$(shell $(CC) $(PROJECT_CPPFLAGS) $(CPPFLAGS) -E -include nccl.h -x c /dev/null \
                                     2>/dev/null | grep -m 1 ncclCommRevoke)),)
TEST_NEEDS += $(BUILD)/tests/front
.SECONDEXPANSION:
$(BUILD)/tests/front: $(call objects,$(wildcard tests/front/*.c) tests/gpu/rig.c) $$(TEST_SUPPORT) \
                      $(BUILD)/libdaemon.a $(NCCL_FRONT)
	$(call link,$(NCCL_FRONT) $(subst /lib',/lib/colld',$(USE_LIBCOLLD)) $(TEST_LIBS))

test-front: all emulator $(BUILD)/tests/front
	$(BUILD)/tests/front
else
TIDY_SKIP += $(wildcard tests/front/*.c)
test-front:
	@echo "SKIPPED the NCCL front's tests: they need the CUDA Toolkit, and nccl.h of 2.28.7 or later"
endif

# It needs the header that `make test-nccl` fetches.
TIDY_SKIP += tests/python/nccl/linked.c

# To follow a new NCCL, raise these, and FRONT_VERSION in client/nccl/abi.h.
PYTHON_NEEDS_nccl := 'nvidia-nccl-cu13==2.32.7' 'nccl4py==0.7.0' 'cuda-bindings==13.5.*' \
                     'cuda-core==1.3.*' 'pytest>=8'
ON_EMULATED_FRONT = LD_LIBRARY_PATH=$(abspath $(BUILD))/emulator CUDA_HOME=$(CUDA_HOME) \
                    LD_PRELOAD=$(abspath $(NCCL_FRONT))

.PHONY: test-nccl
test-nccl:
	@sh tools/packages.sh install build
	+@$(SUBMAKE) all emulator $(BUILD)/python/installed python-env-nccl python-env-torch
	$(ON_EMULATED_FRONT) $(call python_in,nccl) $(PYTEST) tests/python/nccl/with_c.py \
	    tests/python/nccl/with_nccl4py.py $(PYTEST_FLAGS)
	$(ON_EMULATED_FRONT):$(abspath $(CUDART)) $(torch_python) $(PYTEST) tests/python/nccl/with_pytorch.py \
	    $(PYTEST_FLAGS)
