/* File descriptors: keeping them off the standard streams, and sharing them out. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A new descriptor takes the lowest free number. If a standard stream is closed, the program's next
 * printf() would write to it. */
/* For a program, before any thread: occupies the numbers of closed standard streams. Reading and
 * writing them still fails, and a program that it starts finds them closed. */
void descriptor_hold_standard(void);
/* For the library, on each descriptor that it gets: returns it under a number above 2. If it
 * cannot, it closes it and returns -1 with errno set. Harmless on -1. */
int descriptor_lift(int fd);

/* The process's limit, divided by `parts`. */
uint32_t descriptor_share(uint32_t parts);
/* Whether a user that holds `count` connections should do without the new `fd`. Once only the last
 * quarter of the numbers is free, which the daemon keeps in reserve, each gets very few. */
bool descriptor_is_too_many(int fd, uint32_t count);
