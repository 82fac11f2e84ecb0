#include "daemon/net/resolver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "proto/support/descriptor.h"
#include "proto/support/thread.h"

/* An outcome stands for once or twice this, at random, so that hosts do not ask in step. */
#define KEPT SECOND
#define KEPT_MAX 256

struct lookup {
    struct list node, requests;
    uint64_t expires; /* NEVER until the control thread has seen it finish */
    int family;
    uint32_t uid; /* who asked first */
    struct resolution resolution;

    /* Under the lock. Of the thread and the resolver, the last to let go frees it. */
    struct resolver *resolver;
    bool finished;
    char name[];
};

/* It is static because a thread may outlive its resolver. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void collect(struct lookup *lookup, const struct addrinfo *found, bool preferred)
{
    struct resolution *resolution = &lookup->resolution;
    for (; found && resolution->count < RESOLVER_ADDRESSES_MAX; found = found->ai_next)
        if ((found->ai_family == lookup->family) == preferred)
            resolution->addresses[resolution->count++] = address_from(found->ai_addr);
}

static void *look_up(void *argument)
{
    struct lookup *lookup = argument;
    struct addrinfo *found;
    int error =
        getaddrinfo(lookup->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    lookup->resolution.failure = gai_strerror(error);
    if (!error) {
        collect(lookup, found, true);
        collect(lookup, found, false);
        freeaddrinfo(found);
    }
    pthread_mutex_lock(&lock);
    lookup->finished = true;
    if (lookup->resolver)
        uv_async_send(&lookup->resolver->wake);
    else
        free(lookup);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void let_go(struct lookup *lookup)
{
    list_remove(&lookup->node);
    pthread_mutex_lock(&lock);
    lookup->resolver = NULL;
    if (lookup->finished)
        free(lookup);
    pthread_mutex_unlock(&lock);
}

static void on_wake(uv_async_t *wake)
{
    list_each (node, &container_of(wake, struct resolver, wake)->lookups) {
        struct lookup *lookup = container_of(node, struct lookup, node);
        pthread_mutex_lock(&lock);
        bool is_news = lookup->finished && lookup->expires == NEVER;
        pthread_mutex_unlock(&lock);
        if (!is_news)
            continue;
        uint64_t jitter;
        random_bytes(&jitter, sizeof(jitter));
        lookup->expires = clock_now() + KEPT + jitter % KEPT;
        while (!list_empty(&lookup->requests)) {
            struct resolver_request *request =
                list_take(&lookup->requests, struct resolver_request, node);
            request->done(request, &lookup->resolution);
        }
    }
}

/* Also forgets what is too old or too much. */
static struct lookup *find(struct resolver *resolver, const char *name)
{
    uint64_t now = clock_now();
    uint32_t kept = 0;
    list_each (node, &resolver->lookups) {
        struct lookup *lookup = container_of(node, struct lookup, node);
        if (lookup->expires != NEVER && (now >= lookup->expires || ++kept > KEPT_MAX))
            let_go(lookup);
        else if (strcmp(lookup->name, name) == 0)
            return lookup;
    }
    return NULL;
}

static bool has_room(const struct resolver *resolver, uint32_t uid)
{
    uint64_t taken = 0;
    list_each (node, &resolver->lookups) {
        const struct lookup *lookup = container_of(node, struct lookup, node);
        if (lookup->expires == NEVER)
            taken += lookup->uid == uid ? 2 : 1;
    }
    return taken < min_u64(RESOLVER_LOOKUPS_MAX, descriptor_share(32));
}

static struct lookup *start(struct resolver *resolver, const char *name, uint32_t uid)
{
    struct lookup *lookup = xmalloc(sizeof(*lookup) + strlen(name) + 1);
    *lookup = (struct lookup){
        .expires = NEVER, .family = resolver->family, .uid = uid, .resolver = resolver};
    memcpy(lookup->name, name, strlen(name) + 1);
    list_init(&lookup->requests);
    if (thread_start_detached("colld-lookup", look_up, lookup)) {
        free(lookup);
        return NULL;
    }
    list_push(&resolver->lookups, &lookup->node);
    return lookup;
}

void resolver_ask(struct resolver *resolver, const char *name, struct resolver_request *request)
{
    struct lookup *lookup = find(resolver, name);
    if (!lookup && has_room(resolver, request->uid))
        lookup = start(resolver, name, request->uid);
    if (!lookup)
        request->done(request, &(struct resolution){.failure = "too many lookups are under way"});
    else if (lookup->expires == NEVER)
        list_push(&lookup->requests, &request->node);
    else
        request->done(request, &lookup->resolution);
}

void resolver_open(struct resolver *resolver, uv_loop_t *loop, int family)
{
    resolver->family = family;
    list_init(&resolver->lookups);
    uv_async_init(loop, &resolver->wake, on_wake);
}

void resolver_close(struct resolver *resolver)
{
    list_each (node, &resolver->lookups)
        let_go(container_of(node, struct lookup, node));
    uv_close((uv_handle_t *)&resolver->wake, NULL);
}
