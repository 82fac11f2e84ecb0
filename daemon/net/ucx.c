#include <dlfcn.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/net/ucx_library.h"

#ifdef COLLD_UCX

static bool load(struct ucx *ucx, struct text *why)
{
#define ROW(name) {#name, (void **)&ucx->name},
    const struct {
        const char *name;
        void **field;
    } functions[] = {UCX_FUNCTIONS(ROW)};

    /* It starts a thread, so it is never unloaded. */
    void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_GLOBAL);
    bool found = library;
    for (size_t i = 0; found && i < COUNT_OF(functions); i++)
        found = (*functions[i].field = dlsym(library, functions[i].name)) != NULL;
    if (!found)
        text_set(why, "transport = ucx needs UCX (Debian's libucx0): %s", dlerror());
    return found;
}

/* UCX would write to standard output, and could block a worker there. What it calls an error is
 * mostly a connection that has broken, which the link gets over. */
__attribute__((format(printf, 6, 0))) static ucs_log_func_rc_t
log_for_ucx(const char *file, unsigned line, const char *function, ucs_log_level_t level,
            const ucs_log_component_config_t *component, const char *format, va_list args)
{
    (void)file;
    (void)line;
    (void)function;
    (void)component;
    struct text message = {0};
    text_vadd(&message, format, args);
    log_write(level <= UCS_LOG_LEVEL_WARN ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "UCX: %s",
              message.chars);
    return UCS_LOG_FUNC_RC_STOP;
}

static bool start(struct ucx *ucx, struct text *why)
{
    ucx->ucs_log_push_handler(log_for_ucx);
    ucp_params_t parameters = {.field_mask =
                                   UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                               .features = UCP_FEATURE_AM | UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP,
                               .mt_workers_shared = 1};
    ucs_status_t status =
        ucx->ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &parameters, NULL, &ucx->context);
    if (status)
        text_set(why, "cannot start UCX: %s; check UCX_TLS and UCX_NET_DEVICES",
                 ucx->ucs_status_string(status));
    return !status;
}

bool ucx_check(struct text *why)
{
    return load(&(struct ucx){0}, why);
}

struct ucx *ucx_open(struct text *why)
{
    struct ucx *ucx = xcalloc(1, sizeof(*ucx));
    if (load(ucx, why) && start(ucx, why))
        return ucx;
    free(ucx);
    return NULL;
}

void ucx_close(struct ucx *ucx)
{
    if (ucx)
        ucx->ucp_cleanup(ucx->context);
    free(ucx);
}

#else

bool ucx_check(struct text *why)
{
    text_set(why, "this colld was built without UCX; install libucx-dev and build it again");
    return false;
}

struct ucx *ucx_open(struct text *why)
{
    ucx_check(why);
    return NULL;
}

void ucx_close(struct ucx *ucx)
{
    (void)ucx;
}

void ucx_worker_free(struct ucx_worker *worker)
{
    (void)worker;
}

/* There is no `ucx` to call the rest with. */

struct ucx_worker *ucx_worker_new(struct ucx *ucx, struct worker *owner, struct text *why)
{
    (void)ucx;
    (void)owner;
    (void)why;
    abort();
}

struct stream *ucx_stream_new(struct ucx_worker *worker, struct stream *connection, bool listens)
{
    (void)worker;
    (void)connection;
    (void)listens;
    abort();
}

struct stream *ucx_stream_v1_new(struct ucx *ucx, struct stream *connection)
{
    (void)ucx;
    (void)connection;
    abort();
}

#endif
