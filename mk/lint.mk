# `make lint` checks everything; FILES="a.c b.h" narrows it, and `make format` rewrites.
# Other files add to LINT_TARGETS, to TIDY_FLAGS, and to TIDY_SKIP what cannot be compiled here.

FILES ?= $(shell find client daemon proto tests tools -type f \
           \( -name '*.[ch]' -o -name '*.cu' -o -name '*.cc' -o -name '*.cpp' \) -not -path '*/build/*')
TIDY_STAMPS = $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter-out $(TIDY_SKIP),$(filter %.c,$(FILES))))

# A third of the default depth, which keeps a full run to a few minutes.
TIDY_FLAGS += -Xclang -analyzer-config -Xclang max-nodes=75000

.PHONY: lint lint-format lint-includes lint-tidy format

lint:
	@sh tools/packages.sh install build test lint
	+@$(SUBMAKE) -k lint-format lint-includes lint-tidy $(LINT_TARGETS)

format:
	clang-format -i $(FILES)

lint-format:
	$(Q)clang-format --dry-run --Werror $(FILES)

lint-includes:
	$(Q)sh tools/check-includes.sh

.SECONDEXPANSION:
lint-tidy: $$(TIDY_STAMPS)

# The object stands for the file and all that it includes.
$(BUILD)/tidy/%.ok: %.c $$(wildcard $(BUILD)/obj/%.o) .clang-tidy | $(GENERATED)
	@mkdir -p $(@D)
	$(Q)clang-tidy --quiet $< -- $(PROJECT_CPPFLAGS) $(WARNINGS) $(TIDY_FLAGS) >$@.log 2>&1 || \
	    { grep -v 'warnings generated' $@.log; exit 1; }
	@touch $@
