#include "daemon/context/reserve.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

#include "daemon/base/util.h"

/* The reserve is a quarter of each limit, up to these. */
#define DESCRIPTORS_KEPT 16384
#define MAPPINGS_KEPT 8192
#define BYTES_KEPT (UINT64_C(1) << 30)

#define ADDRESS_SPACE_MAX (UINT64_C(1) << 47)
#define DEFAULT_MAX_MAP_COUNT 65530

/* The fields of /proc/self/statm. */
enum { STATM_SIZE, STATM_RESIDENT, STATM_SHARED, STATM_TEXT, STATM_LIB, STATM_DATA, STATM_FIELDS };

/* Those that cannot be read are zero. */
static void read_numbers(int fd, uint64_t *numbers, size_t count)
{
    char line[160] = "";
    char *at = pread(fd, line, sizeof(line) - 1, 0) > 0 ? line : "";
    for (size_t i = 0; i < count; i++)
        numbers[i] = strtoull(at, &at, 10);
}

void reserve_init(struct reserve *reserve, const char *host)
{
    uint64_t cgroup = uv_get_constrained_memory();
    *reserve =
        (struct reserve){.host = host,
                         .statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC),
                         .memory = min_u64(uv_get_total_memory(), cgroup ? cgroup : UINT64_MAX)};
    int fd = open("/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC);
    read_numbers(fd, &reserve->mappings_max, 1);
    close(fd);
    if (!reserve->mappings_max)
        reserve->mappings_max = DEFAULT_MAX_MAP_COUNT;
}

void reserve_fini(struct reserve *reserve)
{
    close(reserve->statm);
}

/* Read each time, since prlimit may change it. */
static uint64_t limit_of(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) ? UINT64_MAX : limit.rlim_cur;
}

static uint64_t kept_of(uint64_t limit, uint64_t most)
{
    return min_u64(limit / 4, most);
}

static bool refuse(const struct reserve *reserve, const char *what, uint64_t limit,
                   struct text *why)
{
    text_set(why,
             "the daemon on %s is near its limit of %" PRIu64
             " %s, and keeps the rest for the groups that are running",
             reserve->host, limit, what);
    return false;
}

/* `need` is counted already, but not yet allocated. */
static bool has_room(const struct reserve *reserve, struct need need, struct text *why)
{
    uint64_t now[STATM_FIELDS];
    read_numbers(reserve->statm, now, STATM_FIELDS);
    uint64_t page = (uint64_t)getpagesize();
    uint64_t space = min_u64(limit_of(RLIMIT_AS), ADDRESS_SPACE_MAX);
    uint64_t data = limit_of(RLIMIT_DATA);
    uint64_t later = reserve->promised + need.heap;
    const struct {
        const char *what;
        uint64_t used, limit, kept;
    } rules[] = {
        {"mappings (vm.max_map_count)", reserve->mappings, reserve->mappings_max, MAPPINGS_KEPT},
        {"bytes of address space (ulimit -v)", now[STATM_SIZE] * page + need.mapped + later, space,
         BYTES_KEPT},
        {"bytes of data (ulimit -d)", now[STATM_DATA] * page + later, data, BYTES_KEPT},
        {"bytes of memory", (now[STATM_RESIDENT] - now[STATM_SHARED]) * page + need.heap,
         reserve->memory, BYTES_KEPT},
        /* A heap that has grown seldom shrinks all the way back, so it gets only a part. */
        {"bytes for calls in flight", need.heap ? reserve->heap : 0,
         min_u64(min_u64(space, data), reserve->memory) / 2, 0},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].used > rules[i].limit - kept_of(rules[i].limit, rules[i].kept))
            return refuse(reserve, rules[i].what, rules[i].limit, why);
    return true;
}

bool reserve_take(struct reserve *reserve, struct need need, struct text *why)
{
    reserve->mappings += need.mappings;
    reserve->promised += need.promised;
    reserve->heap += need.heap;
    if (reserve->restoring || has_room(reserve, need, why))
        return true;
    reserve_return(reserve, need);
    return false;
}

void reserve_return(struct reserve *reserve, struct need need)
{
    reserve->mappings -= need.mappings;
    reserve->promised -= need.promised;
    reserve->heap -= need.heap;
}

bool reserve_has_heap(struct reserve *reserve, uint64_t bytes, struct text *why)
{
    return reserve->restoring || has_room(reserve, (struct need){.mapped = bytes}, why);
}

bool reserve_allows_descriptor(const struct reserve *reserve, int fd, enum descriptor_use use,
                               struct text *why)
{
    if (fd < 0) {
        text_set(why, "the daemon on %s cannot open another file: %s", reserve->host,
                 strerror(errno));
        return false;
    }
    uint64_t limit = limit_of(RLIMIT_NOFILE);
    uint64_t kept = kept_of(limit, DESCRIPTORS_KEPT) / (use == DESCRIPTOR_FOR_OPERATOR ? 2 : 1);
    return (uint64_t)fd < limit - kept ||
           refuse(reserve, "file descriptors (ulimit -n)", limit, why);
}
