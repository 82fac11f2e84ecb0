/* The emulator's rules for order, contexts, capture and faults. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/emulator/fixture.h"

static _Atomic uint32_t *words;

static CUdeviceptr word(int index)
{
    return (uintptr_t)&words[index];
}

static struct emulator_process *start(bool hostile)
{
    struct emulator *emulator = fixture_start(hostile);
    fixture_use(0);
    OK(MemHostAlloc((void **)&words, 64, 0));
    for (int i = 0; i < 16; i++)
        words[i] = 0;
    return emulator_process(emulator, getpid());
}

static CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(StreamCreate(&stream, flags));
    return stream;
}

static CUstream parked_stream(unsigned flags)
{
    CUstream stream = new_stream(flags);
    OK(StreamWaitValue32(stream, word(0), 1, CU_STREAM_WAIT_VALUE_GEQ));
    return stream;
}

START_TEST(a_copy_reads_its_source_when_it_runs)
{
    CUdeviceptr buffer;
    struct emulator_process *self = start(false);
    OK(MemAlloc(&buffer, 4));
    words[0] = UINT32_MAX; /* which is below 1, as the comparison is cyclic */
    CUstream stream = parked_stream(CU_STREAM_NON_BLOCKING);
    OK(MemcpyAsync(buffer, word(1), 4, stream));
    OK(MemcpyAsync(word(2), buffer, 4, stream));
    OK(StreamWriteValue32(NULL, word(3), 1, 0));
    OK(StreamSynchronize(NULL));
    GIVES(StreamQuery(stream), CUDA_ERROR_NOT_READY);
    words[1] = 7;
    words[0] = 1;
    OK(StreamSynchronize(stream));
    ck_assert_uint_eq(words[2], 7);
    ck_assert(self->streams[0].uploads == 1 && self->streams[0].downloads == 1);
    ck_assert(self->streams[0].bytes == 8 && self->streams[0].copies == 0);
}
END_TEST

START_TEST(a_wait_binds_to_the_event_as_it_is_at_the_call)
{
    CUevent event;
    start(false);
    CUstream early = new_stream(0), late = new_stream(0), parked = parked_stream(0);
    OK(EventCreate(&event, 0));
    OK(StreamWaitEvent(early, event, 0));
    OK(EventRecord(event, parked));
    OK(StreamWaitEvent(late, event, 0));
    OK(StreamSynchronize(early));
    GIVES(EventQuery(event), CUDA_ERROR_NOT_READY);
    OK(EventRecord(event, early));
    OK(EventSynchronize(event));
    GIVES(StreamQuery(late), CUDA_ERROR_NOT_READY);
    words[0] = 1;
    OK(StreamSynchronize(late));
}
END_TEST

/* Work in another context, by the same thread, stands for time passing. */
static void let_time_pass(void)
{
    CUcontext before;
    OK(CtxGetCurrent(&before));
    fixture_use(1);
    for (int i = 0; i < 200; i++) {
        OK(StreamWriteValue32(NULL, word(15), i, 0));
        OK(CtxSynchronize());
    }
    OK(CtxSetCurrent(before));
}

/* In hostile mode any other stream; otherwise the legacy stream, behind a blocking one. */
START_TEST(a_parked_stream_holds_up_others)
{
    start(_i);
    parked_stream(_i ? CU_STREAM_NON_BLOCKING : 0);
    CUstream other = _i ? new_stream(CU_STREAM_NON_BLOCKING) : NULL;
    OK(StreamWriteValue32(other, word(1), 1, 0));
    let_time_pass();
    ck_assert_uint_eq(words[1], 0);
    words[0] = 1;
    OK(StreamSynchronize(other));
    ck_assert_uint_eq(words[1], 1);
}
END_TEST

static void *free_memory(void *buffer)
{
    GIVES(MemFree((uintptr_t)buffer), CUDA_ERROR_INVALID_CONTEXT);
    fixture_use(0);
    words[2] = 1;
    OK(MemFree((uintptr_t)buffer));
    words[1] = 1;
    return NULL;
}

START_TEST(in_hostile_mode_freeing_waits_for_a_parked_stream)
{
    CUdeviceptr buffer;
    pthread_t thread;
    start(true);
    OK(MemAlloc(&buffer, 4));
    parked_stream(CU_STREAM_NON_BLOCKING);
    ck_assert_int_eq(pthread_create(&thread, NULL, free_memory, (void *)buffer), 0);
    AWAIT(words[2]);
    let_time_pass();
    ck_assert_uint_eq(words[1], 0);
    words[0] = 1;
    pthread_join(thread, NULL);
    ck_assert_uint_eq(words[1], 1);
}
END_TEST

START_TEST(handles_belong_to_one_context)
{
    CUevent event;
    start(false);
    CUstream stream = new_stream(0);
    OK(EventCreate(&event, 0));
    fixture_use(1);
    GIVES(StreamWriteValue32(stream, word(0), 1, 0), CUDA_ERROR_INVALID_HANDLE);
    GIVES(EventRecord(event, NULL), CUDA_ERROR_INVALID_HANDLE);
    OK(StreamWaitEvent(NULL, event, 0));
}
END_TEST

START_TEST(a_stale_handle_aborts)
{
    start(false);
    CUstream stream = new_stream(0);
    OK(StreamDestroy(stream));
    fixture_hush();
    cuda->StreamQuery(stream);
}
END_TEST

START_TEST(captured_work_does_not_run)
{
    CUstreamCaptureStatus status;
    CUgraph graph;
    CUdeviceptr buffer;
    start(false);
    CUstream stream = new_stream(0);
    OK(StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(StreamWriteValue32(stream, word(0), 1, 0));
    OK(StreamIsCapturing(stream, &status));
    ck_assert_int_eq(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    GIVES(StreamIsCapturing(NULL, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    OK(StreamEndCapture(stream, &graph));
    OK(StreamSynchronize(stream));
    ck_assert_uint_eq(words[0], 0);
    OK(StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    GIVES(MemAlloc(&buffer, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    GIVES(StreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}
END_TEST

START_TEST(any_call_can_be_made_to_fail)
{
    CUdeviceptr buffer;
    setenv("EMULATOR_FAIL", "cuMemAlloc:2:1:1", 1);
    struct emulator_process *self = start(false);
    OK(MemAlloc(&buffer, 4));
    GIVES(MemAlloc(&buffer, 4), CUDA_ERROR_OUT_OF_MEMORY);
    OK(MemAlloc(&buffer, 4));
    CUstream stream = parked_stream(0);
    emulator_fail(self, "cuStreamQuery", 0, 1, CUDA_ERROR_LAUNCH_FAILED);
    GIVES(StreamQuery(stream), CUDA_ERROR_LAUNCH_FAILED);
    GIVES(StreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
    AWAIT(self->pending == 0);
}
END_TEST

START_TEST(a_leak_fails_the_process)
{
    emulator_start(false);
    fixture_use(0);
    CUstream stream = new_stream(0);
    fixture_hush();
    if (_i)
        OK(StreamDestroy(stream));
    exit(EXIT_SUCCESS);
}
END_TEST

START_TEST(the_child_of_a_cuda_process_cannot_use_it)
{
    start(false);
    pid_t child = fork_bound();
    if (child == 0)
        _exit(cuda->Init(0));
    ck_assert_int_eq(wait_for_exit(child), CUDA_ERROR_NOT_INITIALIZED);
}
END_TEST

SUITE(emulator_streams)
{
    tcase_add_test(tests, a_copy_reads_its_source_when_it_runs);
    tcase_add_test(tests, a_wait_binds_to_the_event_as_it_is_at_the_call);
    tcase_add_loop_test(tests, a_parked_stream_holds_up_others, 0, 2);
    tcase_add_test(tests, in_hostile_mode_freeing_waits_for_a_parked_stream);
    tcase_add_test(tests, handles_belong_to_one_context);
    tcase_add_test_raise_signal(tests, a_stale_handle_aborts, SIGABRT);
    tcase_add_test(tests, captured_work_does_not_run);
    tcase_add_test(tests, any_call_can_be_made_to_fail);
    tcase_add_loop_exit_test(tests, a_leak_fails_the_process, EMULATOR_LEAK_STATUS, 0, 1);
    tcase_add_loop_test(tests, a_leak_fails_the_process, 1, 2);
    tcase_add_test(tests, the_child_of_a_cuda_process_cannot_use_it);
}
