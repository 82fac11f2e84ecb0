/* A test process that uses the emulated driver itself. */
#pragma once

#include "proto/cuda/driver.h"
#include "tests/support/emulator.h"
#include "tests/support/process.h"
#include "tests/support/suite.h"

extern const struct cuda_driver *cuda;

void expect_result(const char *file, int line, const char *call, CUresult got, CUresult wanted);
#define GIVES(call, wanted) expect_result(__FILE__, __LINE__, #call, cuda->call, wanted)
#define OK(call) GIVES(call, CUDA_SUCCESS)

/* Without the check for leaks, and with each ordinal the GPU of that number. */
struct emulator *fixture_start(bool hostile);
/* Loads the driver, and makes the GPU's primary context current. */
CUcontext fixture_use(int ordinal);
/* Keeps an expected complaint out of the report. */
void fixture_hush(void);
