"""Reusable teams of threads that run a job without a barrier.

A team is one long-lived OpenMP parallel region, or plain threads in a build without OpenMP. The
caller offers a job to the workers, runs it too, and then withdraws the offers that were not taken.
It never waits for a worker that has not started, so other processes on the cores cannot stall it.

The region runs on a host thread of its own. libgomp keeps one pool for each thread, so a pool that
the caller inherited through `fork`, without its threads, is never used. The host is worker 0, and
the caller normally runs instead of it: under OMP_PROC_BIND both are bound to the first place.

An idle team stops itself after a timeout. libgomp counts a region's threads even while they sleep,
and once they outnumber the CPUs it slows the barriers of every other library in the process.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

from pcakernel_fast._engine.memory cimport CACHE_LINE

cdef extern from "<time.h>" nogil:
    cdef struct timespec:
        long tv_sec
        long tv_nsec
    enum:
        TIME_UTC
    int timespec_get(timespec* time, int base)

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_thread_num() 0
    #endif
    /* Not cython.parallel, whose code may use the GIL: a region can outlive the interpreter. */
    static void run_region(void (*body)(void*, int), void* argument, int n_threads) {
    #ifdef _OPENMP
    #pragma omp parallel num_threads(n_threads)
    #endif
        body(argument, omp_get_thread_num());
    }
    #ifdef __x86_64__
    #define pause_cpu() __builtin_ia32_pause()
    #else
    #define pause_cpu()
    #endif
    #define start_thread(run, argument) (PyThread_start_new_thread(run, argument) != -1UL)
    #define sync_load(target) __atomic_load_n(target, __ATOMIC_SEQ_CST)
    #define sync_exchange(target, value) __atomic_exchange_n(target, value, __ATOMIC_SEQ_CST)
    #define sync_increment(target) __atomic_add_fetch(target, 1, __ATOMIC_SEQ_CST)
    #define sync_decrement(target) __atomic_sub_fetch(target, 1, __ATOMIC_SEQ_CST)
    """
    bint HAS_OPENMP
    void run_region(Job body, void* argument, int n_threads)
    void pause_cpu()
    bint start_thread(void (*run)(void*) noexcept nogil, void* argument)
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    bint PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, bint signals)
    int sync_load(int* target)
    int sync_exchange(int* target, int value)
    int sync_decrement(int* target)
    int64_t sync_increment(int64_t* target)
    int64_t load_counter "sync_load"(int64_t* target)
    int64_t set_flag "sync_exchange"(int64_t* target, int64_t value)
    bint compare_and_swap "__sync_bool_compare_and_swap"(int* target, int expected, int value)
    Team* load_team "sync_load"(Team** target)
    bint swap_team "__sync_bool_compare_and_swap"(Team** target, Team* expected, Team* value)

cdef enum:
    # Concurrent callers beyond this count start and stop a team for each job.
    MAX_IDLE_TEAMS = 256
    # The interval at which the caller of a cancellable job checks for signals.
    SIGNAL_CHECK_MICROSECONDS = 10000
    # A team stops after one such interval without a job. A restart costs about 1% of it.
    IDLE_TIMEOUT_MICROSECONDS = 5000

# A thread polls this long before it sleeps, which covers the Python code between two jobs.
cdef double SPIN_SECONDS = 200e-6

# A worker's states. The thread that moves a worker out of SLEEPING releases its `wakeup` lock.
cdef enum:
    IDLE
    SLEEPING
    OFFERED
    WORKING
    STOPPED

cdef struct Worker:
    int state
    Team* team
    PyThread_type_lock wakeup
    PyThread_type_lock running  # held from start_thread until that thread returns
    char padding[CACHE_LINE]  # against false sharing of `state`

cdef struct Team:
    int size
    Worker* workers
    Job job
    void* context
    int n_threads  # of the current job, at most `size`
    # Workers that are OFFERED or WORKING, plus 1 until the caller blocks on `finished`. The
    # worker that brings this to 0 releases that lock.
    int pending_count
    PyThread_type_lock finished
    int64_t job_count
    bint is_expired  # if so, its host frees it

# Slots that are claimed atomically: a lock could be inherited in its held state through `fork`.
cdef Team* idle_teams[MAX_IDLE_TEAMS]
cdef int64_t started_team_count = 0


cdef double read_clock() noexcept nogil:
    """Return the time in seconds. It is not monotonic, so take the magnitude of a difference."""
    cdef timespec now
    timespec_get(&now, TIME_UTC)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef void set_state(Worker* worker, int state) noexcept nogil:
    if sync_exchange(&worker.state, state) == SLEEPING:
        PyThread_release_lock(worker.wakeup)


cdef void withdraw_offers(Team* team) noexcept nogil:
    cdef int index
    for index in range(1, team.n_threads):
        if compare_and_swap(&team.workers[index].state, OFFERED, IDLE):
            sync_decrement(&team.pending_count)


cdef void run_job(Team* team, int thread_index) noexcept nogil:
    team.job(team.context, thread_index)
    if thread_index == 0:
        withdraw_offers(team)


cdef void stop_workers(Team* team) noexcept nogil:
    cdef int index
    for index in range(team.size):
        set_state(&team.workers[index], STOPPED)


cdef void wait_or_expire(Team* team) noexcept nogil:
    """Sleep as worker 0 until it is woken, and stop the team if it stays idle meanwhile."""
    cdef int64_t job_count = load_counter(&team.job_count)
    while not PyThread_acquire_lock_timed(team.workers.wakeup, IDLE_TIMEOUT_MICROSECONDS, False):
        if load_counter(&team.job_count) == job_count and replace_idle_team(team, NULL):
            team.is_expired = True
            stop_workers(team)
        job_count = load_counter(&team.job_count)


cdef void run_worker(void* first_worker, int offset) noexcept nogil:
    cdef Worker* worker = <Worker*>first_worker + offset
    cdef Team* team = worker.team
    cdef double start
    while sync_load(&worker.state) != STOPPED:
        start = read_clock()
        while sync_load(&worker.state) == IDLE and fabs(read_clock() - start) < SPIN_SECONDS:
            pause_cpu()
        if compare_and_swap(&worker.state, IDLE, SLEEPING):
            if worker == team.workers:
                wait_or_expire(team)
            else:
                PyThread_acquire_lock(worker.wakeup, WAIT_LOCK)
        if compare_and_swap(&worker.state, OFFERED, WORKING):
            run_job(team, worker - team.workers)
            sync_exchange(&worker.state, IDLE)
            if sync_decrement(&team.pending_count) == 0:
                PyThread_release_lock(team.finished)


cdef void run_host(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef Team* team = worker.team
    run_region(run_worker, worker, team.size)
    # Read first: unless this thread owns the team, the release lets another thread free it.
    cdef bint is_owner = worker == team.workers and team.is_expired
    PyThread_release_lock(worker.running)
    if is_owner:
        stop_team(team)


cdef PyThread_type_lock allocate_held_lock() noexcept nogil:
    cdef PyThread_type_lock lock = PyThread_allocate_lock()
    if lock != NULL:
        PyThread_acquire_lock(lock, WAIT_LOCK)
    return lock


cdef void free_lock(PyThread_type_lock lock) noexcept nogil:
    if lock != NULL:
        PyThread_free_lock(lock)


cdef bint start_host(Worker* worker) noexcept nogil:
    worker.running = allocate_held_lock()
    if worker.running != NULL and not start_thread(run_host, worker):
        free_lock(worker.running)
        worker.running = NULL
    return worker.running != NULL


cdef Team* start_team(int size) noexcept nogil:
    """Return a new team, or NULL if the system refuses its memory or its threads.

    OpenMP may supply fewer than `size` threads. Offers to the missing workers are withdrawn.
    """
    cdef Team* team = <Team*>calloc(1, sizeof(Team) + size * sizeof(Worker))
    cdef int index
    if team == NULL:
        return NULL
    team.size, team.workers = size, <Worker*>(team + 1)
    team.finished = allocate_held_lock()
    cdef bint succeeded = team.finished != NULL
    for index in range(size):
        team.workers[index].team = team
        team.workers[index].wakeup = allocate_held_lock()
        succeeded = succeeded and team.workers[index].wakeup != NULL
    for index in range(1 if HAS_OPENMP else size):
        succeeded = succeeded and start_host(&team.workers[index])
    if not succeeded:
        stop_team(team)
        return NULL
    sync_increment(&started_team_count)
    return team


cdef void stop_team(Team* team) noexcept nogil:
    cdef int index
    stop_workers(team)
    # Worker 0 is first, and the return of its region implies that of every OpenMP worker.
    for index in range(team.size):
        if team.workers[index].running != NULL:
            PyThread_acquire_lock(team.workers[index].running, WAIT_LOCK)
        free_lock(team.workers[index].running)
        free_lock(team.workers[index].wakeup)
    free_lock(team.finished)
    free(team)


cdef Team* pop_idle_team() noexcept nogil:
    cdef Team* team
    cdef int slot
    for slot in range(MAX_IDLE_TEAMS):
        team = load_team(&idle_teams[slot])
        if team != NULL and swap_team(&idle_teams[slot], team, NULL):
            return team
    return NULL


cdef Team* acquire_team(int min_size) noexcept nogil:
    cdef Team* team = pop_idle_team()
    if team != NULL:
        if team.size >= min_size:
            return team
        stop_team(team)
    return start_team(min_size)


cdef bint replace_idle_team(Team* old, Team* replacement) noexcept nogil:
    """Put `replacement` in a slot that holds `old`, and return whether there was one."""
    cdef int slot
    for slot in range(MAX_IDLE_TEAMS):
        if load_team(&idle_teams[slot]) == old and swap_team(&idle_teams[slot], old, replacement):
            return True
    return False


cdef void release_team(Team* team) noexcept nogil:
    sync_increment(&team.job_count)
    if not replace_idle_team(NULL, team):
        stop_team(team)


cdef void wait_for_workers(Team* team) noexcept nogil:
    cdef double start = read_clock()
    while sync_load(&team.pending_count) > 1 and fabs(read_clock() - start) < SPIN_SECONDS:
        pause_cpu()
    if sync_decrement(&team.pending_count) > 0:
        PyThread_acquire_lock(team.finished, WAIT_LOCK)


cdef int wait_checking_signals(Team* team, int64_t* cancelled) except -1:
    """Wait for the workers. If a signal handler raises, cancel the job and still wait for them."""
    cdef bint is_finished = sync_decrement(&team.pending_count) == 0
    try:
        while not is_finished:
            with nogil:
                is_finished = PyThread_acquire_lock_timed(
                    team.finished, SIGNAL_CHECK_MICROSECONDS, False)
            PyErr_CheckSignals()
    finally:
        if not is_finished:
            set_flag(cancelled, 1)
            with nogil:
                PyThread_acquire_lock(team.finished, WAIT_LOCK)
    return 0


cdef int run_on_team(Job job, void* context, int n_threads, int64_t* cancelled) except -1:
    """Call job(context, 0), and job(context, i) on each worker 0 < i < n_threads that is in time.

    The job must therefore be complete once index 0 has run it alone. If `cancelled` is not NULL,
    index 0 runs on the host while the caller checks for signals, and a signal sets `cancelled`.
    """
    cdef Team* team = NULL
    cdef int index, first_index = 0 if cancelled else 1
    with nogil:
        if n_threads > first_index:
            team = acquire_team(n_threads)
        if team == NULL:
            job(context, 0)
            return 0
        team.job, team.context, team.n_threads = job, context, n_threads
        sync_exchange(&team.pending_count, n_threads - first_index + 1)
        # Index 0 is last, since it withdraws the other offers when it is done.
        for index in range(n_threads - 1, first_index - 1, -1):
            set_state(&team.workers[index], OFFERED)
        if not cancelled:
            run_job(team, 0)
            wait_for_workers(team)
            release_team(team)
            return 0
    try:
        return wait_checking_signals(team, cancelled)
    finally:
        release_team(team)


def stop_idle_teams():
    """Stop the threads of every team that is not running a job. They start again when needed."""
    cdef Team* team
    with nogil:
        team = pop_idle_team()
        while team != NULL:
            stop_team(team)
            team = pop_idle_team()


def get_started_team_count():
    """Return how many teams this process has started: a work counter for tests."""
    return load_counter(&started_team_count)


def forget_idle_teams():
    """Drop the idle teams in a forked child, which has none of their threads."""
    while pop_idle_team() != NULL:
        pass
