#include "daemon/process/inheritance.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "daemon/loop/log_writer.h"
#include "daemon/process/check.h"
#include "daemon/process/successor.h"
#include "proto/support/clock.h"
#include "proto/version.h"

#define FAILURE_VARIABLE "COLLD_HANDOVER_FAILURE"

static Handover__State *read_state(int fd, struct text *why)
{
    struct stat file;
    Handover__State *state = NULL;
    size_t bytes = fstat(fd, &file) ? 0 : (size_t)file.st_size;
    void *data = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data != MAP_FAILED) {
        state = handover__state__unpack(NULL, bytes, data);
        munmap(data, bytes);
    }
    if (!state || !state->format || !state->self)
        text_set(why, "it cannot read the running daemon's state");
    else if (state->format > HANDOVER_FORMAT)
        text_set(why, "the running daemon's state has format %u, and it reads only up to %d",
                 state->format, HANDOVER_FORMAT);
    else
        return state;
    if (state)
        handover__state__free_unpacked(state, NULL);
    return NULL;
}

void inheritance_find(struct inheritance *inheritance, char **argv)
{
    *inheritance = (struct inheritance){.argv = argv, .state_fd = -1, .old_binary = -1};
    char *value = getenv(HANDOVER_VARIABLE);
    if (!value)
        return;
    inheritance->state_fd = (int)strtol(value, &value, 10);
    inheritance->old_binary = (int)strtol(value, NULL, 10);
    const char *failure = getenv(FAILURE_VARIABLE);
    inheritance->failure = failure ? xstrdup(failure) : NULL;
    struct text why;
    inheritance->state = read_state(inheritance->state_fd, &why);
    if (!inheritance->state) {
        inheritance_refuse(inheritance, why.chars);
        log_error("%s is set, but %s", HANDOVER_VARIABLE, why.chars);
        exit(EXIT_FAILURE);
    }
    unsetenv(HANDOVER_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    clock_stand_at(inheritance->state->now);
    /* An exec by descriptor has named the process after that. */
    const char *name = strrchr(inheritance->state->program, '/');
    prctl(PR_SET_NAME, name ? name + 1 : inheritance->state->program);
}

/* ---- Settings ---- */

static const char *old_value(const Handover__State *state, const char *key)
{
    for (size_t i = 0; i < state->n_settings; i++)
        if (strcmp(state->settings[i]->key, key) == 0)
            return state->settings[i]->value;
    return NULL;
}

static bool wanted_tls(const Handover__State *state)
{
    for (size_t i = 0; i < state->n_settings; i++)
        if (config_is_for_tls(state->settings[i]->key) && *state->settings[i]->value)
            return true;
    return false;
}

/* Clients and other daemons depend on these. */
static bool must_stay(const Handover__State *state, const char *key, bool wants_tls)
{
    static const char *const fixed[] = {"socket", "listen", "advertise", "transport",
                                        "encrypt_data"};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (strcmp(key, fixed[i]) == 0)
            return true;
    if (config_is_for_tls(key))
        return wants_tls != wanted_tls(state);
    return state->workers_fixed && strcmp(key, "workers") == 0;
}

static bool reconcile(struct inheritance *inheritance, struct loaded_config *loaded,
                      struct text *why)
{
    size_t count;
    const struct setting *settings = config_settings(&count);
    bool wants_tls = config_wants_tls(&loaded->config);
    for (size_t i = 0; i < count; i++) {
        const char *key = settings[i].key;
        const char *old = old_value(inheritance->state, key);
        if (!old || strcmp(old, loaded->values[i]) == 0)
            continue;
        struct text note;
        bool stays = must_stay(inheritance->state, key, wants_tls);
        text_set(&note, stays ? "%s = %s takes effect only at a restart" : "%s is now %s", key,
                 loaded->values[i]);
        text_clean(note.chars);
        inheritance->notes[inheritance->note_count++] = xstrdup(note.chars);
        if (stays && !config_set(loaded, key, old, why))
            return false;
    }
    return true;
}

/* The file may have what only the new binary understands. */
static bool load_old_settings(const Handover__State *state, struct loaded_config *loaded,
                              const char *path, const struct setting_flags *flags, struct text *why)
{
    bool valid = config_load(loaded, NULL, flags, why);
    loaded->path = path;
    for (size_t i = 0; valid && i < state->n_settings; i++)
        valid = config_set(loaded, state->settings[i]->key, state->settings[i]->value, why);
    return valid;
}

bool inheritance_load_settings(struct inheritance *inheritance, struct loaded_config *loaded,
                               const char *path, const struct setting_flags *flags,
                               struct text *why)
{
    const Handover__State *state = inheritance->state;
    if (!state)
        return config_load(loaded, path, flags, why);
    bool valid = inheritance->failure
                     ? load_old_settings(state, loaded, path, flags, why)
                     : config_load(loaded, path, flags, why) && reconcile(inheritance, loaded, why);
    /* Socket activation and `auto` give these values that the settings do not show. */
    snprintf(loaded->config.socket, sizeof(loaded->config.socket), "%s", state->socket);
    if (state->workers_fixed)
        loaded->config.workers = state->self->workers;
    return valid;
}

bool inheritance_try(const char *path, const struct setting_flags *flags, struct text *why)
{
    struct inheritance inheritance = {.state = read_state(STDIN_FILENO, why)};
    if (!inheritance.state)
        return false;
    struct loaded_config loaded;
    bool passed = inheritance_load_settings(&inheritance, &loaded, path, flags, why) &&
                  settings_check(&loaded, true, why);
    config_unload(&loaded);
    inheritance_fini(&inheritance);
    return passed;
}

/* ---- The decision ---- */

void inheritance_refuse(struct inheritance *inheritance, const char *why)
{
    if (inheritance->old_binary < 0 || inheritance->failure)
        return;
    log_writer_catch_up();
    struct text value;
    text_set(&value, "%d %d", inheritance->state_fd, inheritance->old_binary);
    setenv(HANDOVER_VARIABLE, value.chars, true);
    setenv(FAILURE_VARIABLE, why, true);
    if (inheritance->state)
        successor_pass_descriptors(inheritance->state, true);
    fcntl(inheritance->state_fd, F_SETFD, 0);
    fcntl(inheritance->old_binary, F_SETFD, 0);
    fexecve(inheritance->old_binary, inheritance->argv, environ);
    log_error("cannot go back to the old binary: %s", strerror(errno));
}

static void free_state(struct inheritance *inheritance)
{
    if (inheritance->state)
        handover__state__free_unpacked(inheritance->state, NULL);
    inheritance->state = NULL;
}

void inheritance_accept(struct inheritance *inheritance)
{
    successor_pass_descriptors(inheritance->state, false);
    free_state(inheritance);
    close(inheritance->state_fd);
    close(inheritance->old_binary);
    inheritance->state_fd = inheritance->old_binary = -1;
}

void inheritance_fini(struct inheritance *inheritance)
{
    free_state(inheritance);
    free(inheritance->failure);
    while (inheritance->note_count)
        free(inheritance->notes[--inheritance->note_count]);
}
