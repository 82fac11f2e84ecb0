/* From a pass to a launch:
 *
 *     void *parameters[] = {&launch.args};
 *     cuda->LaunchKernel(functions[launch.kernel], launch.blocks, 1, 1, KERNEL_BLOCK_THREADS, 1, 1,
 *                        0, stream, parameters, NULL);
 */
#pragma once

#include "daemon/device/cuda/kernel_args.h"
#include "daemon/seam/device.h"

/* The fat binary, for cuModuleLoadData(), and the names in it. */
extern const unsigned char kernel_image[];
extern const char *const kernel_names[KERNEL_COUNT];

struct kernel_launch {
    unsigned kernel, blocks;
    struct kernel_args args;
};

/* The operands' `data` are device addresses, whose ranges the caller has checked. Returns false and
 * the reason if they are too many, or if one that is reduced is not aligned to its elements. */
bool kernel_launch_prepare(struct kernel_launch *launch, const struct pass *pass,
                           unsigned multiprocessors, struct text *why);
/* Adds the one pass of `other`, which must not depend on those of `launch`, if it is like them. */
bool kernel_launch_join(struct kernel_launch *launch, const struct kernel_launch *other);
