#include "proto/support/polling.h"

#include <sys/prctl.h>

/* Credit and debt end at this many limits, so neither a good past nor one long stall lasts. */
#define MEMORY 4
/* This many successes pay for one stretch in vain. */
#define SUCCESSES 8

#define NAP_MIN_NS 20000
#define NAP_MAX_NS 1000000
#define NAP_DIVISOR 2048
/* The kernel's default would add 50 us to every nap. */
#define TIMER_SLACK_NS 1000

static void book(struct polling *polling, int64_t amount)
{
    int64_t most = (int64_t)polling->limit * MEMORY;
    int64_t credit = polling->credit + amount;
    polling->credit = credit > most ? most : credit < -most ? -most : credit;
}

bool polling_goes_on(struct polling *polling, uint64_t now)
{
    if (!polling->since) {
        uint64_t earned = (now - polling->credited_at) / POLLING_SHARE;
        polling->credited_at += earned * POLLING_SHARE;
        book(polling, (int64_t)earned);
        polling->since = polling->credit > 0 ? now : 0;
    } else if (now - polling->since >= polling->limit) {
        polling_give_up(polling, now);
    }
    return polling->since;
}

void polling_succeed(struct polling *polling, uint64_t now)
{
    if (polling->since && now - polling->since < polling->limit) {
        book(polling, (int64_t)polling->limit / SUCCESSES);
        polling->since = 0;
    }
    polling_give_up(polling, now); /* it lost its core meanwhile, and a sleeper would have woken */
}

void polling_give_up(struct polling *polling, uint64_t now)
{
    if (polling->since)
        book(polling, -(int64_t)(now - polling->since));
    polling->since = 0;
}

uint64_t polling_nap(uint64_t waited)
{
    uint64_t nap = waited / NAP_DIVISOR;
    return nap < NAP_MIN_NS ? NAP_MIN_NS : nap > NAP_MAX_NS ? NAP_MAX_NS : nap;
}

void polling_sharpen_naps(void)
{
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
}
