# `make bundle` packs the programs with their shared libraries, the Python package and gpu-report, for
# a host without the packages.

.PHONY: bundle test-bundle
BUNDLE := $(BUILD)/colld-bundle.tar.gz
bundle: $(BUNDLE)

$(BUNDLE): $(BUILD)/bin/colld $(BUILD)/bin/collctl $(LIBCOLLD) tools/bundle.sh tools/self-contain.sh \
           $(BUILD)/python/installed $(wildcard tools/gpu-report/*)
	$(Q)sh tools/packages.sh install bundle
	$(Q)sh tools/bundle.sh $(BUILD) $@

TEST_TARGETS += $(if $(SANITIZE),,test-bundle)
.SECONDEXPANSION:
test-bundle: $(BUNDLE) $$(if $$(CUDA_TOOLKIT),emulator)
	sh tests/packaging/bundle.sh $(BUILD) $(if $(CUDA_TOOLKIT),cuda)
