/* The harness on any MPI. */
#include <mpi.h>

#include "tools/bench/harness.h"

static bool call(enum collective collective, float *in, float *out, size_t elements)
{
    int count = (int)elements;
    switch (collective) {
    case ALL_REDUCE:
        return !MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    case REDUCE:
        return !MPI_Reduce(in, out, count, MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD);
    case REDUCE_SCATTER:
        return !MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    case ALL_GATHER:
        return !MPI_Allgather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, MPI_COMM_WORLD);
    case BROADCAST:
        return !MPI_Bcast(out, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
    case GATHER:
        return !MPI_Gather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
    case SCATTER:
        return !MPI_Scatter(in, count, MPI_FLOAT, out, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
    default:
        return !MPI_Alltoall(in, count, MPI_FLOAT, out, count, MPI_FLOAT, MPI_COMM_WORLD);
    }
}

static double maximum(double value)
{
    double result;
    MPI_Allreduce(&value, &result, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return result;
}

int main(int argc, char **argv)
{
    struct library library = {.allocate = harness_heap, .call = call, .maximum = maximum};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &library.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &library.size);
    int status = harness_run(&library, argc, argv);
    MPI_Finalize();
    return status;
}
