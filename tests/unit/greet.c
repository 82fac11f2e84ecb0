/* Whom the data port admits. */
#include <sys/resource.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"
#include "tests/support/suite.h"

#define DESCRIPTORS 64

static const char *objection(struct mesh *mesh, uint64_t resumed_id)
{
    struct link_challenge challenge = {0};
    struct {
        struct link_hello hello;
        struct link_position position;
    } answer = {{.magic = LINK_MAGIC, .protocol = PEER_PROTOCOL}, {.id = 1, .peer_id = resumed_id}};
    link_prove(mesh->self->link_key, &challenge, &answer.hello, answer.hello.proof);
    return link_listener_protocol.check(&mesh->listener, &challenge, &answer);
}

START_TEST(links_that_are_cut_count_towards_the_limit_and_may_resume)
{
    static struct worker worker;
    static struct host self;
    struct mesh mesh;
    ck_assert_int_eq(uv_loop_init(&worker.loop), 0);
    list_init(&worker.outputs);
    mesh_init(&mesh, &self, SECOND, NULL, &worker, 1);
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, before.rlim_max}), 0);

    for (uint64_t daemon = 0; daemon < DESCRIPTORS / 2; daemon++) {
        ck_assert_ptr_null(objection(&mesh, 0));
        link_new(mesh.hubs, (struct link_name){daemon, .index = 1});
    }
    ck_assert_ptr_nonnull(objection(&mesh, 0));
    ck_assert_ptr_null(objection(&mesh, 1));
    while (!list_empty(&mesh.hubs->links)) {
        link_fail(list_first(&mesh.hubs->links, struct link, node));
        ck_assert_ptr_null(objection(&mesh, 0));
    }

    setrlimit(RLIMIT_NOFILE, &before);
    uv_close((uv_handle_t *)&mesh.hubs->tick, NULL);
    uv_run(&worker.loop, UV_RUN_DEFAULT);
    uv_loop_close(&worker.loop);
    mesh_fini(&mesh);
}
END_TEST

SUITE(greet)
{
    tcase_add_test(tests, links_that_are_cut_count_towards_the_limit_and_may_resume);
}
