/* colld's own libnccl.so.2, the NCCL front. */
#pragma once

/* A symbol that it exports, and NVIDIA's library does not. */
#define NCCL_FRONT_MARK "colld_nccl_front"
