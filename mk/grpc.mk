# gRPC's standard services, and the descriptors that reflection serves: those of every file in
# package colld.v1.

PUBLIC_PROTOS := $(shell grep -l '^package colld\.v1;' proto/*.proto)
STANDARD := $(BUILD)/gen/standard
STANDARD_PROTOS := grpc/health/v1/health.proto grpc/reflection/v1/reflection.proto
OLD_REFLECTION := grpc/reflection/v1alpha/reflection.proto

GENERATED += $(STANDARD)/health.pb-c.h $(STANDARD)/reflection.pb-c.h
DAEMON += $(patsubst %,$(BUILD)/obj/standard/%.o,health.pb-c reflection.pb-c descriptors)

$(STANDARD)/%.pb-c.c $(STANDARD)/%.pb-c.h: $(STANDARD_PROTOS:%=proto/%) | packages
	@mkdir -p $(@D)
	$(Q)$(PROTOC) -Iproto/grpc/$*/v1 --c_out=$(@D) $*.proto

$(STANDARD)/$(OLD_REFLECTION): proto/grpc/reflection/v1/reflection.proto
	@mkdir -p $(@D)
	$(Q)sed 's/^package grpc.reflection.v1;/package grpc.reflection.v1alpha;/' $< >$@

$(STANDARD)/descriptors.c: $(PUBLIC_PROTOS) $(STANDARD_PROTOS:%=proto/%) $(STANDARD)/$(OLD_REFLECTION) mk/grpc.mk | packages
	$(Q)$(PROTOC) -I. -Iproto -I$(STANDARD) --include_imports --include_source_info \
	    --descriptor_set_out=$@.set $(PUBLIC_PROTOS) $(STANDARD_PROTOS) $(OLD_REFLECTION)
	$(Q){ echo '#include "daemon/api/api.h"'; \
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
