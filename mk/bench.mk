# `make bench` measures colld beside Open MPI, MPICH and Gloo, and writes $(BUILD)/bench/results.md
# and results.svg. BENCH_FLAGS go to tools/bench/compare.py. The peers are needed for nothing else.

BENCH_PROGRAMS := $(addprefix $(BUILD)/bench/,with_colld with_openmpi with_mpich with_gloo \
                    copy_limit handoff_limit tcp_limit scenario)
HARNESS := $(call objects,tools/bench/harness.c)
TIDY_SKIP += tools/bench/with_mpi.c

.PHONY: bench bench-programs

bench:
	@sh tools/packages.sh install build launchers peers
	+@$(SUBMAKE) bench-programs
	python3 tools/bench/compare.py --build $(BUILD) $(BENCH_FLAGS)

bench-programs: all $(BENCH_PROGRAMS)

$(BUILD)/bench/%: $(BUILD)/obj/tools/bench/%.o $(HARNESS) $(LIBCOLLD)
	$(call link,$(USE_LIBCOLLD))

$(BUILD)/bench/with_openmpi $(BUILD)/bench/with_mpich: $(BUILD)/bench/with_%: tools/bench/with_mpi.c $(HARNESS)
	@mkdir -p $(@D)
	$(Q)mpicc.$* -O2 -I. -o $@ $^

$(BUILD)/bench/with_gloo: tools/bench/with_gloo.cc $(HARNESS)
	@mkdir -p $(@D)
	$(Q)$(CXX) -O3 -I. -o $@ $^ -lgloo -pthread
