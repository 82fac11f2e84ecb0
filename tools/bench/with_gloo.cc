// The harness on Gloo. Ranks meet in the folder BENCH_STORE, and listen on BENCH_ADDRESS.
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/math.h>
#include <gloo/reduce.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdlib>

#include "tools/bench/harness.h"

namespace
{
using Reduction = void (*)(void *, const void *, const void *, size_t);
const Reduction sum = gloo::sum<float>;
std::shared_ptr<gloo::rendezvous::Context> context;

template <class Options>
Options with_buffers(float *in, size_t in_count, float *out, size_t out_count)
{
    Options options(context);
    options.setInput(in, in_count);
    options.setOutput(out, out_count);
    return options;
}

bool call(collective kind, float *in, float *out, size_t count)
{
    size_t all = count * context->size;
    if (kind == ALL_REDUCE) {
        gloo::AllreduceOptions options(context);
        options.setOutput(out, count);
        options.setReduceFunction(sum);
        gloo::allreduce(options);
    } else if (kind == REDUCE) {
        auto options = with_buffers<gloo::ReduceOptions>(in, count, out, count);
        options.setReduceFunction(sum);
        options.setRoot(0);
        gloo::reduce(options);
    } else if (kind == ALL_GATHER) {
        auto options = with_buffers<gloo::AllgatherOptions>(in, count, out, all);
        gloo::allgather(options);
    } else if (kind == BROADCAST) {
        gloo::BroadcastOptions options(context);
        options.setOutput(out, count);
        options.setRoot(0);
        gloo::broadcast(options);
    } else if (kind == GATHER) {
        auto options = with_buffers<gloo::GatherOptions>(in, count, out, all);
        options.setRoot(0);
        gloo::gather(options);
    } else if (kind == ALL_TO_ALL) {
        auto options = with_buffers<gloo::AlltoallOptions>(in, all, out, all);
        gloo::alltoall(options);
    }
    return kind != REDUCE_SCATTER && kind != SCATTER;
}

double maximum(double value)
{
    gloo::AllreduceOptions options(context);
    options.setOutput(&value, 1);
    options.setReduceFunction(static_cast<Reduction>(gloo::max<double>));
    gloo::allreduce(options);
    return value;
}
} // namespace

int main(int argc, char **argv)
{
    const char *rank = std::getenv("BENCH_RANK");
    const char *size = std::getenv("BENCH_SIZE");
    const char *folder = std::getenv("BENCH_STORE");
    const char *address = std::getenv("BENCH_ADDRESS");
    if (!rank || !size || !folder || !address)
        return EXIT_FAILURE;
    gloo::rendezvous::FileStore store(folder);
    auto device = gloo::transport::tcp::CreateDevice(gloo::transport::tcp::attr(address));
    context = std::make_shared<gloo::rendezvous::Context>(std::atoi(rank), std::atoi(size));
    context->connectFullMesh(store, device);
    library gloo = {context->rank, context->size, harness_heap, call, maximum, false};
    int status = harness_run(&gloo, argc, argv);
    context.reset();
    return status;
}
