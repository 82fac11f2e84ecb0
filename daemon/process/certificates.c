#include "daemon/process/certificates.h"

#include <string.h>

#include "daemon/config/load.h"

/* Polling follows symbolic links that are swapped, as Kubernetes does, and works on any file
 * system. */
#define POLL_MS 2000
/* A key and its certificate change one after the other. */
#define SETTLING_MS 250
/* A reading can fail with nothing wrong in the files, and a revocation must not wait for their next
 * change. The wait doubles each time. */
#define RETRY_FIRST_MS 2000
#define RETRY_MAX_MS 600000

static bool read_again(struct certificates *certificates, struct text *why);

static bool find_files(const struct config *config, struct tls_files *files, struct text *why)
{
    *files = (struct tls_files){config->tls_ca, config->tls_cert, config->tls_key, config->tls_crl};
    if (*files->ca && *files->cert && *files->key)
        return true;
    text_set(why, "TLS needs all of tls_ca, tls_cert and tls_key; `collctl certs` makes them");
    return false;
}

bool certificates_check(const struct config *config, bool strict, struct text *why)
{
    struct tls_files files;
    if (!config_wants_tls(config))
        return true;
    struct tls *tls = find_files(config, &files, why) ? tls_new(files, why) : NULL;
    if (!tls)
        return false;
    struct tls_audit audit = strict ? tls_audit(tls, files) : (struct tls_audit){0};
    tls_free(tls);
    if (audit.fails)
        *why = audit.remark;
    else if (audit.remark.length)
        log_warning("%s", audit.remark.chars);
    return !audit.fails;
}

static void on_due(uv_timer_t *timer)
{
    struct text why;
    if (read_again(container_of(timer, struct certificates, reading), &why))
        log_info("read the certificates again");
    else
        log_error("the certificates stay as they were: %s", why.chars);
}

static void on_change(uv_fs_poll_t *poll, int status, const uv_stat_t *before, const uv_stat_t *now)
{
    (void)status;
    (void)before;
    (void)now;
    struct certificates *certificates = poll->data;
    certificates->retry_ms = RETRY_FIRST_MS;
    uv_timer_start(&certificates->reading, on_due, SETTLING_MS, 0);
}

static void watch(uv_fs_poll_t *poll, const char *path)
{
    char watched[PATH_MAX];
    if (uv_fs_poll_getpath(poll, watched, &(size_t){sizeof(watched)}) == 0 &&
        strcmp(watched, path) == 0)
        return;
    uv_fs_poll_stop(poll);
    if (*path)
        uv_fs_poll_start(poll, on_change, path, POLL_MS);
}

/* Only warns, since groups on this host alone work all the same. */
static void follow(struct certificates *certificates, struct tls_files files)
{
    const char *paths[CERTIFICATE_FILES] = {files.ca, files.cert, files.key, files.crl};
    for (size_t i = 0; i < CERTIFICATE_FILES; i++)
        watch(&certificates->polls[i], paths[i]);
    struct tls_audit audit = tls_audit(certificates->tls, files);
    certificates->context->certificate_expiry = audit.expiry;
    if (audit.remark.length)
        log_warning("%s", audit.remark.chars);
    if (*files.crl && !certificates->context->config->encrypt_data)
        log_warning("with encrypt_data = no, tls_crl does not cover data links; restart the daemon "
                    "after a revocation");
}

bool certificates_open(struct certificates *certificates, struct context *context, struct text *why)
{
    struct tls_files files;
    if (!config_wants_tls(context->config))
        return true;
    certificates->tls = find_files(context->config, &files, why) ? tls_new(files, why) : NULL;
    if (!certificates->tls)
        return false;
    certificates->context = context;
    uv_timer_init(context->loop, &certificates->reading);
    for (size_t i = 0; i < CERTIFICATE_FILES; i++) {
        uv_fs_poll_init(context->loop, &certificates->polls[i]);
        certificates->polls[i].data = certificates;
    }
    follow(certificates, files);
    return true;
}

static bool read_again(struct certificates *certificates, struct text *why)
{
    struct tls_files files;
    uv_timer_stop(&certificates->reading);
    if (!find_files(certificates->context->config, &files, why))
        return false;
    bool reloaded = tls_reload(certificates->tls, files, why);
    follow(certificates, files);
    if (!reloaded) {
        uv_timer_start(&certificates->reading, on_due, certificates->retry_ms, 0);
        certificates->retry_ms = min_u64(2 * certificates->retry_ms, RETRY_MAX_MS);
    }
    return reloaded;
}

bool certificates_reload(struct certificates *certificates, struct text *why)
{
    certificates->retry_ms = RETRY_FIRST_MS;
    return !certificates->tls || read_again(certificates, why);
}

void certificates_close(struct certificates *certificates)
{
    if (!certificates->tls)
        return;
    uv_close((uv_handle_t *)&certificates->reading, NULL);
    for (size_t i = 0; i < CERTIFICATE_FILES; i++)
        uv_close((uv_handle_t *)&certificates->polls[i], NULL);
}

void certificates_fini(struct certificates *certificates)
{
    tls_free(certificates->tls);
}
