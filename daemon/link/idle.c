/* Closing links that nothing uses.
 *
 * Either end may find a use for the link at any moment, so one asks and the other decides. The
 * asker goes on as ever meanwhile. If the other agrees, it reads no further, and whatever the asker
 * has written since its question goes on a new link. */
#include "daemon/link/hub.h"

void link_check_idle(struct link *link, uint64_t now)
{
    const struct mesh *mesh = link->hub->mesh;
    struct wire *wire = &link->wire;
    if (wire->used) {
        wire->used = false;
        link->idle_since = now;
    }
    if (!mesh->idle_timeout || now < link->idle_since + mesh->idle_timeout ||
        mesh->self->id > link->name.daemon || link->state != LINK_OPEN || !wire->resumes ||
        wire->asking)
        return;
    link->idle_since = now;
    if (wire_is_idle(wire)) {
        wire_ask_to_close(wire);
        link_mark_dirty(link);
    }
}

void link_forgotten(struct link *link)
{
    struct wire *wire = &link->wire;
    if (!wire->asking) {
        link_fail(link);
        return;
    }
    wire_restart(wire);
    if (wire_is_idle(wire)) {
        link_fail(link); /* which concerns no group and no transfer */
        return;
    }
    link_disconnect(link);
    link_begin(link);
    link->dial_at = 0;
    link_mark_dirty(link);
}
