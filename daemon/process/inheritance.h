/* What a daemon finds when it has taken another binary's place (successor.h). Until it accepts
 * that, it can give the state back, and then the old binary inherits it in the same way. */
#pragma once

#include "daemon/config/load.h"
#include "proto/handover.pb-c.h"

struct inheritance {
    Handover__State *state; /* NULL if the daemon starts afresh */
    char **argv;
    int state_fd, old_binary;
    char *failure;             /* why the new binary gave up, if this is the old one again */
    char *notes[SETTINGS_MAX]; /* on the settings that have changed, or could not */
    size_t note_count;
};

/* Before any thread. */
void inheritance_find(struct inheritance *inheritance, char **argv);
/* As config_load(), but the settings that cannot change under a running daemon stay. */
bool inheritance_load_settings(struct inheritance *inheritance, struct loaded_config *loaded,
                               const char *path, const struct setting_flags *flags,
                               struct text *why);
/* Goes back to the old binary. Returns if there is none to go to. */
void inheritance_refuse(struct inheritance *inheritance, const char *why);
/* Frees the state, and lets go of the old binary. */
void inheritance_accept(struct inheritance *inheritance);
void inheritance_fini(struct inheritance *inheritance);

/* The trial run: whether this binary could take over the state on standard input. */
bool inheritance_try(const char *path, const struct setting_flags *flags, struct text *why);
