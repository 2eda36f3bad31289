/* The buffer and the thread that writes it. Nothing here touches Python, so a caller can keep the
 * interpreter lock while it waits. _core/appender.py describes the interface. */

#include "native.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef STATX_INO
#include <sys/sysmacros.h>
#endif

static const double WAIT_BOUND = 500e-6;
static const double TURN_SECONDS = 1e-3;
static const double LINGER_SECONDS = 50e-6; /* about what sleeping and waking would cost */
static const double IDLE_SECONDS = 10;      /* after which the thread ends */
static const double SLOW_INLINE_SECONDS = 5e-3, INLINE_PAUSE_SECONDS = 10;
enum {
    MAX_INLINE_BYTES = 16 << 10,
    BATCH_BYTES = 256 << 10,
    MAX_PENDING_BYTES = 4 << 20, /* the worker copies this much within a millisecond or two */
};

/* The clock of Python's `time.monotonic`. */
static double monotonic(void) {
    struct timespec now;
#ifdef __APPLE__
    clock_gettime(CLOCK_UPTIME_RAW, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static struct timespec as_timespec(double seconds) {
    time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}

static void sleep_until(Appender *self, pthread_cond_t *condition, double deadline) {
#ifdef __APPLE__
    struct timespec left = as_timespec(fmax(deadline - monotonic(), 0));
    pthread_cond_timedwait_relative_np(condition, &self->lock, &left);
#else
    struct timespec end = as_timespec(deadline);
    pthread_cond_timedwait(condition, &self->lock, &end);
#endif
}

/* Polls until `counter` reaches `goal`, so that a burst of writes pays for one wake-up. It yields
 * rather than spins, since the other side may need this very processor.
 *
 * On a crowded machine a yield gives another program a whole time slice. After one of those, this
 * thread does not linger for twenty times as long, up to a second. */
static bool linger(_Atomic uint64_t *counter, uint64_t goal, double now, double seconds) {
    static _Thread_local double crowded_until;
    double deadline = now + seconds;
    while (*counter < goal) {
        if (now > deadline || now < crowded_until)
            return false;
        sched_yield();
        double before = now;
        now = monotonic();
        if (now - before > WAIT_BOUND)
            crowded_until = now + fmin(20 * (now - before), 1);
    }
    return true;
}

static bool has_file(const Appender *self) {
    return self->descriptor >= 0 && !self->has_failed && !self->is_closed;
}

int64_t appender_pending_bytes(const Appender *self) {
    return (int64_t)(self->filling.size + self->writing.size - self->start);
}

/* A `stat` that asks for no times. On Linux, asking for them makes the next write log a new one. */
static int look_up(const char *path, struct stat *found) {
#ifdef STATX_INO
    struct statx some;
    if (statx(AT_FDCWD, path, 0, STATX_INO | STATX_SIZE, &some) == 0) {
        found->st_dev = makedev(some.stx_dev_major, some.stx_dev_minor);
        found->st_ino = some.stx_ino;
        found->st_size = (off_t)some.stx_size;
        return 0;
    }
#endif
    return stat(path, found);
}

/* Whether the path still leads to the file, and the file has the size that we gave it.
 *
 * Asking takes at most a fifth of the time, with a second of credit. On a local disk that allows a
 * check for every write; on a network mount, where it is a round trip, fewer. */
static bool is_in_place(Appender *self, int descriptor, double now) {
    if (now < self->check_at)
        return true;
    if (!self->identity.st_mode && fstat(descriptor, &self->identity))
        return false;
    struct stat found;
    /* A process that has dropped its privileges may no longer see the path of its open file. */
    if (look_up(self->path, &found) && (errno != EACCES || fstat(descriptor, &found)))
        return false;
    double cost = 5 * (monotonic() - now);
    self->check_at = fmin(fmax(self->check_at, now - 1) + cost, now + 1);
    return found.st_ino == self->identity.st_ino && found.st_dev == self->identity.st_dev &&
           found.st_size == self->size;
}

/* Makes one attempt on the oldest bytes, and returns how long it took. It lets go of the lock
 * meanwhile. Any failure stops the writing: the worker will meet it too, and knows what to do. */
static double write_once(Appender *self) {
    Buffer *writing = &self->writing;
    if (!writing->size) {
        Buffer spare = *writing;
        *writing = self->filling;
        self->filling = spare;
        self->due_at = INFINITY;
    }
    int descriptor = self->descriptor;
    self->is_writing = true;
    pthread_mutex_unlock(&self->lock);

    double began_at = monotonic();
    ssize_t count = -1;
    if (is_in_place(self, descriptor, began_at))
        count = write(descriptor, writing->data + self->position, writing->size - self->position);
    double now = monotonic();

    pthread_mutex_lock(&self->lock);
    self->is_writing = false;
    if (count > 0) {
        self->size += count;
        self->position += (size_t)count;
        self->progress_at = now;
        self->is_slow = now - began_at > WAIT_BOUND;
    } else {
        self->has_failed = true;
    }
    uint64_t records = 0;
    for (; self->start < self->position; records++) {
        size_t end = self->start + framed_size(writing->data + self->start);
        if (end > self->position)
            break;
        self->start = end;
    }
    if (self->start == writing->size)
        writing->size = self->start = self->position = 0;
    self->written += records;
    self->settled += records;
    pthread_cond_broadcast(&self->progressed);
    return now - began_at;
}

static void free_if_empty(Buffer *buffer) {
    if (!buffer->size) {
        free(buffer->data);
        *buffer = (Buffer){0};
    }
}

/* Lets go of the lock. The last of the owner and the thread frees the appender. */
static void leave(Appender *self) {
    bool is_last = self->is_abandoned && !self->has_thread;
    pthread_mutex_unlock(&self->lock);
    if (is_last) {
        pthread_mutex_destroy(&self->lock);
        pthread_cond_destroy(&self->called);
        pthread_cond_destroy(&self->progressed);
        free(self->filling.data);
        free(self->writing.data);
        free(self->path);
        free(self);
    }
}

static void *run_thread(void *argument) {
    Appender *self = argument;
#ifdef __linux__
    pthread_setname_np(pthread_self(), "asynclog-append");
#endif
    double busy_at = monotonic();
    pthread_mutex_lock(&self->lock);
    while (!self->is_closed) {
        double now = monotonic();
        bool has_work = has_file(self) && appender_pending_bytes(self);
        if (has_work && self->is_writing) { /* a caller is writing inline */
            pthread_cond_wait(&self->progressed, &self->lock);
        } else if (has_work && (self->writing.size || now >= self->due_at)) {
            busy_at = now + write_once(self);
            if (!appender_pending_bytes(self)) {
                uint64_t next_call = self->calls + 1;
                pthread_mutex_unlock(&self->lock);
                linger(&self->calls, next_call, busy_at, LINGER_SECONDS);
                pthread_mutex_lock(&self->lock);
            }
        } else if (has_work) {
            sleep_until(self, &self->called, fmin(self->due_at, now + IDLE_SECONDS));
        } else if (now < busy_at + IDLE_SECONDS) {
            sleep_until(self, &self->called, busy_at + IDLE_SECONDS);
        } else {
            break;
        }
    }
    free_if_empty(&self->filling);
    free_if_empty(&self->writing);
    self->has_thread = false;
    leave(self);
    return NULL;
}

/* The thread blocks every signal, so that each reaches a thread that can run Python's handler. */
static bool start_thread(Appender *self) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&thread, NULL, run_thread, self) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started)
        pthread_detach(thread);
    return has_started;
}

/* Lets go of the lock, and has the thread look at `due_at` again. It is woken last, or it would
 * only find the lock taken. Returns false if it is left to the worker to write. */
static bool unlock_and_call_thread(Appender *self) {
    if (has_file(self) && !self->has_thread) {
        self->has_thread = start_thread(self);
        self->has_failed = !self->has_thread;
    }
    bool will_write = has_file(self);
    pthread_mutex_unlock(&self->lock);
    if (will_write) {
        self->calls++;
        pthread_cond_signal(&self->called);
    }
    return will_write;
}

static bool reserve(Buffer *buffer, size_t more) {
    size_t needed = buffer->size + more;
    if (needed > buffer->allocated) {
        uint8_t *data = realloc(buffer->data, 2 * needed);
        if (!data)
            return false;
        buffer->data = data;
        buffer->allocated = 2 * needed;
    }
    return true;
}

Appender *appender_new(double delay, bool is_inline) {
    Appender *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->delay = delay;
    self->is_inline = is_inline;
    self->descriptor = -1;
    self->due_at = INFINITY;

    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->called, &attributes);
    pthread_cond_init(&self->progressed, &attributes);
    pthread_condattr_destroy(&attributes);
    return self;
}

/* With `will_wait`, DONE and DUE still need `appender_wait`, which calls the thread. */
Receipt appender_add(Appender *self, const uint8_t *payload, size_t size, bool will_wait) {
    double now = monotonic();
    size_t framed = size + FRAME_BYTES;
    pthread_mutex_lock(&self->lock);
    int64_t pending = appender_pending_bytes(self) + (int64_t)framed;
    bool has_room = pending <= self->capacity && pending <= MAX_PENDING_BYTES;
    bool ends_file = has_file(self) && pending >= self->limit - self->size;
    if (!has_room || ends_file || self->has_failed || !reserve(&self->filling, framed)) {
        pthread_mutex_unlock(&self->lock);
        return (Receipt){.outcome = REFUSED};
    }
    frame(self->filling.data + self->filling.size, payload, size);
    self->filling.size += framed;

    Receipt receipt = {.outcome = DONE, .number = ++self->accepted};
    if (will_wait && !has_file(self)) {
        receipt.outcome = QUEUED;
    } else if (now > self->turn_ends_at) {
        receipt.outcome = DUE;
        self->turn_ends_at = now + TURN_SECONDS;
    }
    receipt.is_inline = will_wait && self->is_inline && size <= MAX_INLINE_BYTES &&
                        now >= self->inline_at;

    /* A small queue is emptied early, so that it fills only when storage is behind. */
    bool is_batch = (int64_t)self->filling.size >= BATCH_BYTES || pending >= self->capacity / 4;
    bool is_urgent = is_batch || !self->delay;
    int news = is_urgent && !has_file(self) ? URGENT_NEWS : NEWS;
    if (news > self->told)
        receipt.news = self->told = news;

    double due_at = is_urgent || will_wait ? 0 : now + self->delay;
    bool must_call = has_file(self) && !will_wait && due_at < self->due_at;
    self->due_at = fmin(self->due_at, due_at);
    if (will_wait && receipt.outcome == DUE && !receipt.is_inline) {
        receipt.outcome = CALLED;
        must_call = true;
    }
    if (!must_call)
        pthread_mutex_unlock(&self->lock);
    else if (!unlock_and_call_thread(self))
        receipt.news = URGENT_NEWS;
    return receipt;
}

void appender_end_turn_in(Appender *self, double seconds) {
    pthread_mutex_lock(&self->lock);
    self->turn_ends_at = monotonic() + seconds;
    pthread_mutex_unlock(&self->lock);
}

void appender_write_inline(Appender *self) {
    pthread_mutex_lock(&self->lock);
    bool may_write = has_file(self) && !self->is_writing && appender_pending_bytes(self);
    if (may_write && write_once(self) > SLOW_INLINE_SECONDS)
        self->inline_at = monotonic() + INLINE_PAUSE_SECONDS;
    pthread_mutex_unlock(&self->lock);
}

/* Has the records up to `number` written now, and returns whether they are within the bound.
 *
 * After a miss nobody waits until a write has been quick, or a stall would cost every task the
 * bound. What the worker has taken meanwhile may not be stored yet, so it does not count. */
bool appender_wait(Appender *self, uint64_t number) {
    if (self->settled < number) {
        double now = monotonic();
        double deadline = now + WAIT_BOUND;
        pthread_mutex_lock(&self->lock);
        bool is_slow = self->is_slow;
        if (self->filling.size)
            self->due_at = 0;
        if (!unlock_and_call_thread(self) || is_slow)
            return false;
        if (!linger(&self->settled, number, now, LINGER_SECONDS)) {
            pthread_mutex_lock(&self->lock);
            while (self->settled < number && has_file(self) && monotonic() < deadline)
                sleep_until(self, &self->progressed, deadline);
            self->is_slow |= self->settled < number && has_file(self);
            pthread_mutex_unlock(&self->lock);
        }
    }
    return self->settled >= number && self->last_taken < number;
}

/* It keeps or frees `path`. Returns false if the worker has to write what is pending. */
bool appender_resume(Appender *self, int descriptor, char *path, int64_t size, int64_t limit) {
    pthread_mutex_lock(&self->lock);
    int64_t pending = appender_pending_bytes(self);
    if (self->is_writing || self->writing.size || (pending && pending >= limit - size)) {
        pthread_mutex_unlock(&self->lock);
        free(path);
        return false;
    }
    free(self->path);
    self->descriptor = descriptor;
    self->path = path;
    self->identity.st_mode = 0;
    self->size = size;
    self->limit = limit;
    self->has_failed = false;
    if (pending)
        return unlock_and_call_thread(self);
    pthread_mutex_unlock(&self->lock);
    return true;
}

/* Returns once no write is in progress, and none will start. */
void appender_pause(Appender *self) {
    pthread_mutex_lock(&self->lock);
    self->descriptor = -1;
    pthread_cond_broadcast(&self->progressed);
    while (self->is_writing)
        pthread_cond_wait(&self->progressed, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

void appender_forget_records(Appender *self) {
    if (self->settled < self->accepted)
        self->settled = self->last_taken = self->accepted;
    self->filling.size = self->writing.size = self->start = self->position = 0;
    self->due_at = INFINITY;
    if (!self->has_thread) {
        free_if_empty(&self->filling);
        free_if_empty(&self->writing);
    }
}

/* With `is_abandoned`, the caller must not use the appender again. */
void appender_close(Appender *self, bool is_abandoned) {
    pthread_mutex_lock(&self->lock);
    self->is_closed = true;
    self->is_abandoned = is_abandoned;
    self->capacity = 0;
    pthread_cond_signal(&self->called);
    leave(self);
}
