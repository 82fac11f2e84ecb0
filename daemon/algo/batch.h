/* Plans that join GPUs to host memory or to the network. See batch.c. */
#pragma once

#include "daemon/algo/build.h"

/* The reduction of these inputs, which are on GPUs, as a value in host memory. */
struct operand batch_download(struct builder *b, const struct operand *inputs, size_t input_count,
                              uint64_t count);

/* These three do nothing in a plan without batches. */
/* Puts values in host memory in place of the pending sources that are on GPUs. */
void batch_replace_sources(struct builder *b, uint64_t count);
/* The same for the targets. */
void batch_replace_targets(struct builder *b, uint64_t count);
/* Takes the pending targets that a GPU can copy `value` to without the host. */
void batch_copy_among_gpus(struct builder *b, struct operand value, uint64_t count);

/* Once the plan has its strands and their slices: adds its download and its upload. */
void batch_finish(struct builder *b, struct plan *plan);
