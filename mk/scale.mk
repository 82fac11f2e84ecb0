# `make scale` measures 64 daemons, a thousand groups and 60,000 keyed calls. See docs/scale.md.

# `make test` only builds it.
TEST_NEEDS += $(BUILD)/tests/scale

.PHONY: scale

scale:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) all $(BUILD)/tests/scale
	$(BUILD)/tests/scale

.SECONDEXPANSION:
$(BUILD)/tests/scale: $(call objects,$(wildcard tests/scale/*.c)) $$(TEST_SUPPORT) \
                      $(BUILD)/libdaemon.a $(LIBCOLLD)
	$(call link,$(TEST_LIBS))
