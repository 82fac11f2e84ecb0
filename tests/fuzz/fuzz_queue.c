/* Queue entries: the ranks of a group write anything into the memory that they share. */
#include "daemon/base/util.h"
#include "proto/journal.h"
#include "tests/fuzz/rig.h"

enum { SUBMIT, SERVE, SCRIBBLE, DISCONNECT, WAIT, JOURNAL };

static void begin(struct bytes setup)
{
    uint8_t choice = take_byte(&setup);
    uint32_t size = choice % RIG_CLIENTS + 1;
    for (uint32_t rank = 0; rank < size; rank++) {
        rig_hello(rank);
        rig_alloc(rank, 1 << 20);
        rig_join(rank, rank, size, choice >= 128 ? COLLD_REPRODUCIBLE : 0);
    }
    REQUIRE(!list_empty(&rig_context()->workers->engine.groups));
}

/* Both ranks are in a barrier on the board. One asks for a deadline, and one submits a call. */
static void write_journal_seed(enum journal_phase phase, uint8_t ending)
{
    struct journal_record record = {.shape.kind = CALL_BARRIER};
    seed_begin(1);
    for (uint8_t rank = 0; rank < 2; rank++) {
        seed_step(JOURNAL);
        seed_add((uint8_t[]){rank, JOURNAL_PHASES + phase, phase == JOURNAL_ENDED, rank}, 4);
        seed_add(&record, sizeof(record));
    }
    seed_step(SUBMIT);
    seed_byte(0);
    seed_add(&(struct queue_entry){.flags = ENTRY_NOTICE, .timeout_ms = 1000},
             sizeof(struct queue_entry));
    seed_step(SUBMIT);
    seed_byte(1);
    seed_entry(CALL_BARRIER, 1, 2, 0);
    seed_step(ending);
    seed_byte(20);
    seed_end();
}

static void write_seeds(void)
{
    for (unsigned phase = JOURNAL_ENDED; phase <= JOURNAL_UNDER_WAY; phase++) {
        write_journal_seed(phase, DISCONNECT);
        write_journal_seed(phase, WAIT);
    }
    for (unsigned kind = CALL_BARRIER; kind < CALL_RECV; kind++) {
        for (unsigned variant = 0; variant < ENTRY_VARIANTS; variant++) {
            seed_begin(1);
            for (uint8_t rank = 0; rank < 2; rank++) {
                seed_step(SUBMIT);
                seed_byte(rank);
                seed_entry(kind == CALL_SEND && rank ? CALL_RECV : kind, rank, 2, variant);
            }
            for (uint8_t turn = 0; turn < 4; turn++) {
                seed_step(SERVE);
                seed_byte(turn);
            }
            seed_step(SCRIBBLE + variant % 3);
            seed_add("\x14\0\xff\xff", 4);
            seed_end();
        }
    }
}

static void (*const actions[])(struct bytes) = {
    [SUBMIT] = action_submit,         [SERVE] = action_serve, [SCRIBBLE] = action_scribble,
    [DISCONNECT] = action_disconnect, [WAIT] = action_wait,   [JOURNAL] = action_journal};

const struct target target = {begin, actions, COUNT_OF(actions), rig_reset, write_seeds};
