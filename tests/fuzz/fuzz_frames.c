/* Data frames: a link gets any bytes, in any pieces, while its own transfers come and go,
 * and while it is resumed, closed and restarted. Every transfer must be handed back exactly once.
 */
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/link/wire.h"
#include "tests/fuzz/script.h"

#define CHUNK_MAX 3000

enum { RECEIVE, TRANSFER, CANCEL, WRITE, RESUME, POST };

static struct wire wire;
static bool failed;
static struct bytes incoming;
static size_t piece, room, outstanding;

static ssize_t on_read(struct wire *from, const struct iovec *parts, int count)
{
    (void)from;
    size_t got = 0;
    for (int i = 0; i < count; i++) {
        size_t size = min_u64(min_u64(parts[i].iov_len, incoming.size), piece - got);
        take(&incoming, parts[i].iov_base, size);
        got += size;
    }
    return (ssize_t)got;
}

static ssize_t on_write(struct wire *to, const struct iovec *parts, int count)
{
    (void)to;
    size_t written = 0;
    for (int i = 0; i < count; i++) {
        size_t size = min_u64(parts[i].iov_len, room - written);
        hash_bytes(parts[i].iov_base, size); /* reads it all */
        written += size;
    }
    room -= written;
    return (ssize_t)written;
}

static bool on_deliver(struct wire *from, const void *message, size_t bytes)
{
    wire_post(from, FRAME_MESSAGE, &(struct iovec){(void *)message, bytes}, 1);
    return bytes >= sizeof(struct message_header);
}

static void on_finished(struct wire *from, struct transfer *transfer)
{
    (void)from;
    outstanding--;
    free(transfer->error);
    free(transfer->data);
    free(transfer);
}

static void begin(struct bytes setup)
{
    static const struct wire_hooks hooks = {
        .read = on_read, .write = on_write, .deliver = on_deliver, .finished = on_finished};
    uint8_t options = take_byte(&setup);
    wire_init(&wire, &hooks, options & 1);
    wire.resumes = options & 2;
    wire.copy_limit = wire.resumes && options & 4 ? CHUNK_MAX / 2 : 0;
    failed = false;
}

static void receive(struct bytes argument)
{
    piece = take_byte(&argument);
    piece = piece ? piece : SIZE_MAX;
    for (incoming = argument; incoming.size && !failed;)
        failed = wire_read(&wire) == WIRE_FAILED;
    REQUIRE(!failed || *wire.failure);
    if (failed && wire.closed && wire.asking) {
        wire_restart(&wire);
        failed = false;
    }
}

static void start_transfer(struct bytes argument)
{
    if (failed || !wire.carries_chunks)
        return;
    struct transfer *transfer = xcalloc(1, sizeof(*transfer));
    transfer->sends = take_byte(&argument) & 1;
    take(&argument, &transfer->tag, sizeof(transfer->tag));
    transfer->tag.bytes = (transfer->tag.bytes - 1) % CHUNK_MAX + 1;
    transfer->data = xcalloc(1, transfer->tag.bytes);
    transfer->share = (struct fair_item){.flow = transfer->tag.group, .weight = 10};
    outstanding++;
    wire_transfer(&wire, transfer);
}

static void cancel(struct bytes argument)
{
    struct frame_tag tag;
    take(&argument, &tag, sizeof(tag));
    if (!failed)
        wire_cancel(&wire, tag.group, tag.operation);
}

static void write_some(struct bytes argument)
{
    room = take_byte(&argument);
    room = room ? room : SIZE_MAX / 2;
    while (!failed && wire_write(&wire) == WIRE_MORE)
        continue;
}

static void resume(struct bytes argument)
{
    uint16_t ahead;
    take(&argument, &ahead, sizeof(ahead));
    if (!failed && wire.resumes)
        failed = !wire_resume(&wire, wire.confirmed + ahead - 1);
}

static void post(struct bytes argument)
{
    uint8_t what = take_byte(&argument) % 3;
    if (failed || !what || !wire.resumes)
        wire_ping(&wire);
    else if (what == 1)
        wire_announce_pause(&wire, 1);
    else if (!wire.asking && wire_is_idle(&wire))
        wire_ask_to_close(&wire);
}

static void end(void)
{
    wire_fini(&wire);
    REQUIRE(!outstanding);
}

static void seed_frame(uint8_t pieces_of, uint32_t kind, const void *body, uint32_t bytes)
{
    seed_step(RECEIVE);
    seed_byte(pieces_of);
    seed_add(&(struct frame_header){kind, bytes}, sizeof(struct frame_header));
    seed_add(body, bytes);
}

/* A chunk is partly written, the link resumes, and then one of the newer frames comes. */
static void write_resuming_seed(uint32_t kind, uint8_t variant)
{
    struct frame_tag tag = {1, 2, 3, 4, 100};
    uint64_t number = variant & 1 ? 16 : 156;
    seed_begin(3 | (variant & 4));
    seed_step(POST);
    seed_byte(variant & 1 ? 2 : 1);
    if (!(variant & 1)) {
        seed_step(TRANSFER);
        seed_byte(1);
        seed_add(&tag, sizeof(tag));
        seed_frame(0, FRAME_CREDIT, &tag, sizeof(tag));
    }
    seed_step(WRITE);
    seed_byte(90);
    seed_step(RESUME);
    seed_add(&(uint16_t){10}, sizeof(uint16_t));
    if (variant & 2) {
        seed_step(CANCEL);
        seed_add(&tag, sizeof(tag));
    }
    seed_step(WRITE);
    seed_frame(0, kind, &number,
               kind == FRAME_ACK || kind == FRAME_CLOSE ? 8
               : kind == FRAME_PAUSE                    ? 4
                                                        : 0);
    seed_step(WRITE);
    seed_end();
}

static void write_seeds(void)
{
    for (uint32_t kind = FRAME_ACK; kind <= FRAME_CLOSED; kind++)
        for (uint8_t variant = 0; variant < 8; variant++)
            write_resuming_seed(kind, variant);
    static const char chunk[40] = "chunk";
    struct frame_tag tag = {1, 2, 3, 4, sizeof(chunk)};
    for (uint32_t kind = FRAME_MESSAGE; kind <= FRAME_GOODBYE; kind++) {
        for (uint8_t variant = 0; variant < 8; variant++) {
            seed_begin(kind != FRAME_MESSAGE);
            seed_step(TRANSFER);
            seed_byte(variant);
            seed_add(&tag, sizeof(tag));
            seed_frame(variant & 2 ? 7 : 0, kind, &tag, sizeof(tag));
            seed_step(WRITE);
            seed_byte(50);
            if (variant & 4) {
                seed_step(CANCEL);
                seed_add(&tag, sizeof(tag));
            }
            seed_step(RECEIVE);
            seed_byte(0);
            seed_add(chunk, kind == FRAME_DATA ? sizeof(chunk) : 0);
            seed_step(WRITE);
            seed_end();
        }
    }
}

static void (*const actions[])(struct bytes) = {
    [RECEIVE] = receive,  [TRANSFER] = start_transfer, [CANCEL] = cancel,
    [WRITE] = write_some, [RESUME] = resume,           [POST] = post};

const struct target target = {begin, actions, COUNT_OF(actions), end, write_seeds};
