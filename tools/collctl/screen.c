#include "tools/collctl/screen.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"

/* A signal's handler needs them. */
static struct termios usual;
static volatile sig_atomic_t takes_keys, resized;

static void restore(void)
{
    tcsetattr(STDIN_FILENO, TCSANOW, &usual);
}

static void take_keys(void)
{
    struct termios raw = usual;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

static void on_signal(int number)
{
    if (number == SIGCONT) /* the shell has had the terminal meanwhile */
        take_keys();
    if (number == SIGCONT || number == SIGWINCH) {
        resized = true;
        return;
    }
    restore();
    signal(number, SIG_DFL);
    raise(number);
}

void screen_open(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGCONT, SIGWINCH};
    /* Touching the terminal from the background, as under `timeout`, would stop the process. */
    if (!isatty(STDOUT_FILENO) || tcgetpgrp(STDIN_FILENO) != getpgrp() ||
        tcgetattr(STDIN_FILENO, &usual))
        return;
    atexit(restore);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        signal(signals[i], on_signal);
    takes_keys = true;
    take_keys();
}

struct screen_size screen_clear(void)
{
    struct winsize size = {0};
    resized = false;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0)
        fputs("\033[H\033[J", stdout);
    return (struct screen_size){size.ws_row ? size.ws_row : SIZE_MAX,
                                size.ws_col ? size.ws_col : SIZE_MAX};
}

enum screen_event screen_wait(uint64_t deadline)
{
    for (uint64_t now; (now = clock_now()) < deadline;) {
        struct pollfd keyboard = {takes_keys ? STDIN_FILENO : -1, POLLIN};
        char key = 0;
        if (resized) {
            resized = false;
            return SCREEN_RESIZED;
        }
        if (poll(&keyboard, 1, (int)div_up(min_u64(deadline - now, SECOND), MILLISECOND)) > 0 &&
            (read(STDIN_FILENO, &key, 1) == 0 || keyboard.revents & ~POLLIN || key == 'q' ||
             key == 'Q'))
            return SCREEN_QUIT;
    }
    return SCREEN_TIME_UP;
}
