# `make fuzz` builds each tests/fuzz/fuzz_NAME.c with clang's libFuzzer, ASan and UBSan, and runs it
# for FUZZ_SECONDS on seeds that it writes itself. `make fuzz FUZZERS=peer` runs only that one.
# What a run learns stays in FUZZ_CORPUS, and so does an input that fails.

FUZZ_SECONDS ?= 5
FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_CORPUS ?= $(FUZZ_BUILD)/corpus

FUZZ_WRAPPED := rpc_serve_self rpc_call rpc_cancel rpc_reply rpc_refuse rpc_on_cancel \
                rpc_caller_route
FUZZ_LDFLAGS := -fsanitize=fuzzer $(FUZZ_WRAPPED:%=-Wl,--wrap=%)
FUZZ_SUPPORT := $(call objects,$(filter-out tests/fuzz/fuzz_%,$(wildcard tests/fuzz/*.c)))
# The rig has a stand-in for the kernels, and needs no GPU.
FUZZ_UNUSED := $(KERNELS) $(addprefix $(BUILD)/obj/daemon/,process/% device/cuda/%)

.PHONY: fuzz fuzz-programs

fuzz:
	@sh tools/packages.sh install build fuzz
	+@$(SUBMAKE) fuzz-programs
	$(Q)set -e; for name in $(FUZZERS); do \
	    corpus=$(FUZZ_CORPUS)/$$name; mkdir -p $$corpus; \
	    $(FUZZ_BUILD)/fuzzers/$$name --seeds=$$corpus -max_total_time=$(FUZZ_SECONDS) -timeout=60 \
	        -max_len=4096 -print_funcs=0 -artifact_prefix=$$corpus- $$corpus >$$corpus.log 2>&1 || \
	        { tail -n 60 $$corpus.log; exit 1; }; \
	    echo "fuzz $$name: $$(grep '^Done' $$corpus.log)"; \
	done

fuzz-programs:
	+@$(SUBMAKE) BUILD=$(FUZZ_BUILD) CC=clang SANITIZE=address,undefined \
	    CFLAGS='-O1 -g1 -fsanitize=fuzzer-no-link' $(FUZZERS:%=$(FUZZ_BUILD)/fuzzers/%)

.SECONDEXPANSION:
$(BUILD)/libfuzz.a: $(FUZZ_SUPPORT) $$(filter-out $$(FUZZ_UNUSED),$$(DAEMON))
	$(Q)rm -f $@ && $(AR) rcsT $@ $^

$(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(BUILD)/obj/tests/fuzz/script.o $(BUILD)/libfuzz.a
	$(call link,$(FUZZ_LDFLAGS) $(DAEMON_LIBS))
