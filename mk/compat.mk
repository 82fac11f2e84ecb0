# `make test-compat` builds the last release from the git history, and runs it with this build.
# tests/compat/last-release names its commit. PYTEST_FLAGS='-k name' narrows the tests.

RELEASE_COMMIT := $(shell cat tests/compat/last-release)
RELEASE := build/release/$(RELEASE_COMMIT)
PYTHON_NEEDS_compat := 'pytest>=8' 'protobuf>=4'

.PHONY: test-compat

.SECONDEXPANSION:
test-compat: all $$(if $$(CUDA_TOOLKIT),emulator) $(RELEASE)/build/rank $(BUILD)/compat/labelled | python-env-compat
	COMPAT_OLD=$(RELEASE)/build COMPAT_NEW=$(BUILD) \
	    $(PYTHON_ENVS)/compat/bin/python $(PYTEST) tests/compat $(PYTEST_FLAGS)

$(RELEASE)/built: tests/compat/build-release.sh
	$(Q)sh $< $(RELEASE_COMMIT) $(@D) $(if $(CUDA_TOOLKIT),$(CUDA_HOME))
	$(Q)touch $@

# A program of that time. It has no search path, so LD_LIBRARY_PATH decides which libcolld it gets.
$(RELEASE)/build/rank: tests/compat/rank.c $(RELEASE)/built
	@echo "  CC  $<"
	$(Q)$(CC) -O2 $(WARNINGS) -I$(RELEASE)/client/include -o $@ $< -L$(@D)/lib -lcolld

$(BUILD)/compat/labelled: $(call objects,tests/compat/labelled.c) $(LIBCOLLD)
	$(call link,$(USE_LIBCOLLD))
