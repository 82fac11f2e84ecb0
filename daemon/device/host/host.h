/* The host's processors as a device. Short passes run at once; longer ones are dealt out to the
 * workers, which serve groups in turn, by weight. */
#pragma once

#include "daemon/base/task_thread.h"
#include "daemon/loop/worker.h"
#include "proto/kernels/kernels.h"

struct host_device;

/* Before the workers start. */
struct host_device *host_device_new(struct worker *workers, uint32_t count, kernel_fn *kernel,
                                    struct task_thread *background);
/* After they have stopped. */
void host_device_free(struct host_device *host);
struct device *host_device_handle(struct host_device *host, uint32_t worker);
