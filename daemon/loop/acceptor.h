/* Accepts connections on a listening socket, and survives running out of file descriptors. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct acceptor {
    int fd;
    uv_poll_t poll;
    uv_timer_t pause;
    /* Owns `fd`, which is non-blocking. */
    void (*accepted)(struct acceptor *acceptor, int fd);
    /* Optional. While it holds, connections wait in the kernel. */
    bool (*must_wait)(struct acceptor *acceptor);
};

/* Takes `fd` over. */
void acceptor_open(struct acceptor *acceptor, uv_loop_t *loop, int fd,
                   void (*accepted)(struct acceptor *, int));
/* Harmless on one that is zeroed or closed. Its memory must last until the loop has run again. */
void acceptor_close(struct acceptor *acceptor);
