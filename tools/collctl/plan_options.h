/* The call and the layout that `colld plan` is asked about. */
#ifndef TOOLS_COLLCTL_PLAN_OPTIONS_H
#define TOOLS_COLLCTL_PLAN_OPTIONS_H

#include "daemon/config/config.h"

struct question {
    struct call_spec spec;
    uint64_t count; /* per rank */
    struct layout layout;
    const struct tuning *tuning;
    bool json;
};

/* Settings among the words go to `config`. question_fini() is due whatever the outcome. */
bool question_init(struct question *question, struct config *config, char **words,
                   struct text *why);
void question_fini(struct question *question);
void question_print_help(FILE *out);

#endif
