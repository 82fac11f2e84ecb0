/* With a parent group the coordinator knows whom it waits for, so it asks their daemons whether
 * they are still there. A split or a growth fails without one of them, and a shrink goes on.
 * Newcomers are not among them: the ranks here are those below the formation's `required`. */
#pragma once

#include "daemon/forming/formation.h"

enum awaited_verdict { AWAITED_WAIT, AWAITED_COMPLETE, AWAITED_FAILED };

/* Whether a claim's parent fits its parent. */
bool awaited_accepts(const PeerClaim *message, const struct roster *parent);
/* For the formation's first claim. `changed` runs whenever there is news of a rank. */
struct awaited_ranks *awaited_new(struct formation *formation, const struct claim *first,
                                  void (*changed)(struct formation *formation));
void awaited_free(struct awaited_ranks *awaited);
struct roster *awaited_parent(const struct awaited_ranks *awaited);
/* A rank's claim has been answered. */
void awaited_dismiss(struct awaited_ranks *awaited, uint32_t rank);
/* A claim has been placed. */
void awaited_admit(struct awaited_ranks *awaited, const PeerClaim *message);
/* Stops waiting for a rank, unless it claims again. `how` is a literal that ends a sentence. */
void awaited_give_up(struct awaited_ranks *awaited, uint32_t rank, const char *how);
/* A placed claim that another rank has excluded, or NULL. The caller must answer it. */
struct claim *awaited_take_excluded(struct awaited_ranks *awaited, struct text *why);
enum awaited_verdict awaited_judge(const struct awaited_ranks *awaited, struct text *why);
