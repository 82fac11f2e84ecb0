/* Runs a test's processes on the emulated CUDA driver, and looks into them. See docs/emulator.md.
 */
#pragma once

#include <stdbool.h>

#include "tests/emulator/cuda/state.h"

/* For every process that the test starts from now on, by fork or exec. As with the real driver, the
 * child of a process that has called cuInit cannot use CUDA. */
struct emulator *emulator_start(bool hostile);
void emulator_stop(struct emulator *emulator);

/* NULL until the process has called cuInit. The record outlives the process. */
struct emulator_process *emulator_process(struct emulator *emulator, pid_t pid);
/* Bytes of GPU memory that living processes have allocated or imported. */
uint64_t emulator_memory_used(const struct emulator *emulator);
/* After `after` more successes, `call` ("cuMemCreate") returns `result`, `times` times. */
void emulator_fail(struct emulator_process *process, const char *call, int after, int times,
                   int result);
