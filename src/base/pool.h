/* A pool of threads that starts a job in microseconds and survives fork. The calling thread works too.
 *
 * One job runs at a time; a caller that finds the pool busy works alone. Threads and locks are CPython's portable ones,
 * which need no GIL. */
#ifndef FASTLOGIT_POOL_H
#define FASTLOGIT_POOL_H

#include <Python.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN /* or it defines `small` and other plain words */
#include <windows.h>
#define yield_core() SwitchToThread()
#else
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#define yield_core() sched_yield()
#endif

typedef volatile int64_t Shared;
#if defined(__GNUC__) || defined(__clang__)
#define shared_read(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
#define shared_swap(at, value) __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST)
#define shared_add(at, value) __atomic_fetch_add(at, value, __ATOMIC_SEQ_CST)
#define shared_replace(at, old, value) __sync_bool_compare_and_swap(at, old, value)
#else
#define shared_read(at) InterlockedCompareExchange64(at, 0, 0)
#define shared_swap(at, value) InterlockedExchange64(at, value)
#define shared_add(at, value) InterlockedExchangeAdd64(at, value)
#define shared_replace(at, old, value) (InterlockedCompareExchange64(at, value, old) == (old))
#endif

#ifdef _MSC_VER
#define THREAD_LOCAL __declspec(thread)
#else
#define THREAD_LOCAL _Thread_local
#endif

static THREAD_LOCAL double signals_checked_at;
static THREAD_LOCAL int is_in_part; /* where no error can be raised */

#if defined(__x86_64__) /* which Microsoft's compiler does not define */
#define relax() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define relax() __asm__ volatile("isb")
#else
#define relax() ((void)0)
#endif

#define MOST_THREADS 64
#define SPINS 16384 /* a few tenths of a millisecond, which outlasts the Python between two passes */
#define PART_BITS 48
/* Where another thread spins on a worker's core, as OpenBLAS's do after each call, a yield loses the core for
 * milliseconds, while a sleeper gets it back on waking. So after such a yield, a worker sleeps soon for a while. */
#define CONTENDED_SPINS 640
#define LONG_YIELD 1e-3 /* seconds, as is the next */
#define CONTENDED_TIME 0.5

typedef void (*Task)(void *job, ptrdiff_t part, ptrdiff_t thread);

static struct {
    /* The parts not yet claimed, with the job's number of threads above them. A claim is one exchange, so the caller
     * never waits for a worker that has been slow to wake. */
    Shared ticket;
    char own_line[128];
    Shared unfinished, busy, core; /* the last is the caller's */
    Task task;
    void *job;
    ptrdiff_t n_parts, n_workers;
    PyThread_type_lock nap;
    struct { Shared asleep; PyThread_type_lock alarm; } workers[MOST_THREADS];
} pool;

static inline int64_t unclaimed(int64_t ticket, ptrdiff_t thread) {
    return thread < ticket >> PART_BITS ? ticket & (((int64_t)1 << PART_BITS) - 1) : 0;
}

/* Run one part, if any is left for this thread. */
static int pool_work(ptrdiff_t thread) {
    int64_t ticket;
    while (unclaimed(ticket = shared_read(&pool.ticket), thread))
        if (shared_replace(&pool.ticket, ticket, ticket - 1)) {
            pool.task(pool.job, pool.n_parts - unclaimed(ticket, thread), thread);
            shared_add(&pool.unfinished, -1);
            return 1;
        }
    return 0;
}

static double seconds_now(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

#ifdef __linux__
#define current_core() sched_getcpu()
/* While no core is idle, Linux wakes a worker on its caller's, where it is of no use. It may have any other of the
 * process's cores. */
static void leave_core(void) {
    cpu_set_t cores;
    int own = current_core();
    if (own == shared_read(&pool.core) && !sched_getaffinity(getpid(), sizeof cores, &cores)) {
        CPU_CLR(own, &cores);
        sched_setaffinity(0, sizeof cores, &cores); /* which refuses an empty set */
    }
}
#else
#define current_core() 0
#define leave_core() ((void)0)
#endif

static void pool_serve(void *number) {
    ptrdiff_t thread = (ptrdiff_t)number;
    for (double contended_at = 0;;) {
        int is_contended = seconds_now() < contended_at + CONTENDED_TIME;
        leave_core();
        for (int spin = 1; spin < (is_contended ? CONTENDED_SPINS : SPINS); spin++) {
            if (pool_work(thread)) spin = 0;
            else if (spin % 512 || is_contended) relax();
            else {
                leave_core();
                double before = seconds_now();
                yield_core();
                if ((is_contended = seconds_now() > before + LONG_YIELD)) contended_at = before;
            }
        }
        shared_swap(&pool.workers[thread].asleep, 1);
        /* Whoever takes the flag back ends the sleep: this thread if a job came meanwhile, or else the next caller. */
        if (!(unclaimed(shared_read(&pool.ticket), thread) && shared_swap(&pool.workers[thread].asleep, 0)))
            PyThread_acquire_lock(pool.workers[thread].alarm, WAIT_LOCK);
    }
}

static PyThread_type_lock held_lock(void) {
    PyThread_type_lock lock = PyThread_allocate_lock();
    if (lock) PyThread_acquire_lock(lock, WAIT_LOCK);
    return lock;
}

/* Start workers up to this many threads, from Python. Where none can start, as under a quota, callers work alone. */
static void pool_grow(ptrdiff_t n_threads) {
    if (pool.n_workers + 1 >= n_threads || !shared_replace(&pool.busy, 0, 1)) return;
    if (!pool.nap) pool.nap = held_lock();
    for (ptrdiff_t thread = pool.n_workers + 1; pool.nap && thread < n_threads; thread++) {
        if (!pool.workers[thread].alarm && !(pool.workers[thread].alarm = held_lock())) break;
        if (PyThread_start_new_thread(pool_serve, (void *)thread) == PYTHREAD_INVALID_THREAD_ID) break;
        pool.n_workers = thread;
    }
    shared_swap(&pool.busy, 0);
}

/* Offer a job to the workers. Returns 0 if they have another. */
static int pool_open(Task task, void *job, ptrdiff_t n_parts, ptrdiff_t n_threads) {
    if (!shared_replace(&pool.busy, 0, 1)) return 0;
    pool.task = task, pool.job = job, pool.n_parts = n_parts;
    shared_swap(&pool.core, current_core());
    shared_swap(&pool.unfinished, n_parts);
    shared_swap(&pool.ticket, (int64_t)n_threads << PART_BITS | n_parts);
    for (ptrdiff_t thread = 1; thread < n_threads && thread <= pool.n_workers; thread++)
        if (shared_read(&pool.workers[thread].asleep) && shared_swap(&pool.workers[thread].asleep, 0))
            PyThread_release_lock(pool.workers[thread].alarm);
    return 1;
}

/* Wait some milliseconds for the workers' parts. Returns whether they are done. */
static int pool_wait(void) {
    for (int spin = 1; spin < 8 * SPINS + 200; spin++) {
        if (!shared_read(&pool.unfinished)) return 1;
        if (spin > 8 * SPINS) PyThread_acquire_lock_timed(pool.nap, 50, 0);
        else if (spin % 512) relax();
        else yield_core();
    }
    return 0;
}

/* Withdraw the parts not yet claimed, and wait for the others. */
static void pool_close(void) {
    shared_add(&pool.unfinished, -unclaimed(shared_swap(&pool.ticket, 0), 0));
    while (!pool_wait()) {}
    shared_swap(&pool.busy, 0);
}

static ptrdiff_t pool_workers(void) { return pool.n_workers; }

/* A child of fork has none of its parent's threads, and must not touch their locks. */
static void pool_forget(void) { memset((void *)&pool, 0, sizeof pool); }

static void pool_prepare(void) {
#ifndef _WIN32
    pthread_atfork(NULL, NULL, pool_forget);
#endif
}

#endif
