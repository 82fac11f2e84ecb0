/* Any protobuf-c message as JSON, by its descriptor. */
#include <protobuf-c/protobuf-c.h>
#include <stdio.h>

#include "tools/collctl/collctl.h"

static json_t *from_message(const ProtobufCMessage *message);

/* Returns the value at `*at`, and moves on to the next element. */
static json_t *take_value(const ProtobufCFieldDescriptor *field, const char **at)
{
    const void *value = *at;
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
        *at += sizeof(int32_t);
        return json_integer(*(const int32_t *)value);
    case PROTOBUF_C_TYPE_UINT32:
        *at += sizeof(uint32_t);
        return json_integer(*(const uint32_t *)value);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
        *at += sizeof(int64_t);
        return json_integer(*(const int64_t *)value);
    case PROTOBUF_C_TYPE_DOUBLE:
        *at += sizeof(double);
        return json_real(*(const double *)value);
    case PROTOBUF_C_TYPE_BOOL:
        *at += sizeof(protobuf_c_boolean);
        return json_boolean(*(const protobuf_c_boolean *)value);
    case PROTOBUF_C_TYPE_ENUM: {
        *at += sizeof(int);
        const ProtobufCEnumValue *named =
            protobuf_c_enum_descriptor_get_value(field->descriptor, *(const int *)value);
        return named ? json_string(named->name) : json_integer(*(const int *)value);
    }
    case PROTOBUF_C_TYPE_STRING:
        *at += sizeof(char *);
        return json_string(*(char *const *)value);
    case PROTOBUF_C_TYPE_MESSAGE:
        *at += sizeof(ProtobufCMessage *);
        return from_message(*(ProtobufCMessage *const *)value);
    default:
        return json_null(); /* no report has such a field */
    }
}

static json_t *from_message(const ProtobufCMessage *message)
{
    if (!message)
        return json_null();
    json_t *object = json_object();
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const char *at = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
            *(const uint32_t *)quantifier != field->id)
            continue;
        if (field->label != PROTOBUF_C_LABEL_REPEATED) {
            json_object_set_new(object, field->name, take_value(field, &at));
            continue;
        }
        json_t *array = json_array();
        at = *(const char *const *)(const void *)at;
        for (size_t left = *(const size_t *)quantifier; left; left--)
            json_array_append_new(array, take_value(field, &at));
        json_object_set_new(object, field->name, array);
    }
    return object;
}

void json_print(json_t *json, size_t flags)
{
    json_dumpf(json, stdout, flags);
    putchar('\n');
    json_decref(json);
}

void json_print_message(const void *message)
{
    json_print(from_message(message), JSON_INDENT(2));
}
