/* What a process uses, as the kernel tells it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* A size in /proc/PID/status, such as "VmHWM". */
uint64_t usage_bytes(pid_t pid, const char *field);
/* Makes VmHWM start again from VmRSS. */
void usage_reset_peak(pid_t pid);
/* Of all its threads. */
uint64_t usage_cpu_ns(pid_t pid);
int usage_fds(pid_t pid);
