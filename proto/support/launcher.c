#include "proto/support/launcher.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "proto/support/units.h"

struct launcher {
    const char *rank, *size;
    void (*name)(struct text *name);
    /* Whether all ranks are known to be on this host. */
    bool (*is_local)(void);
    /* Sets a host that all ranks would name, and that runs one of them. Returns false if none. */
    bool (*meet)(struct text *host);
};

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static bool variable_is(const char *name, const char *value)
{
    return variable(name) && value && strcmp(variable(name), value) == 0;
}

/* Parts are cut so that every name stays within the limit. */
static void add_part(struct text *name, const char *prefix, const char *from)
{
    if (variable(from))
        text_add(name, "%s%.80s", prefix, variable(from));
}

static void collctl_name(struct text *name)
{
    text_set(name, "default");
}

static bool always(void)
{
    return true;
}

static bool torchrun_is_local(void)
{
    const char *master = variable("MASTER_ADDR");
    return !master || strcmp(master, "localhost") == 0 || strncmp(master, "127.", 4) == 0 ||
           strcmp(master, "::1") == 0 || variable_is("LOCAL_WORLD_SIZE", variable("WORLD_SIZE"));
}

static void torchrun_name(struct text *name)
{
    text_set(name, "torch");
    add_part(name, "-", "TORCHELASTIC_RUN_ID");
    add_part(name, "-", "MASTER_PORT");
    /* Each node's agent counts only the restarts that it caused, so nodes need not agree. */
    if (variable_is("GROUP_WORLD_SIZE", "1"))
        add_part(name, "-r", "TORCHELASTIC_RESTART_COUNT");
}

static bool torchrun_meet(struct text *host)
{
    text_set(host, "%s", variable("MASTER_ADDR"));
    return true;
}

/* The first of a list such as "rack[1-2]-node[07,09-12],login". */
static bool first_slurm_host(const char *list, struct text *host)
{
    while (list && *list && *list != ',') {
        size_t plain = strcspn(list, "[,");
        text_add(host, "%.*s", (int)plain, list);
        list += plain;
        if (*list == '[') {
            text_add(host, "%.*s", (int)strcspn(list + 1, ",-]"), list + 1);
            list = strchr(list, ']');
            list = list ? list + 1 : NULL;
        }
    }
    return host->length > 0;
}

static bool slurm_is_local(void)
{
    return variable_is("SLURM_STEP_NUM_NODES", "1");
}

static void slurm_name(struct text *name)
{
    text_set(name, "slurm");
    add_part(name, "-", "SLURM_JOB_ID");
    add_part(name, ".", "SLURM_STEP_ID");
    add_part(name, "-r", "SLURM_RESTART_COUNT");
}

static bool slurm_meet(struct text *host)
{
    return first_slurm_host(variable("SLURM_STEP_NODELIST"), host);
}

/* MPI launchers name no host, but the allocation that they run in does. */
static bool mpi_meet(struct text *host)
{
    return first_slurm_host(variable("SLURM_JOB_NODELIST"), host);
}

static bool open_mpi_is_local(void)
{
    return variable_is("OMPI_COMM_WORLD_LOCAL_SIZE", variable("OMPI_COMM_WORLD_SIZE"));
}

static void open_mpi_name(struct text *name)
{
    text_set(name, "openmpi");
    add_part(name, "-", "PMIX_NAMESPACE");
}

static bool mpich_is_local(void)
{
    return variable_is("MPI_LOCALNRANKS", variable("PMI_SIZE"));
}

/* Hydra exports no job id. On one host, the process that made the ranks' PMI sockets stands for it.
 */
static void mpich_name(struct text *name)
{
    struct ucred proxy;
    socklen_t bytes = sizeof(proxy);
    uint64_t fd;
    text_set(name, "mpich");
    if (!mpich_is_local())
        add_part(name, "-", "SLURM_JOB_ID");
    else if (variable("PMI_FD") && parse_number(variable("PMI_FD"), &fd) && fd <= INT_MAX &&
             getsockopt((int)fd, SOL_SOCKET, SO_PEERCRED, &proxy, &bytes) == 0)
        text_add(name, "-%d", proxy.pid);
}

/* Launchers nest, as in `srun torchrun`, and the inner ones come first. */
static const struct launcher launchers[] = {
    {"COLLD_RANK", "COLLD_SIZE", collctl_name, always, NULL},
    {"RANK", "WORLD_SIZE", torchrun_name, torchrun_is_local, torchrun_meet},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", open_mpi_name, open_mpi_is_local, mpi_meet},
    {"PMI_RANK", "PMI_SIZE", mpich_name, mpich_is_local, mpi_meet},
    /* Not SLURM_NTASKS, which a batch script has too although it is a single process. */
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", slurm_name, slurm_is_local, slurm_meet},
};

static const struct launcher *find_launcher(void)
{
    /* `srun --mpi=pmi2` sets Hydra's rank and size as well as its own, which say more. */
    bool is_slurm_pmi =
        variable("PMI_JOBID") && !variable("MPI_LOCALNRANKS") && variable("SLURM_STEP_NUM_TASKS");
    if (variable("COLLD_RANK") || variable("COLLD_SIZE"))
        return &launchers[0];
    for (size_t i = 1; i < sizeof(launchers) / sizeof(launchers[0]); i++)
        if (variable(launchers[i].rank) && variable(launchers[i].size) &&
            !(is_slurm_pmi && launchers[i].name == mpich_name))
            return &launchers[i];
    return NULL;
}

bool launcher_is_present(void)
{
    return find_launcher();
}

static bool read_number(const char *name, int *value, struct text *why)
{
    const char *text = variable(name);
    uint64_t number;
    if (!text) {
        text_set(why, "%s is not set", name);
        return false;
    }
    if (!parse_number(text, &number) || number > INT_MAX) {
        text_set(why, "%s is \"%s\", which is not a whole number", name, text);
        return false;
    }
    *value = (int)number;
    return true;
}

bool launcher_read(struct launched *launched, const char *coordinator, struct text *why)
{
    const struct launcher *launcher = find_launcher();
    *launched = (struct launched){0};
    if (!launcher) {
        text_set(why,
                 "COLLD_RANK is not set, nor any other launcher's rank; start the program with "
                 "`collctl run -n N -- PROGRAM`, torchrun, srun or mpirun");
        return false;
    }
    if (!read_number(launcher->rank, &launched->rank, why) ||
        !read_number(launcher->size, &launched->size, why))
        return false;
    if (variable("COLLD_GROUP"))
        text_set(&launched->name, "%s", variable("COLLD_GROUP"));
    else
        launcher->name(&launched->name);
    if (!coordinator)
        coordinator = variable("COLLD_COORDINATOR");
    if (coordinator) {
        text_set(&launched->coordinator, "%s", coordinator);
    } else if (launched->size > 1 && !launcher->is_local() &&
               !launcher->meet(&launched->coordinator)) {
        text_set(why, "the ranks are on several hosts, and their launcher names none to meet at; "
                      "set COLLD_COORDINATOR to one of them for all ranks");
        return false;
    }
    return true;
}
