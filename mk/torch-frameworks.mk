# make test-frameworks  runs the recipes of docs/pytorch.md, and compares their losses with Gloo's

FRAMEWORKS := transformers accelerate lightning deepspeed
FRAMEWORKS_ENV := $(TORCH_ENV)-frameworks

.PHONY: test-frameworks
test-frameworks: all $(BUILD)/python/installed $(FRAMEWORKS_ENV)/installed
	$(WITH_PACKAGE) $(FRAMEWORKS_ENV)/bin/python $(PYTEST) tests/python/frameworks $(PYTEST_FLAGS)

# It borrows PyTorch from the other environment.
$(FRAMEWORKS_ENV)/installed: | python-env-torch
	$(TORCH_ENV)/bin/python -m venv $(@D)
	echo $(TORCH_ENV)/lib/python*/site-packages >$$(echo $(@D)/lib/python*/site-packages)/torch.pth
	$(@D)/bin/python -m pip install --quiet --no-compile $(FRAMEWORKS)
	touch $@
