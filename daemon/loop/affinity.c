#include "daemon/loop/affinity.h"

#include <sched.h>
#include <stdatomic.h>

#include "daemon/base/util.h"

/* A move takes tens of microseconds, so it is only worth it in a run of work this long. */
#define LOOK_INTERVAL (500 * MICROSECOND)
/* A look that comes this late, this soon after a move, shows that the new CPU has a thread that
 * does not yield. Sharing with a worker is far better, so it goes back, and stays for a while. */
#define LATE (500 * MICROSECOND)
#define TRIAL (20 * MILLISECOND)
#define REST (200 * MILLISECOND)

int affinity_pin(pthread_attr_t *attributes, uint32_t index, const cpu_set_t *cpus)
{
    uint32_t skip = index % (uint32_t)CPU_COUNT(cpus);
    size_t cpu = 0;
    while (!CPU_ISSET(cpu, cpus) || skip--)
        cpu++;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    return pthread_attr_setaffinity_np(attributes, sizeof(one), &one);
}

static void find_taken(const struct affinity *affinity, cpu_set_t *taken)
{
    CPU_ZERO(taken);
    for (const struct affinity *other = affinity->earlier; other; other = other->earlier) {
        int cpu = atomic_load_explicit(&other->cpu, memory_order_relaxed);
        if (cpu != AFFINITY_ASLEEP)
            CPU_SET((size_t)cpu, taken);
    }
}

/* Moves onto the CPUs that are taken, or else off them. */
static bool move(const cpu_set_t *taken, bool onto)
{
    cpu_set_t allowed;
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof(allowed), &allowed))
        return false;
    CPU_AND(&cpus, &allowed, taken);
    if (!onto)
        CPU_XOR(&cpus, &cpus, &allowed);
    return CPU_COUNT(&cpus) && sched_setaffinity(0, sizeof(cpus), &cpus) == 0 &&
           sched_setaffinity(0, sizeof(allowed), &allowed) == 0;
}

void affinity_look(struct affinity *affinity, uint64_t now)
{
    cpu_set_t taken;
    find_taken(affinity, &taken);
    bool crowded = CPU_ISSET((size_t)sched_getcpu(), &taken) && now >= affinity->resting_until;
    if (now < affinity->trial_until && affinity->due && now - affinity->due > LATE) {
        affinity->trial_until = 0;
        affinity->resting_until = now + REST;
        move(&taken, true);
    } else if (crowded && affinity->crowded && move(&taken, false)) {
        affinity->trial_until = now + TRIAL;
    }
    affinity->crowded = crowded && !affinity->crowded;
    affinity->due = now + LOOK_INTERVAL;
    atomic_store_explicit(&affinity->cpu, sched_getcpu(), memory_order_relaxed);
}

void affinity_sleep(struct affinity *affinity)
{
    affinity->crowded = false;
    affinity->due = 0;
    atomic_store_explicit(&affinity->cpu, AFFINITY_ASLEEP, memory_order_relaxed);
}
