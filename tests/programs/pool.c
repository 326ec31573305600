/* The pool alone: each task runs once, no two threads act as one worker, and idle workers sleep. */
#define _POSIX_C_SOURCE 200809L
#include "../compatibility/expect.h"
#include "ingot_pool.h"

#include <time.h>

enum { WORKERS = 4, MOST_TASKS = 70 };

static int visits[MOST_TASKS], work_done[WORKERS];

static void visit(void *job, int32_t worker, size_t begin, size_t end)
{
    EXPECT(worker >= 0 && worker < WORKERS && begin < end && end <= *(size_t *)job);
    for (size_t i = begin; i < end; i++)
        visits[i]++;
    work_done[worker]++; /* a race, for ThreadSanitizer, if two threads share a number */
}

int main(void)
{
    IngotContext context = {0};
    IngotPool *pool = ingot_pool_create(&context, WORKERS);
    EXPECT(pool && context.workers == WORKERS);
    for (size_t turn = 0; turn < 2000; turn++) {
        size_t count = 1 + turn % MOST_TASKS;
        context.parallel_for(context.pool, visit, &count, count);
        for (size_t i = 0; i < MOST_TASKS; i++) {
            EXPECT(visits[i] == (i < count));
            visits[i] = 0;
        }
        while (turn % 1000 == 0 && INGOT_POOL_GET(pool->sleepers) < WORKERS - 1)
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    ingot_pool_destroy(pool);
    puts("ok");
    return 0;
}
