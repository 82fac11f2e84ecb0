# Each folder in tests/ with a line below is one Check program. `make test-unit` runs only that one.
# Other files add to TEST_TARGETS what `make test` should run too, and to TEST_NEEDS what tests use.

TEST_SUPPORT := $(call objects,$(wildcard tests/support/*.c))
TEST_LIBS = $(USE_LIBCOLLD) $(DAEMON_LIBS) $(shell pkg-config --libs check) -lm
TEST_FOLDERS := $(foreach folder,unit sim system,$(if $(wildcard tests/$(folder)/*.c),$(folder)))
TEST_PROGRAMS := $(TEST_FOLDERS:%=$(BUILD)/tests/%)
TEST_TARGETS += $(TEST_FOLDERS:%=test-%)

.PHONY: test test-programs $(TEST_FOLDERS:%=test-%)

# The system tests take longest and mostly wait, so they start first and the others run beside them.
test:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) test-programs
	+@$(MAKE) --no-print-directory -j2 --output-sync=target test-system $(TEST_TARGETS)

.SECONDEXPANSION:
test-programs: all $(TEST_PROGRAMS) $$(TEST_NEEDS)

$(TEST_FOLDERS:%=test-%): test-%: all $(BUILD)/tests/% $$(TEST_NEEDS)
	$(BUILD)/tests/$*

$(BUILD)/libdaemon.a: $$(DAEMON)
	$(Q)rm -f $@ && $(AR) rcsT $@ $^

$(TEST_PROGRAMS): $(BUILD)/tests/%: $$(call objects,$$(wildcard tests/%/*.c)) $(TEST_SUPPORT) \
                  $(BUILD)/libdaemon.a $(LIBCOLLD)
	$(call link,$(TEST_LIBS))
