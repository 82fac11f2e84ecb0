#include "daemon/loop/log_writer.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "tests/support/process.h"
#include "tests/support/suite.h"

#define LINES 5000
#define PADDING 200

/* Returns the other end of a pipe that is now standard error. */
static FILE *log_to_pipe(int flags)
{
    int ends[2];
    ck_assert(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    ck_assert(fcntl(STDERR_FILENO, F_SETFL, flags) == 0 && close(ends[1]) == 0);
    ck_assert_int_eq(log_writer_start(), 0);
    log_set_level(LOG_LEVEL_DEBUG);
    return fdopen(ends[0], "r");
}

START_TEST(every_line_is_written_in_order_or_counted_in_its_place)
{
    FILE *log = log_to_pipe(_i ? O_NONBLOCK : 0);
    for (int i = 0; i < LINES; i++)
        log_debug("%d %*s", i, PADDING, "end");
    ck_assert_uint_gt(log_writer_dropped(), 0);
    uint64_t reported = 0;
    char line[LOG_LINE_MAX];
    for (long next = 0; next < LINES;) {
        ck_assert(fgets(line, sizeof(line), log));
        long number = strtol(line + strcspn(line, "0123456789"), NULL, 10);
        bool is_notice = strstr(line, "warning: dropped");
        ck_assert_msg(is_notice || (number == next && strstr(line, "end\n")), "%s", line);
        next += is_notice ? number : 1;
        reported += is_notice ? (uint64_t)number : 0;
    }
    ck_assert_uint_eq(reported, log_writer_dropped());
    fclose(log);
}
END_TEST

START_TEST(a_flush_loses_nothing_and_one_kind_of_line_silences_no_other)
{
    FILE *log = log_to_pipe(O_NONBLOCK);
    for (int i = 0; i < LOG_LINES_PER_MINUTE + 7; i++)
        log_warning("%s", "again");
    log_warning("%s", "news");
    log_flush();
    static char text[1 << 16];
    ck_assert(read(fileno(log), text, sizeof(text) - 1) > 0);
    ck_assert(strstr(text, "again (the last such line this minute)\ncolld: warning: news\n"));
    ck_assert_uint_eq(log_writer_suppressed(), 7);
    ck_assert_uint_eq(log_writer_dropped(), 0);
    fclose(log);
}
END_TEST

SUITE(log_writer)
{
    tcase_add_loop_test(tests, every_line_is_written_in_order_or_counted_in_its_place, 0, 2);
    tcase_add_test(tests, a_flush_loses_nothing_and_one_kind_of_line_silences_no_other);
}
