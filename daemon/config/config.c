#include "daemon/config/config.h"

#include <sched.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "daemon/algo/roster.h"
#include "daemon/base/util.h"
#include "proto/board.h"
#include "proto/support/cpu.h"
#include "proto/support/units.h"

#define AUTO_WORKERS_MAX 8

static const char *parse_socket(void *field, const char *value)
{
    if (strlen(value) + sizeof(CONTROL_SOCKET_SUFFIX) >= SOCKET_PATH_MAX)
        return "a path of at most 101 bytes";
    if (*value)
        snprintf(field, SOCKET_PATH_MAX, "%s", value);
    else
        socket_path_own(field);
    return NULL;
}

static const char *parse_address(void *field, const char *value)
{
    struct endpoint endpoint;
    if (*value && (strlen(value) >= ADDRESS_MAX || !endpoint_parse(&endpoint, value)))
        return "HOST or HOST:PORT, with an IPv6 address in brackets";
    snprintf(field, ADDRESS_MAX, "%s", value);
    return NULL;
}

static const char *parse_transport(void *field, const char *value)
{
    bool ucx = strcasecmp(value, "ucx") == 0;
    if (!ucx && strcasecmp(value, "tcp") != 0)
        return "tcp or ucx";
    memcpy(field, ucx ? "ucx" : "tcp", sizeof("tcp"));
    return NULL;
}

static const char *parse_file(void *field, const char *value)
{
    return snprintf(field, PATH_MAX, "%s", value) < PATH_MAX ? NULL : "a shorter path";
}

static const char *parse_switch(void *field, const char *value)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(value, words[i]) == 0) {
            *(bool *)field = i % 2;
            return NULL;
        }
    }
    return "yes or no";
}

static const char *parse_timeout(void *field, const char *value)
{
    uint64_t *time = field;
    bool valid =
        parse_duration(value, time) && *time >= 100 * MILLISECOND && *time <= 86400 * SECOND;
    return valid ? NULL : "a duration from 100ms to 24h, such as 5s";
}

static const char *parse_drain_timeout(void *field, const char *value)
{
    uint64_t *time = field;
    return parse_duration(value, time) && *time <= 86400 * SECOND ? NULL : "a duration up to 24h";
}

static const char *parse_timeout_or_zero(void *field, const char *value)
{
    uint64_t *time = field;
    bool valid = parse_duration(value, time) && (!*time || !parse_timeout(field, value));
    return valid ? NULL : "0, or a duration from 100ms to 24h";
}

static const char *parse_spin(void *field, const char *value)
{
    uint64_t *time = field;
    return parse_duration(value, time) && *time <= SECOND ? NULL
                                                          : "a duration up to 1s, such as 200us";
}

static const char *parse_latency(void *field, const char *value)
{
    uint64_t time;
    if (!parse_duration(value, &time) || time < MICROSECOND || time > SECOND)
        return "a duration from 1us to 1s";
    *(uint32_t *)field = (uint32_t)time;
    return NULL;
}

static const char *parse_bandwidth(void *field, const char *value)
{
    uint64_t *bytes = field;
    return parse_size(value, bytes) && *bytes >= 1 << 20 ? NULL : "bytes a second, from 1M";
}

static const char *parse_chunk(void *field, const char *value)
{
    /* A smaller one loses more to hand-offs and system calls than it gains in cache. */
    uint64_t bytes = 512 << 10;
    if (strcasecmp(value, "auto") != 0 &&
        (!parse_size(value, &bytes) || bytes < 4096 || bytes > FRAME_MAX_CHUNK || bytes % 4096))
        return "auto, or a multiple of 4K, up to 16M";
    *(uint32_t *)field = (uint32_t)bytes;
    return NULL;
}

static const char *parse_gpu_chunk(void *field, const char *value)
{
    uint64_t bytes;
    if (!parse_size(value, &bytes) || !bytes || bytes > 64U << 20 || bytes % 4096)
        return "a multiple of 4K, up to 64M";
    *(uint32_t *)field = (uint32_t)bytes;
    return NULL;
}

static const char *parse_board_limit(void *field, const char *value)
{
    uint64_t bytes;
    if (!parse_size(value, &bytes) || bytes > BOARD_CALL_MAX_BYTES)
        return "a size up to 1G";
    *(uint32_t *)field = (uint32_t)bytes;
    return NULL;
}

static const char *parse_workers(void *field, const char *value)
{
    uint64_t count;
    if (strcasecmp(value, "auto") == 0)
        count = min_u64(cpu_usable(), AUTO_WORKERS_MAX);
    else if (!parse_number(value, &count) || count < 1 || count > WORKERS_MAX)
        return "auto, or 1 to 64";
    *(uint32_t *)field = (uint32_t)count;
    return NULL;
}

static const char *parse_affinity(void *field, const char *value)
{
    cpu_set_t *cpus = field;
    CPU_ZERO(cpus);
    if (strcasecmp(value, "none") == 0)
        return NULL;
    do {
        char *end;
        long first = strtol(value, &end, 10);
        long last = end > value && *end == '-' ? strtol(end + 1, &end, 10) : first;
        if (end == value || end[-1] == '-' || first < 0 || last < first || last >= CPU_SETSIZE)
            return "none, or CPUs such as 0-3,8";
        for (; first <= last; first++)
            CPU_SET((size_t)first, cpus);
        value = end + strspn(end, ", ");
    } while (*value);
    return NULL;
}

static const char *parse_channels(void *field, const char *value)
{
    uint64_t count;
    if (!parse_number(value, &count) || count < 1 || count > CHANNELS_MAX)
        return "1 to 16";
    *(uint32_t *)field = (uint32_t)count;
    return NULL;
}

static const char *parse_ring_offsets(void *field, const char *value)
{
    struct tuning *tuning = field;
    tuning->ring_offset_count = 0;
    if (strcasecmp(value, "auto") == 0)
        return NULL;
    do {
        char *end;
        long offset = strtol(value, &end, 10);
        if (end == value || offset < -1024 || offset > 1024 ||
            tuning->ring_offset_count == CHANNELS_MAX)
            return "auto, or up to 16 whole numbers such as 0,-1,2";
        tuning->ring_offsets[tuning->ring_offset_count++] = (int32_t)offset;
        value = end + strspn(end, ", ");
    } while (*value);
    return NULL;
}

static const char *parse_simd(void *field, const char *value)
{
    static const char *const names[] = {"portable", "avx2", "avx512"};
    for (int level = cpu_best_simd(); level >= 0; level--) {
        if (strcasecmp(value, "auto") == 0 || strcasecmp(value, names[level]) == 0) {
            snprintf(field, sizeof(((struct config *)0)->simd), "%s", names[level]);
            return NULL;
        }
    }
    return "auto, portable, or avx2 or avx512 on a processor that has it";
}

static const char *parse_log_level(void *field, const char *value)
{
    static const char *const names[] = {"error", "warning", "info", "debug"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(value, names[i]) == 0) {
            *(enum log_level *)field = (enum log_level)i;
            return NULL;
        }
    }
    return "error, warning, info or debug";
}

static const char *parse_gpu_engine(void *field, const char *value)
{
    *(bool *)field = strcasecmp(value, "nccl") == 0;
    return *(bool *)field || strcasecmp(value, "colld") == 0 ? NULL : "colld or nccl";
}

/* A quota is a uint64_t, with UINT64_MAX for "unlimited". */
static bool parse_unlimited(const char *value, uint64_t *limit)
{
    *limit = UINT64_MAX;
    return strcasecmp(value, "unlimited") == 0;
}

static const char *parse_count_quota(void *field, const char *value)
{
    uint64_t *limit = field;
    bool valid = parse_unlimited(value, limit) || (parse_number(value, limit) && *limit);
    return valid ? NULL : "a number from 1, or unlimited";
}

static const char *parse_size_quota(void *field, const char *value)
{
    return parse_unlimited(value, field) || parse_size(value, field)
               ? NULL
               : "a size such as 16G, or unlimited";
}

static const char *parse_memory_quota(void *field, const char *value)
{
    char *end;
    unsigned long percent = strtoul(value, &end, 10);
    if (percent >= 1 && percent <= 100 && strcmp(end + strspn(end, " "), "%") == 0) {
        uint64_t pages = (uint64_t)sysconf(_SC_PHYS_PAGES) * percent / 100;
        *(uint64_t *)field = pages * (uint64_t)sysconf(_SC_PAGESIZE);
        return NULL;
    }
    return parse_size_quota(field, value) ? "a size such as 16G, 1% to 100%, or unlimited" : NULL;
}

#define AT(field) offsetof(struct config, field)

static const struct setting settings[] = {
    {"socket", "PATH", "", AT(socket), parse_socket,
     "The clients' socket. The default is " SYSTEM_SOCKET " for root, else the user's own."},
    {"state_dir", "DIR", "", AT(state_dir), parse_file,
     "Where the daemon notes that it is cordoned. Without it, a restart ends the cordon."},
    {"listen", "HOST:PORT", "", AT(listen), parse_address,
     "Where other daemons connect. Data links use the next port. Port 0 picks free ones."},
    {"advertise", "HOST[:PORT]", "", AT(advertise), parse_address,
     "The address that other daemons use, if it is not the one in listen."},
    {"tls_ca", "FILE", "", AT(tls_ca), parse_file,
     "The cluster's authority. Any daemon with a certificate from it is trusted.", true},
    {"tls_cert", "FILE", "", AT(tls_cert), parse_file,
     "This host's certificate, from `collctl certs`. It turns mutual TLS on.", true},
    {"tls_key", "FILE", "", AT(tls_key), parse_file, "The key of tls_cert.", true},
    {"tls_crl", "FILE", "", AT(tls_crl), parse_file,
     "The revoked certificates, from `collctl certs`. Their hosts are cut off.", true},
    {"encrypt_data", "yes|no", "yes", AT(encrypt_data), parse_switch,
     "Whether data links use TLS too, where it is set up. All daemons must agree."},
    {"transport", "NAME", "tcp", AT(transport), parse_transport,
     "What data links run on: tcp, or ucx for InfiniBand and RoCE. All daemons must agree."},
    {"insecure", "yes|no", "no", AT(insecure), parse_switch,
     "Allows listening beyond loopback without TLS, where anyone who reaches the port is trusted."},
    {"peer_timeout", "TIME", "5s", AT(peer_timeout), parse_timeout,
     "How long a daemon may be silent before its peers and clients give up on it."},
    {"link_idle_timeout", "TIME", "300s", AT(link_idle_timeout), parse_timeout_or_zero,
     "How long a link to another daemon may go unused before it is closed. It opens again when it "
     "is needed. With 0 links stay open."},
    {"stall_warning", "TIME", "30s", AT(stall_warning), parse_timeout_or_zero,
     "How long a call may wait before the daemon logs why. With 0 it never does."},
    {"workers", "N", "auto", AT(workers), parse_workers,
     "Threads that run collectives. The default is one per usable CPU, within the cgroup's "
     "limit, up to 8."},
    {"affinity", "LIST", "none", AT(affinity), parse_affinity,
     "CPUs to pin the workers to, one each in turn, such as 0-3,8."},
    {"spin", "TIME", "200us", AT(spin), parse_spin,
     "The longest that an idle worker polls before it sleeps."},
    {"board_limit", "SIZE", "64M", AT(board_limit), parse_board_limit,
     "The largest blocking call that the ranks of a group on one host run themselves. With 0, the "
     "daemon runs every call."},
    {"simd", "NAME", "auto", AT(simd), parse_simd,
     "The kernels' instruction set: avx512, avx2 or portable."},
    {"copy_streams", "N", "4", AT(copy_streams), parse_channels,
     "Device-to-device streams on each GPU. A channel uses stream `channel mod copy_streams`."},
    {"gpu_chunk_size", "SIZE", "8M", AT(gpu_chunk_bytes), parse_gpu_chunk,
     "How much a GPU copies to or from the host in one step. Hops between GPUs take half of it."},
    {"gpu_engine", "NAME", "colld", AT(tuning.prefers_nccl), parse_gpu_engine,
     "With nccl, GPU calls that name no algorithm go to NCCL where it can serve them. From the "
     "coordinator."},
    {"chunk_size", "SIZE", "auto", AT(tuning.chunk_bytes), parse_chunk,
     "The unit of pipelining, where auto is 512K. From the coordinator."},
    {"channels", "N", "2", AT(tuning.channels), parse_channels,
     "The most links that a call uses to one host, unless it says. From the coordinator."},
    {"ring_offsets", "LIST", "auto", AT(tuning), parse_ring_offsets,
     "Where each channel's ring enters a host's devices; negative mirrors. From the coordinator."},
    {"link_latency", "TIME", "15us", AT(tuning.latency_ns), parse_latency,
     "One message between daemons, for the cost model. From the coordinator."},
    {"link_bandwidth", "SIZE", "3G", AT(tuning.bytes_per_second), parse_bandwidth,
     "Bytes a second out of one host, for planning and pipelining. From the coordinator."},
    {"drain_timeout", "TIME", "10s", AT(drain_timeout), parse_drain_timeout,
     "How long calls in flight may take after SIGTERM or collctl drain.", .reloads = true},
    {"idle_exit", "TIME", "0", AT(idle_exit), parse_timeout_or_zero,
     "Stops the daemon once it has had no client for this long. With 0 it never does."},
    {"user_max_clients", "N", "4096", AT(per_user.clients), parse_count_quota,
     "The most libcolld connections of one user, or unlimited.", .reloads = true},
    {"user_max_control", "N", "256", AT(per_user.control), parse_count_quota,
     "The most gRPC connections of one user other than root, or unlimited.", .reloads = true},
    {"user_max_groups", "N", "8192", AT(per_user.groups), parse_count_quota,
     "The most groups of one user, or unlimited. Each rank on this host counts.", .reloads = true},
    {"user_max_allocations", "N", "8192", AT(per_user.allocations), parse_count_quota,
     "The most blocks of host and GPU memory of one user, or unlimited.", .reloads = true},
    {"user_max_memory", "SIZE", "75%", AT(per_user.memory), parse_memory_quota,
     "The most host memory of one user from colld_alloc: a size, a share of RAM, or unlimited.",
     .reloads = true},
    {"user_max_call_memory", "SIZE", "25%", AT(per_user.call_memory), parse_memory_quota,
     "The most of the daemon's own memory for one user's calls in flight, as for user_max_memory.",
     .reloads = true},
    {"user_max_gpu_memory", "SIZE", "unlimited", AT(per_user.gpu_memory), parse_size_quota,
     "The most GPU memory that the daemon allocates for one user, over all GPUs.", .reloads = true},
    {"metrics_listen", "HOST:PORT", "", AT(metrics_listen), parse_address,
     "Serves /metrics over HTTP to anyone who reaches it."},
    {"metrics_detail", "yes|no", "no", AT(metrics_detail), parse_switch,
     "Whether that port also shows each user's usage and each group, with its name.",
     .reloads = true},
    {"log_level", "LEVEL", "info", AT(log_level), parse_log_level, "error, warning, info or debug.",
     .reloads = true},
};

_Static_assert(COUNT_OF(settings) <= SETTINGS_MAX, "raise it");

const struct setting *config_settings(size_t *count)
{
    *count = COUNT_OF(settings);
    return settings;
}

void config_init(struct config *config)
{
    *config = (struct config){0};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        settings[i].parse((char *)config + settings[i].offset, settings[i].initial);
}
