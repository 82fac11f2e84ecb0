/* What the tests of running a daemon share. */
#pragma once

#include "tests/support/cluster.h"

/* Fails unless the command ended with this status and printed `part`. Frees the output. */
#define EXPECT_OUTPUT(output, status, part) expect_output(__FILE__, __LINE__, output, status, part)
void expect_output(const char *file, int line, struct output output, int status, const char *part);
/* Whether the command printed `part`. Frees the output. */
bool output_has(struct output output, const char *part);

bool file_has(const char *path, const char *part);
void file_write(const char *path, const void *data, size_t bytes);
/* A new empty file, which the caller removes. */
struct text file_temporary(void);
