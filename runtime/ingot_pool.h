/* An optional pool of POSIX threads for a context's parallel_for. Include it after a model's
 * header.
 *
 *     IngotPool *pool = ingot_pool_create(&context, 4);   // the arena must allow for 4 workers
 *     ...
 *     ingot_pool_destroy(pool);
 *
 * The calling thread is worker 0. Each worker starts on its own share of a kernel's tasks, which
 * keeps data in one core's cache from kernel to kernel, and then takes what is left of the others'.
 * The caller never waits for a worker that has not started. Workers spin across the short gaps
 * within a run, and sleep between runs. */
#ifndef INGOT_POOL_H
#define INGOT_POOL_H

#ifndef INGOT_ABI_VERSION
#include "ingot.h"
#endif

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#ifndef INGOT_POOL_API
#define INGOT_POOL_API INGOT_INLINE
#endif

enum { INGOT_POOL_SPINS = 1 << 14, INGOT_POOL_CHUNKS_PER_SHARE = 4 };

typedef struct IngotPoolWorker {
    size_t next, end; /* its share of the open job */
    struct IngotPool *pool;
    pthread_t thread;
    char padding[128]; /* keeps each share on its own cache line */
} IngotPoolWorker;

typedef struct IngotPool {
    size_t turn;     /* odd while a job is open */
    size_t visitors; /* workers that may be looking at the job */
    size_t sleepers, is_busy, is_closing;
    IngotTask *task;
    void *job;
    size_t chunk;
    int32_t count;
    IngotPoolWorker *workers;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} IngotPool;

#define INGOT_POOL_GET(field) __atomic_load_n(&(field), __ATOMIC_SEQ_CST)
#define INGOT_POOL_ADD(field, amount) __atomic_fetch_add(&(field), amount, __ATOMIC_SEQ_CST)
#define INGOT_POOL_DROP(field) __atomic_fetch_sub(&(field), 1, __ATOMIC_SEQ_CST)

/* Now and then gives way, in case the thread that it waits for needs this core. */
INGOT_INLINE void ingot_pool_relax(int spins)
{
    if (spins % 256 == 255)
        sched_yield();
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ __volatile__("isb");
#endif
}

INGOT_INLINE void ingot_pool_work(IngotPool *pool, int32_t worker)
{
    for (int32_t k = 0; k < pool->count; k++) {
        IngotPoolWorker *share = &pool->workers[(worker + k) % pool->count];
        size_t begin;
        while ((begin = INGOT_POOL_ADD(share->next, pool->chunk)) < share->end)
            pool->task(pool->job, worker, begin,
                       share->end - begin < pool->chunk ? share->end : begin + pool->chunk);
    }
}

INGOT_INLINE void ingot_pool_await(IngotPool *pool, size_t seen)
{
    for (int spins = 0; spins < INGOT_POOL_SPINS; spins++) {
        if (INGOT_POOL_GET(pool->turn) != seen)
            return;
        ingot_pool_relax(spins);
    }
    pthread_mutex_lock(&pool->mutex);
    INGOT_POOL_ADD(pool->sleepers, 1);
    while (INGOT_POOL_GET(pool->turn) == seen)
        pthread_cond_wait(&pool->wake, &pool->mutex);
    INGOT_POOL_DROP(pool->sleepers);
    pthread_mutex_unlock(&pool->mutex);
}

INGOT_INLINE void ingot_pool_advance(IngotPool *pool, size_t turns)
{
    INGOT_POOL_ADD(pool->turn, turns);
    if (!INGOT_POOL_GET(pool->sleepers))
        return;
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

INGOT_INLINE void *ingot_pool_thread(void *data)
{
    IngotPoolWorker *self = INGOT_CAST(IngotPoolWorker *, data);
    IngotPool *pool = self->pool;
    for (;;) {
        size_t turn = INGOT_POOL_GET(pool->turn);
        if (INGOT_POOL_GET(pool->is_closing))
            return data;
        if (turn % 2) {
            INGOT_POOL_ADD(pool->visitors, 1);
            if (INGOT_POOL_GET(pool->turn) == turn)
                ingot_pool_work(pool, INGOT_CAST(int32_t, self - pool->workers));
            INGOT_POOL_DROP(pool->visitors);
        }
        ingot_pool_await(pool, turn);
    }
}

/* Contexts may share a pool. One that finds it busy runs that kernel on its own thread. */
INGOT_INLINE void ingot_pool_parallel_for(void *data, IngotTask *task, void *job, size_t count)
{
    IngotPool *pool = INGOT_CAST(IngotPool *, data);
    if (__atomic_exchange_n(&pool->is_busy, 1, __ATOMIC_ACQUIRE)) {
        task(job, 0, 0, count);
        return;
    }
    size_t shares = INGOT_CAST(size_t, pool->count), at = 0;
    for (size_t k = 0; k < shares; k++) {
        pool->workers[k].next = at;
        pool->workers[k].end = at += count / shares + (k < count % shares);
    }
    pool->chunk = (count - 1) / (shares * INGOT_POOL_CHUNKS_PER_SHARE) + 1;
    pool->task = task;
    pool->job = job;
    ingot_pool_advance(pool, 1);
    ingot_pool_work(pool, 0);
    INGOT_POOL_ADD(pool->turn, 1);
    for (int spins = 0; INGOT_POOL_GET(pool->visitors); spins = (spins + 1) % INGOT_POOL_SPINS)
        ingot_pool_relax(spins);
    __atomic_store_n(&pool->is_busy, 0, __ATOMIC_RELEASE);
}

/* No run may be using the pool. Takes NULL too. */
INGOT_POOL_API void ingot_pool_destroy(IngotPool *pool)
{
    if (!pool)
        return;
    INGOT_POOL_ADD(pool->is_closing, 1);
    ingot_pool_advance(pool, 2);
    for (int32_t k = 1; k < pool->count; k++)
        pthread_join(pool->workers[k].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

INGOT_INLINE void ingot_pool_attach(IngotPool *pool, IngotContext *context)
{
    context->parallel_for = ingot_pool_parallel_for;
    context->pool = pool;
    context->workers = pool->count;
}

/* Starts workers - 1 threads and attaches them to the context. On failure, returns NULL and leaves
 * the context as it was. */
INGOT_POOL_API IngotPool *ingot_pool_create(IngotContext *context, int32_t workers)
{
    if (workers < 1 || workers > 1 << 16)
        return NULL;
    size_t bytes = sizeof(IngotPool) + INGOT_CAST(size_t, workers + 1) * sizeof(IngotPoolWorker);
    IngotPool *pool = INGOT_CAST(IngotPool *, calloc(1, bytes));
    if (!pool)
        return NULL;
    /* One spare worker keeps the first share away from the pool's own counters. */
    pool->workers = INGOT_CAST(IngotPoolWorker *, INGOT_CAST(void *, pool + 1)) + 1;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->count = 1; pool->count < workers; pool->count++) {
        IngotPoolWorker *worker = &pool->workers[pool->count];
        worker->pool = pool;
        if (pthread_create(&worker->thread, NULL, ingot_pool_thread, worker) != 0) {
            ingot_pool_destroy(pool);
            return NULL;
        }
    }
    ingot_pool_attach(pool, context);
    return pool;
}

#endif
