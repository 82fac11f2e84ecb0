# `make test-torch-cuda` runs the PyTorch backend's CUDA code on the emulator, compiles the backend
# against the oldest PyTorch that it supports, and rehearses the bundle's gpu-report.

TORCH_OLDEST := $(firstword $(TORCH_RELEASES))
TORCH_OLDEST_SITE := $(PYTHON_ENVS)/torch-$(TORCH_OLDEST)-alone
ON_EMULATED_RUNTIME := LD_LIBRARY_PATH=$(abspath $(BUILD))/emulator \
                       LD_PRELOAD=$(abspath $(BUILD))/emulator/libcudart.so.13

.PHONY: test-torch-cuda
test-torch-cuda:
	@sh tools/packages.sh install build
	+@$(SUBMAKE) all emulator bundle python-env-torch $(TORCH_OLDEST_SITE)/installed
	$(ON_EMULATED_RUNTIME) $(torch_python) $(PYTEST) tests/python/pytorch/on_emulator.py \
	    $(PYTEST_FLAGS)
	CUDA_HOME=$(CUDA_HOME) $(torch_python) tests/python/pytorch/compile_against.py $(TORCH_OLDEST_SITE)
	sh tests/packaging/gpu-report.sh $(BUILD) $(TORCH_ENV)/bin/python

# Without its dependencies, which are gigabytes: it is never imported.
$(TORCH_OLDEST_SITE)/installed: | python-env-torch
	$(TORCH_ENV)/bin/python -m pip install --quiet --no-deps --no-compile --upgrade \
	    --root-user-action=ignore --target $(@D) 'torch==$(TORCH_OLDEST).*'
	touch $@
