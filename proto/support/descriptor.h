/* A new descriptor takes the lowest free number. If a standard stream is closed, the program's next
 * printf() would write to it. */
#pragma once

/* For a program, before any thread: occupies the numbers of closed standard streams. Reading and
 * writing them still fails, and a program that it starts finds them closed. */
void descriptor_hold_standard(void);
/* For the library, on each descriptor that it gets: returns it under a number above 2. If it
 * cannot, it closes it and returns -1 with errno set. Harmless on -1. */
int descriptor_lift(int fd);
