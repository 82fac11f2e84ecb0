# make          builds build/bin/colld, build/bin/collctl and build/lib/libcolld.so
# make libcolld builds only the library, which needs nothing but protobuf-c
# make demo     installs what is missing, then trains a model on 4 ranks over 2 daemons
# make test     installs what is missing, then runs the tests
# make lint     format, static analysis and the include rule
#
# BUILD=dir builds elsewhere. SANITIZE=address,undefined and WERROR=1 do what they say.
# Each file in mk/ adds one more job.

BUILD ?= build
CFLAGS ?= -O2 -g
JOBS := $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
SUBMAKE = $(MAKE) --no-print-directory $(JOBS)
Q := $(if $(V),,@)

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wundef \
            -Wno-missing-field-initializers -Wno-format-nonliteral $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
PROJECT_CPPFLAGS := -std=gnu11 -D_GNU_SOURCE -I. -Iclient/include -isystem $(BUILD)/gen
# Contraction would make a result depend on the processor.
ALL_CFLAGS = $(PROJECT_CPPFLAGS) $(CPPFLAGS) $(WARNINGS) $(SANITIZERS) -pthread -fPIC \
             -fno-semantic-interposition -ffp-contract=off $(CFLAGS)
ALL_LDFLAGS = $(SANITIZERS) -pthread -Wl,--as-needed,-z,relro,-z,now $(LDFLAGS)
USE_LIBCOLLD := -L$(BUILD)/lib -lcolld -Wl,-rpath,'$$ORIGIN/../lib'
# protobuf-c is a plugin of protoc. Up to 1.5 it also runs alone, as protoc-c.
PROTOC ?= $(if $(shell command -v protoc),protoc,protoc-c)
RPC_LIBS := -lgrpc -lgpr -lprotobuf-c -luv

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
messages = $(patsubst %,$(BUILD)/obj/gen/%.pb-c.o,$(1))
has_header = $(shell $(CC) $(PROJECT_CPPFLAGS) $(CPPFLAGS) -E -include $(1) -x c /dev/null >/dev/null 2>&1 && echo yes)

GENERATED := $(patsubst proto/%.proto,$(BUILD)/gen/proto/%.pb-c.h,$(wildcard proto/*.proto))
MESSAGES := $(call messages,$(basename $(notdir $(wildcard proto/*.proto))))
PROTO := $(call objects,$(wildcard proto/*.c proto/support/*.c proto/cuda/*.c))
RPC := $(call objects,$(wildcard proto/rpc/*.c))
KERNEL_LEVELS := $(if $(filter x86_64%,$(shell $(CC) -dumpmachine 2>/dev/null)),avx2 avx512)
WIDE_KERNELS := $(KERNEL_LEVELS:%=$(BUILD)/obj/proto/kernels/%.o)
KERNELS := $(call objects,$(wildcard proto/kernels/*.c)) $(WIDE_KERNELS)
DAEMON := $(call objects,$(filter-out daemon/main.c,$(wildcard daemon/*.c daemon/*/*.c daemon/clients/queue/*.c \
            daemon/device/host/*.c))) \
          $(KERNELS) $(PROTO) $(RPC) $(MESSAGES)
DAEMON_LIBS := $(RPC_LIBS) -lssl -lcrypto -ljansson -l:libsystemd.so.0
LIBRARY := $(call objects,$(wildcard client/*.c client/board/*.c)) $(KERNELS) $(PROTO) $(call messages,client)
PLANNER := $(call objects,$(wildcard daemon/base/*.c daemon/algo/*.c daemon/config/*.c))
COLLCTL := $(call objects,$(wildcard tools/collctl/*.c)) $(PLANNER) $(PROTO) $(RPC) $(MESSAGES)
COLLCTL_LIBS := $(RPC_LIBS) -lcrypto -ljansson -lm
EXAMPLES := $(patsubst client/%.c,$(BUILD)/%,$(wildcard client/examples/*.c))
LIBCOLLD := $(BUILD)/lib/libcolld.so
PROGRAMS := $(BUILD)/bin/colld $(BUILD)/bin/collctl $(LIBCOLLD) $(EXAMPLES)

.DEFAULT_GOAL := all
.PHONY: all libcolld packages demo clean FORCE
.SECONDARY:
.DELETE_ON_ERROR:

include $(wildcard mk/*.mk)

all: $(PROGRAMS)

libcolld: $(LIBCOLLD)

OTHER_GOALS := $(filter-out libcolld $(LIBCOLLD)%,$(or $(MAKECMDGOALS),all))
packages:
	@sh tools/packages.sh check $(if $(OTHER_GOALS),build,library)

demo:
	@sh tools/packages.sh install build
	+@$(SUBMAKE) all
	$(BUILD)/bin/collctl run -n 4 --daemons 2 -- $(BUILD)/examples/train client/include/colld.h
	$(BUILD)/bin/collctl bench -n 4 --daemons 2 --max-bytes 8M --factor 16

clean:
	rm -rf $(BUILD)

define link
	@mkdir -p $(@D)
	@echo "  LD  $@"
	$(Q)$(CC) $(ALL_LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(1) $(LDLIBS)
endef

define compile
	@mkdir -p $(@D)
	@echo "  CC  $<"
	$(Q)$(CC) $(ALL_CFLAGS) $(1) -MD -MP -c -o $@ $<
endef

$(BUILD)/bin/colld: $(call objects,daemon/main.c) $(DAEMON)
	$(call link,$(DAEMON_LIBS))

$(BUILD)/bin/collctl: $(COLLCTL) $(LIBCOLLD)
	$(call link,$(USE_LIBCOLLD) $(COLLCTL_LIBS))

# Its threads may outlive a dlclose(), hence nodelete.
LIBRARY_FLAGS := -shared -Wl,-soname,libcolld.so.1,--version-script=client/libcolld.map,-z,nodelete
$(LIBCOLLD).1: $(LIBRARY) client/libcolld.map
	$(call link,$(LIBRARY_FLAGS) -lprotobuf-c)

$(LIBCOLLD): $(LIBCOLLD).1
	$(Q)ln -sf $(<F) $@

$(BUILD)/examples/%: $(BUILD)/obj/client/examples/%.o $(LIBCOLLD)
	$(call link,$(USE_LIBCOLLD) -lm)

$(BUILD)/gen/proto/%.pb-c.c $(BUILD)/gen/proto/%.pb-c.h: proto/%.proto | packages
	@mkdir -p $(BUILD)/gen
	$(Q)$(PROTOC) --c_out=$(BUILD)/gen $<

$(BUILD)/obj/gen/%.o: $(BUILD)/gen/proto/%.c $(BUILD)/features | $(GENERATED)
	$(call compile,-w)

# Everything is built again when an optional package comes or goes. Installing takes the build as it
# is, since sudo's PATH may hide the CUDA Toolkit.
FEATURES := $(strip $(filter -D%,$(PROJECT_CPPFLAGS)) $(SANITIZE))
$(BUILD)/features: $(if $(filter install,$(MAKECMDGOALS)),,FORCE)
	@mkdir -p $(@D)
	$(Q)echo '$(FEATURES)' | cmp -s - $@ || echo '$(FEATURES)' >$@

$(BUILD)/obj/%.o: %.c $(BUILD)/features | $(GENERATED)
	$(call compile)

# The kernels are built once for each instruction set, and chosen at run time. Instrumented, they
# would take minutes to compile; their tests guard both ends of every buffer instead.
KERNEL_FLAGS := -O2 -g1 -fno-sanitize=all -Wno-psabi
KERNEL_FLAGS_avx2 := -mavx2 -mf16c
KERNEL_FLAGS_avx512 := -mavx512f -mavx512bw -mavx512dq -mavx512vl
$(call objects,proto/kernels/kernels.c): ALL_CFLAGS += $(KERNEL_FLAGS)
$(WIDE_KERNELS): $(BUILD)/obj/proto/kernels/%.o: proto/kernels/kernels.c | packages
	$(call compile,$(KERNEL_FLAGS) $(KERNEL_FLAGS_$*) -DKERNEL_RUN=kernel_run_$*)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
