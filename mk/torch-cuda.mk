# `make test-torch-cuda` runs the PyTorch backend's CUDA code on the emulator, compiles the backend
# against the oldest PyTorch that it supports, and rehearses the bundle's gpu-report.

TORCH_OLDEST := 2.11
TORCH_OLDEST_SITE := $(PYTHON_ENVS)/torch-$(TORCH_OLDEST)
ON_EMULATED_RUNTIME := LD_LIBRARY_PATH=$(abspath $(BUILD))/emulator \
                       LD_PRELOAD=$(abspath $(BUILD))/emulator/libcudart.so.13

.PHONY: test-torch-cuda
test-torch-cuda:
	@sh tools/packages.sh install build
	+@$(SUBMAKE) all emulator bundle python-env-torch $(TORCH_OLDEST_SITE)/installed
	$(ON_EMULATED_RUNTIME) $(call python_in,torch) $(PYTEST) tests/python/pytorch/on_emulator.py \
	    $(PYTEST_FLAGS)
	PYTHONPATH=$(TORCH_OLDEST_SITE):$(PYTHON_SITE) $(PYTHON_ENVS)/torch/bin/python -m colld.pytorch
	sh tests/packaging/gpu-report.sh $(BUILD) $(PYTHON_ENVS)/torch/bin/python

# It borrows the CUDA libraries and all other packages of the newer one.
$(TORCH_OLDEST_SITE)/installed: | python-env-torch
	$(PYTHON_ENVS)/torch/bin/python -m pip install --quiet --no-deps --no-compile --upgrade \
	    --root-user-action=ignore --target $(@D) 'torch==$(TORCH_OLDEST).*'
	ln -sf $(PYTHON_ENVS)/torch/lib/python*/site-packages/nvidia \
	    $(PYTHON_ENVS)/torch/lib/python*/site-packages/triton $(@D)
	touch $@
