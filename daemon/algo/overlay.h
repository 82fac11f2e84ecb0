/* Recursive doubling: the pattern in which a group's daemons agree, and watch each other.
 *
 * With P the largest power of two not above H hosts, the first H - P pairs fold into one host each.
 * The P that remain exchange with the partner at distance 1, 2, 4 and so on, and the folded hosts
 * get the result. What a host knows always comes from consecutive hosts.
 *
 * Cost: log2(P) stages, and two more if H > P; as many links per host, plus one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define STAGES_MAX 18

struct stage {
    uint32_t peer;
    bool sends, receives;
    bool final;     /* what is received is the whole result */
    bool announces; /* `peer` is this host's child in the tree that spreads news from host 0 */
};

struct overlay {
    uint32_t count;
    struct stage stages[STAGES_MAX];
};

void overlay_init(struct overlay *overlay, uint32_t hosts, uint32_t host);
/* The hosts, `*first` to `*last`, that `host` has heard from when it enters a stage. */
void overlay_known(uint32_t hosts, uint32_t host, uint32_t stage, uint32_t *first, uint32_t *last);
/* The stages on the longest path. */
uint32_t overlay_depth(uint32_t hosts);
