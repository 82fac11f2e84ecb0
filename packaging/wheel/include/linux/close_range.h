/* The wheel's toolchain has the headers of Linux 4.18. */
#pragma once

#define CLOSE_RANGE_CLOEXEC (1U << 2)
