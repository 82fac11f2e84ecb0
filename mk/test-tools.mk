# `make test-tools` fetches the programs without which some tests are skipped: MPI's launchers,
# torchrun (3 GB), promtool, and grpcurl (with micromamba). Tests find them in $(BUILD)/bin.

TEST_TOOLS := $(abspath build/tools)

.PHONY: test-tools promtool grpcurl torchrun

test-tools: promtool grpcurl torchrun
	@sh tools/packages.sh install launchers

test-system: promtool

promtool grpcurl: %: $(TEST_TOOLS)/%/bin
	$(Q)mkdir -p $(BUILD)/bin && ln -sf $</$@ $(BUILD)/bin

torchrun: python-env-torch
	$(Q)mkdir -p $(BUILD)/bin && ln -sf $(abspath $(TORCH_ENV))/bin/$@ $(BUILD)/bin

# Installing Debian's prometheus would start a server, so this takes the one program out of it.
$(TEST_TOOLS)/promtool/bin:
	sh tests/packaging/fetch-promtool.sh $@ || echo "could not fetch promtool"

$(TEST_TOOLS)/grpcurl/bin:
	micromamba create -qy -p $(@D) -c conda-forge grpcurl
