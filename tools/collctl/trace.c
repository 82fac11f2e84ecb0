#include "tools/collctl/trace.h"

#include <stdlib.h>
#include <string.h>

#include "proto/support/phrases.h"
#include "tools/collctl/collctl.h"

/* Slices on one thread must nest, so calls that overlap go on more rows. A track has no more spans
 * than this. */
#define ROWS_MAX 512

struct writer {
    json_t *events;
    uint64_t origin;
    int process, threads;
};

static void add_name(struct writer *writer, const char *what, int thread, struct text *name)
{
    text_clean(name->chars);
    json_array_append_new(writer->events,
                          json_pack("{ss ss si si s{ss}}", "ph", "M", "name", what, "pid",
                                    writer->process, "tid", thread, "args", "name", name->chars));
}

static json_t *add_slice(struct writer *writer, int thread, const char *name, uint64_t start,
                         uint64_t length)
{
    json_t *slice = json_pack("{ss ss si si sf sf}", "ph", "X", "name", name, "pid",
                              writer->process, "tid", thread, "ts",
                              (double)(start - writer->origin) / 1e3, "dur", (double)length / 1e3);
    json_array_append_new(writer->events, slice);
    return slice;
}

static void add_span(struct writer *writer, int thread, const Colld__V1__Span *span)
{
    const char *outcome = span->in_flight ? "in flight" : span->failed ? "failed" : "succeeded";
    json_object_set_new(
        add_slice(writer, thread, span->call, span->start_ns, span->wait_ns + span->run_ns), "args",
        json_pack("{sI ss ss*}", "bytes", (json_int_t)span->bytes, "outcome", outcome, "site",
                  *span->site ? span->site : NULL));
    if (span->wait_ns)
        add_slice(writer, thread, "waiting", span->start_ns, span->wait_ns);
    if (span->run_ns)
        add_slice(writer, thread, "running", span->start_ns + span->wait_ns, span->run_ns);
}

static int by_start(const void *left, const void *right)
{
    uint64_t a = (*(Colld__V1__Span *const *)left)->start_ns;
    uint64_t b = (*(Colld__V1__Span *const *)right)->start_ns;
    return (a > b) - (a < b);
}

static void add_row(struct writer *writer, const Colld__V1__Track *track, int row)
{
    struct text name = {0};
    phrase_global_rank(&name, track->has_global_rank ? &track->global_rank : NULL, track->rank,
                       track->pid, track->host);
    if (row)
        text_add(&name, ", row %d", row + 1);
    add_name(writer, "thread_name", ++writer->threads, &name);
}

static void add_track(struct writer *writer, const Colld__V1__Track *track)
{
    uint64_t busy_until[ROWS_MAX] = {0};
    int first = writer->threads + 1;
    add_row(writer, track, 0);
    if (track->n_spans)
        qsort(track->spans, track->n_spans, sizeof(Colld__V1__Span *), by_start);
    for (size_t i = 0; i < track->n_spans; i++) {
        const Colld__V1__Span *span = track->spans[i];
        int row = 0;
        while (row < ROWS_MAX - 1 && busy_until[row] > span->start_ns)
            row++;
        if (first + row > writer->threads)
            add_row(writer, track, row);
        busy_until[row] = span->start_ns + span->wait_ns + span->run_ns;
        add_span(writer, first + row, span);
    }
}

void trace_print(const Colld__V1__TraceReply *trace)
{
    struct writer writer = {.events = json_array(), .origin = UINT64_MAX};
    for (size_t t = 0; t < trace->n_tracks; t++)
        for (size_t i = 0; i < trace->tracks[t]->n_spans; i++)
            if (trace->tracks[t]->spans[i]->start_ns < writer.origin)
                writer.origin = trace->tracks[t]->spans[i]->start_ns;
    for (size_t t = 0; t < trace->n_tracks; t++) {
        const Colld__V1__Track *track = trace->tracks[t];
        if (!t || strcmp(track->group_id, trace->tracks[t - 1]->group_id) != 0) {
            struct text name = {0};
            phrase_group(&name, track->group, track->description, track->group_id);
            writer.process = ++writer.threads; /* viewers take equal ids for a main thread */
            add_name(&writer, "process_name", writer.process, &name);
        }
        add_track(&writer, track);
    }
    json_t *whole = json_pack("{so ss}", "traceEvents", writer.events, "displayTimeUnit", "ns");
    json_print(whole, JSON_COMPACT | JSON_REAL_PRECISION(15));
}
