#include "proto/gpu.h"

#include <stdio.h>

struct gpu_uuid_text gpu_uuid_format(struct gpu_uuid uuid)
{
    struct gpu_uuid_text text = {"GPU"};
    size_t length = 3;
    for (size_t i = 0; i < sizeof(uuid.bytes); i++) {
        bool dash = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        length += (size_t)snprintf(text.chars + length, sizeof(text.chars) - length, "%s%02x",
                                   dash ? "-" : "", uuid.bytes[i]);
    }
    return text;
}
