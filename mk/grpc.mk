# gRPC's standard services, and the descriptors that reflection serves: those of every file in
# package colld.v1. `make grpcurl` fetches that tool for the tests, with micromamba.

GRPC_PROTO ?= /usr/share/grpc-proto
STANDARD_PROTOS := $(patsubst %,$(GRPC_PROTO)/grpc/%.proto,health/v1/health reflection/v1/reflection)
PUBLIC_PROTOS := $(shell grep -l '^package colld\.v1;' proto/*.proto)
STANDARD := $(BUILD)/gen/standard

GENERATED += $(STANDARD)/health.pb-c.h $(STANDARD)/reflection.pb-c.h
DAEMON += $(patsubst %,$(BUILD)/obj/standard/%.o,health.pb-c reflection.pb-c descriptors)

$(STANDARD)/%.pb-c.c $(STANDARD)/%.pb-c.h: | packages
	@mkdir -p $(@D)
	$(Q)protoc-c -I$(GRPC_PROTO)/grpc/$*/v1 --c_out=$(@D) $*.proto

$(STANDARD)/descriptors.c: $(PUBLIC_PROTOS) | packages
	@mkdir -p $(@D)
	$(Q)protoc-c -I. -I$(GRPC_PROTO) --include_imports --include_source_info \
	    --descriptor_set_out=$@.set $(PUBLIC_PROTOS) $(STANDARD_PROTOS) \
	    $(GRPC_PROTO)/grpc/reflection/v1alpha/reflection.proto
	$(Q){ echo '#include "daemon/api/reflection.h"'; \
	    echo 'const uint8_t reflection_descriptors[] = {'; \
	    od -An -v -tu1 $@.set | sed 's/[0-9][0-9]*/&,/g'; echo '};'; \
	    echo 'const size_t reflection_descriptors_bytes = sizeof(reflection_descriptors);'; } >$@

$(BUILD)/obj/standard/%.o: $(STANDARD)/%.c $(BUILD)/features | $(GENERATED)
	$(call compile,-w)

# The Python example and its test, beside the module that they import.
GRPC_PYTHON := $(addprefix $(BUILD)/grpc/,collective_pb2.py grpc_rank.py grpc_cases.py)
TEST_NEEDS += $(GRPC_PYTHON)

$(BUILD)/grpc/collective_pb2.py: proto/collective.proto
	@mkdir -p $(@D)
	$(Q)if command -v protoc >/dev/null; then protoc -Iproto --python_out=$(@D) $(<F); fi

$(BUILD)/grpc/grpc_rank.py: client/examples/grpc_rank.py
	$(Q)install -D $< $@

$(BUILD)/grpc/grpc_cases.py: tests/system/grpc_cases.py
	$(Q)install -D $< $@
