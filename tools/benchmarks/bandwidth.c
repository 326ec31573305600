/* The memory's limit: `bandwidth BYTES THREADS` prints the most bytes a second that the threads
 * read of such a buffer, each in one stream or in several. */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_THREADS = 64, MOST_STREAMS = 8, PASSES = 4, TRIES = 3 };

typedef uint64_t Half __attribute__((vector_size(32))); /* of a cache line */

typedef struct {
    const volatile Half *start;
    size_t count, streams;
    pthread_t thread;
} Share;

static void *read_share(void *data)
{
    const Share *share = data;
    size_t length = share->count / share->streams / 2 * 2, end = length * share->streams;
    const volatile Half *start = share->start;
    for (int pass = 0; pass < PASSES; pass++) {
        for (size_t i = 0; i < length; i += 2) {
            for (size_t at = i; at < end; at += length) {
                (void)start[at];
                (void)start[at + 1];
            }
        }
    }
    return NULL;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    size_t threads = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    if (threads < 1 || threads > MOST_THREADS)
        return 2;
    size_t count = strtoul(argv[1], NULL, 10) / sizeof(Half) / threads / 2 * 2;
    size_t bytes = count * threads * sizeof(Half);
    Half *buffer = aligned_alloc(2 * sizeof(Half), bytes);
    if (!buffer)
        return 1;
    memset(buffer, 1, bytes);
    double best = 0;
    for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2) {
        for (int i = 0; i < TRIES; i++) {
            Share shares[MOST_THREADS];
            double start = seconds();
            for (size_t k = 0; k < threads; k++) {
                shares[k] =
                    (Share){.start = buffer + k * count, .count = count, .streams = streams};
                if (pthread_create(&shares[k].thread, NULL, read_share, &shares[k]) != 0)
                    abort();
            }
            for (size_t k = 0; k < threads; k++)
                pthread_join(shares[k].thread, NULL);
            double rate = PASSES * (double)bytes / (seconds() - start);
            best = rate > best ? rate : best;
        }
    }
    printf("%.0f\n", best);
    free(buffer);
    return 0;
}
