#include "proto/support/launcher.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "proto/support/ancestors.h"
#include "proto/support/this_host.h"
#include "proto/support/units.h"

/* Where launchers agree and nothing tells them apart, the first applies. */
enum launcher_id { COLLCTL, TORCHRUN, OPEN_MPI, MPICH, SLURM, LAUNCHERS };

#define ONLY(id) (1U << (id))
#define SET_BY_HAND_TOO (ONLY(COLLCTL) | ONLY(TORCHRUN))

/* What a launcher's name for a job may depend on. */
struct job {
    const struct launch_site *site;
    const char *coordinator; /* the user's choice, or NULL */
    const char *lender;      /* the group of a `collctl run` that only lent its daemon, or NULL */
    bool is_local;
};

struct launcher {
    const char *rank, *size;
    const char *stamps[2];   /* variables that tell two of its runs apart */
    const char *programs[4]; /* that are its ranks' parents */
    /* A name stays as it was released wherever that keeps jobs apart, so that the ranks of one job
     * meet whichever libcolld each has. */
    void (*name)(const struct job *job, struct text *name);
    /* Whether all ranks are known to be on this host. */
    bool (*is_local)(const struct job *job);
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

static void collctl_name(const struct job *job, struct text *name)
{
    (void)job;
    text_set(name, "default");
}

static bool always(const struct job *job)
{
    (void)job;
    return true;
}

/* Whether `collctl run` made the name up, as "run-PID-TIME". */
static bool is_run_name(const char *name)
{
    if (!name || strncmp(name, "run-", 4) != 0)
        return false;
    const char *time = name + 4 + strspn(name + 4, "0123456789");
    return time > name + 4 && *time == '-' && !time[1 + strspn(time + 1, "0123456789abcdef")];
}

static bool torchrun_has_one_node(void)
{
    return variable_is("LOCAL_WORLD_SIZE", variable("WORLD_SIZE"));
}

static bool torchrun_is_local(const struct job *job)
{
    const char *master = variable("MASTER_ADDR");
    /* A coordinator may bring in ranks for which the master is another host. */
    return !master || names_loopback(master) || torchrun_has_one_node() ||
           (!variable("LOCAL_WORLD_SIZE") && !job->coordinator && names_this_host(master));
}

static bool is_uuid(const char *id)
{
    return id && strlen(id) == 36 && strspn(id, "0123456789abcdef-") == 36;
}

static bool is_at(const char *coordinator, const char *host)
{
    size_t length = strlen(host);
    coordinator += *coordinator == '[';
    return strncmp(coordinator, host, length) == 0 && strchr(":]", coordinator[length]);
}

/* The master's port belongs to one job only at one address, in one network namespace. This adds
 * whichever of those the place where the ranks meet does not imply. */
static void add_masters_place(const struct job *job, struct text *name)
{
    const char *master = variable("MASTER_ADDR");
    const char *coordinator = job->coordinator;
    if (!job->is_local) {
        if (coordinator && !is_at(coordinator, master) &&
            (!names_loopback(coordinator) || job->site->has_own_network))
            add_part(name, "@", "MASTER_ADDR");
        return;
    }
    /* The first of several nodes may call itself localhost, and must choose as the others do. */
    bool meets_elsewhere = coordinator && !names_loopback(coordinator) &&
                           (torchrun_has_one_node() || !variable("LOCAL_WORLD_SIZE"));
    if (meets_elsewhere || job->site->has_own_network) {
        text_add(name, "@");
        add_boot_id(name);
        text_add(name, "-%" PRIx64, namespace_id("net"));
    }
}

static void torchrun_name(const struct job *job, struct text *name)
{
    const char *id = variable("TORCHELASTIC_RUN_ID");
    text_set(name, "torch");
    add_part(name, "-", "TORCHELASTIC_RUN_ID");
    add_part(name, "-", "MASTER_PORT");
    /* Each node's agent counts only the restarts that it caused, so nodes need not agree. */
    if (variable_is("GROUP_WORLD_SIZE", "1"))
        add_part(name, "-r", "TORCHELASTIC_RESTART_COUNT");
    bool on_one_host = job->is_local || (job->coordinator && names_loopback(job->coordinator));
    if (!id && job->lender && on_one_host)
        text_add(name, "@%.80s", job->lender); /* set by hand, so nothing need hold the port */
    else if (variable("MASTER_ADDR") && !is_uuid(id))
        add_masters_place(job, name);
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

static bool slurm_is_local(const struct job *job)
{
    (void)job;
    return variable_is("SLURM_STEP_NUM_NODES", "1");
}

static void slurm_name(const struct job *job, struct text *name)
{
    (void)job;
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

static bool open_mpi_is_local(const struct job *job)
{
    (void)job;
    return variable_is("OMPI_COMM_WORLD_LOCAL_SIZE", variable("OMPI_COMM_WORLD_SIZE"));
}

/* The namespace is a short hash of mpirun's host name and pid, which containers may share. The key
 * is random. */
static void open_mpi_name(const struct job *job, struct text *name)
{
    text_set(name, "openmpi");
    add_part(name, "-", "PMIX_NAMESPACE");
    const char *key = variable("OMPI_MCA_orte_precondition_transports");
    if (key && job->is_local && job->site->has_own_pids)
        text_add(name, "@%.12s", key);
}

static bool mpich_is_local(const struct job *job)
{
    (void)job;
    return variable_is("MPI_LOCALNRANKS", variable("PMI_SIZE"));
}

/* The process that made the rank's PMI socket, or zero. */
static int hydra_proxy(void)
{
    struct ucred proxy;
    socklen_t bytes = sizeof(proxy);
    uint64_t fd;
    bool known = variable("PMI_FD") && parse_number(variable("PMI_FD"), &fd) && fd <= INT_MAX &&
                 getsockopt((int)fd, SOL_SOCKET, SO_PEERCRED, &proxy, &bytes) == 0;
    return known ? proxy.pid : 0;
}

/* Hydra exports no job id. On one host its proxy's pid stands for it, and otherwise the address of
 * mpiexec, which every proxy is given. */
static void mpich_name(const struct job *job, struct text *name)
{
    int proxy = job->is_local ? hydra_proxy() : 0;
    text_set(name, "mpich");
    if (proxy) {
        text_add(name, "-%d", proxy);
        if (job->site->has_own_pids)
            text_add(name, "@%" PRIx64, namespace_id("pid"));
        return;
    }
    if (!job->is_local)
        add_part(name, "-", "SLURM_JOB_ID");
    struct text address = {0};
    for (struct ancestor ancestor = {0}; !address.length && ancestor_next(&ancestor);)
        if (strcmp(ancestor.program, "hydra_pmi_proxy") == 0 &&
            ancestor_option(&ancestor, "--control-port", &address))
            text_add(name, "@%.80s", address.chars);
}

static const struct launcher launchers[LAUNCHERS] = {
    [COLLCTL] = {"COLLD_RANK", "COLLD_SIZE", {NULL}, {NULL}, collctl_name, always, NULL},
    [TORCHRUN] = {"RANK",
                  "WORLD_SIZE",
                  {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE"},
                  {NULL},
                  torchrun_name,
                  torchrun_is_local,
                  torchrun_meet},
    [OPEN_MPI] = {"OMPI_COMM_WORLD_RANK",
                  "OMPI_COMM_WORLD_SIZE",
                  {"PMIX_NAMESPACE"},
                  {"mpirun", "orte", "prte", "mpiexec.openmpi"},
                  open_mpi_name,
                  open_mpi_is_local,
                  mpi_meet},
    [MPICH] =
        {"PMI_RANK", "PMI_SIZE", {NULL}, {"hydra_pmi_proxy"}, mpich_name, mpich_is_local, mpi_meet},
    /* Not SLURM_NTASKS, which a batch script has too although it is a single process. */
    [SLURM] = {"SLURM_PROCID",
               "SLURM_STEP_NUM_TASKS",
               {"SLURM_JOB_ID", "SLURM_STEP_ID"},
               {"slurmstepd"},
               slurm_name,
               slurm_is_local,
               slurm_meet},
};

/* ---- Which launcher started this process ---- */

static unsigned launchers_present(void)
{
    unsigned present = variable("COLLD_RANK") || variable("COLLD_SIZE") ? ONLY(COLLCTL) : 0;
    for (unsigned id = 0; id < LAUNCHERS; id++)
        if (variable(launchers[id].rank) && variable(launchers[id].size))
            present |= ONLY(id);
    /* `srun --mpi=pmi2` sets Hydra's rank and size as well as its own, which say more. */
    if ((present & ONLY(SLURM)) && variable("PMI_JOBID") && !variable("MPI_LOCALNRANKS"))
        present &= ~ONLY(MPICH);
    return present;
}

bool launcher_is_present(void)
{
    return launchers_present();
}

/* Whether the launcher gave this process its rank by way of the ancestor. */
static bool came_through(unsigned id, const struct ancestor *ancestor)
{
    const struct launcher *launcher = &launchers[id];
    bool is_run = id == COLLCTL && is_run_name(variable("COLLD_GROUP"));
    const char *names[] = {launcher->rank, launcher->size, launcher->stamps[0], launcher->stamps[1],
                           is_run ? "COLLD_GROUP" : NULL};
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
        if (names[i] && variable(names[i]) && !ancestor_shares(ancestor, names[i]))
            return false;
    return true;
}

static unsigned launchers_named(const char *program)
{
    unsigned named = 0;
    for (unsigned id = 0; id < LAUNCHERS; id++)
        for (size_t i = 0; i < sizeof(launchers[id].programs) / sizeof(char *); i++) {
            const char *prefix = launchers[id].programs[i];
            if (prefix && strncmp(program, prefix, strlen(prefix)) == 0)
                named |= ONLY(id);
        }
    return named;
}

static bool are_several(unsigned set)
{
    return set & (set - 1);
}

/* Launchers nest, and pass each other's variables on. An ancestor that has one launcher's rank but
 * not another's stands between the two, and the one that it has is the outer. */
static unsigned innermost(unsigned rivals)
{
    unsigned starter = 0;
    for (struct ancestor ancestor = {0}; are_several(rivals) && ancestor_next(&ancestor);) {
        unsigned outer = 0;
        for (unsigned id = 0; id < LAUNCHERS; id++)
            if ((rivals & ONLY(id)) && came_through(id, &ancestor))
                outer |= ONLY(id);
        if (outer != rivals)
            rivals &= ~outer;
        if (!outer && !starter)
            starter = launchers_named(ancestor.program);
    }
    /* Variables that were forwarded from another host arrive together with the launcher's own. So
     * do those that a script exported before its `exec`, and those may be meant. */
    return (rivals & starter) && !(rivals & SET_BY_HAND_TOO) ? rivals & starter : rivals;
}

static const char *or_empty(const char *value)
{
    return value ? value : "";
}

static void add_identity(struct text *text, const struct launcher *launcher)
{
    text_add(text, "%s=%.20s %s=%.20s", launcher->rank, or_empty(variable(launcher->rank)),
             launcher->size, or_empty(variable(launcher->size)));
}

static const struct launcher *find_launcher(struct text *why)
{
    unsigned rivals = innermost(launchers_present());
    if (!rivals) {
        text_set(why,
                 "COLLD_RANK is not set, nor any other launcher's rank; start the program with "
                 "`collctl run -n N -- PROGRAM`, torchrun, srun or mpirun");
        return NULL;
    }
    const struct launcher *first = &launchers[__builtin_ctz(rivals)];
    for (unsigned id = 0; id < LAUNCHERS; id++) {
        const struct launcher *other = &launchers[id];
        if (!(rivals & ONLY(id)) || other == first ||
            (variable_is(first->rank, variable(other->rank)) &&
             variable_is(first->size, variable(other->size))))
            continue;
        text_set(why, "two launchers' variables disagree, ");
        add_identity(why, first);
        text_add(why, " against ");
        add_identity(why, other);
        text_add(why, ", and nothing shows which launcher started this process; unset the pair "
                      "that is left over");
        return NULL;
    }
    return first;
}

/* ---- What it says ---- */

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

/* An outer `collctl run` has named a group and a coordinator for its own ranks. Its private daemons
 * need that coordinator, but a host's daemon is not where a job on several hosts meets. */
static struct job describe_job(const struct launcher *launcher, const struct launch_site *site)
{
    struct job job = {.site = site, .coordinator = variable("COLLD_COORDINATOR")};
    if (launcher != &launchers[COLLCTL] && variable("COLLD_RANK") &&
        is_run_name(variable("COLLD_GROUP")))
        job.lender = variable("COLLD_GROUP");
    if (job.lender && variable_is("COLLD_COORDINATOR", site->daemon_address) &&
        !names_loopback(site->daemon_address))
        job.coordinator = NULL;
    if (site->coordinator)
        job.coordinator = *site->coordinator ? site->coordinator : NULL;
    job.is_local = launcher->is_local(&job);
    return job;
}

int launcher_rank(void)
{
    struct text why;
    const struct launcher *launcher = find_launcher(&why);
    int rank;
    return launcher && read_number(launcher->rank, &rank, &why) ? rank : -1;
}

bool launcher_read(struct launched *launched, const struct launch_site *site, struct text *why)
{
    const struct launcher *launcher = find_launcher(why);
    *launched = (struct launched){0};
    if (!launcher)
        return false;
    if (launcher == &launchers[COLLCTL] && variable_is(launcher->rank, "any"))
        launched->rank = -1;
    else if (!read_number(launcher->rank, &launched->rank, why) ||
             !read_number(launcher->size, &launched->size, why))
        return false;
    struct job job = describe_job(launcher, site);
    if (variable("COLLD_GROUP") && !job.lender)
        text_set(&launched->name, "%s", variable("COLLD_GROUP"));
    else
        launcher->name(&job, &launched->name);
    if (job.coordinator) {
        text_set(&launched->coordinator, "%s", job.coordinator);
    } else if (!site->coordinator && launched->size > 1 && !job.is_local &&
               !launcher->meet(&launched->coordinator)) {
        text_set(why, "the ranks are on several hosts, and their launcher names none to meet at; "
                      "set COLLD_COORDINATOR to one of them for all ranks");
        return false;
    }
    return true;
}
