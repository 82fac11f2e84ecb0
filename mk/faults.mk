# make soak       FAULTS=1000 faults among several jobs on three daemons; SEED=n, ONLY=kill-rank, LIMIT=seconds
# make resets     RESETS=1000 resets of links under a job that checks every result, on each transport
# make upgrades   UPGRADES=100 rolling upgrades among ten times as many resets; then as many again, timed
# make neighbours TURNS=1 turns of greedy jobs beside a steady one, with its times; ONLY=early-sends
# make sweep      ROUNDS=10 rounds of the simulator with new seeds, from round FROM=1; ONLY=faults
# make verdicts   `collctl why` on four hosts in network namespaces: slow jobs, and RUNS=100 healthy ones
# make test-tsan  the suites with the most threads in them, under ThreadSanitizer

FAULTS ?= 1000
RESETS ?= 1000
UPGRADES ?= 100
TURNS ?= 1
ROUNDS ?= 10
FROM ?= 1
RUNS ?= 100
TSAN_BUILD := $(BUILD)/tsan
TSAN_SUITES := board board_faults safety shrink mismatch soak resume upgrade grow

.PHONY: soak resets upgrades neighbours sweep verdicts test-tsan

soak:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) all $(BUILD)/tests/system
	SOAK_FAULTS=$(FAULTS) SOAK_SEED=$(SEED) SOAK_ONLY=$(ONLY) SOAK_SECONDS=$(LIMIT) \
	    CK_RUN_SUITE=soak $(BUILD)/tests/system

resets:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) all $(BUILD)/tests/system
	RESUME_RESETS=$(RESETS) CK_RUN_SUITE=resume $(BUILD)/tests/system

upgrades:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) all $(BUILD)/tests/system
	UPGRADES=$(UPGRADES) CK_RUN_SUITE=rolling_upgrades $(BUILD)/tests/system
	UPGRADES=$(UPGRADES) CK_RUN_SUITE=upgrade_pause $(BUILD)/tests/system

neighbours:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) all $(BUILD)/tests/system
	NEIGHBOURS_TURNS=$(TURNS) NEIGHBOURS_ONLY=$(ONLY) CK_RUN_SUITE=neighbours $(BUILD)/tests/system

sweep:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) $(BUILD)/tests/sim
	@for round in $$(seq $(FROM) $$(($(FROM) + $(ROUNDS) - 1))); do echo "round $$round"; \
	    env SIM_ROUND=$$round $(ONLY:%=CK_RUN_SUITE=%) $(BUILD)/tests/sim || exit 1; done

verdicts:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) all $(BUILD)/tests/system
	HEALTHY_RUNS=$(RUNS) CK_RUN_SUITE=slow_jobs $(BUILD)/tests/system

# gRPC is not instrumented. A test forks a client that has threads, and the child starts its own.
test-tsan: export TSAN_OPTIONS := halt_on_error=1 ignore_noninstrumented_modules=1 \
                                  die_after_fork=0 atexit_sleep_ms=0
# UCX's hooks on mmap and the sanitizer's crash together.
test-tsan: export UCX_MEM_EVENTS := n
test-tsan: export UCX_MEM_MMAP_HOOK_MODE := none
test-tsan:
	@sh tools/packages.sh install build test
	+@$(SUBMAKE) BUILD=$(TSAN_BUILD) SANITIZE=thread CFLAGS='-O1 -g1 -Wno-tsan' all $(TSAN_BUILD)/tests/system
	@for suite in $(TSAN_SUITES); do CK_RUN_SUITE=$$suite $(TSAN_BUILD)/tests/system || exit 1; done
