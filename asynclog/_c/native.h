/* What the three parts of the extension share. Only module.c knows Python. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#pragma GCC visibility push(hidden)

/* encoding.c */

enum { HEADER_BYTES = 12, FRAME_BYTES = 16 };
enum { EVENT_HEAD_BYTES = 24, VALUE_BYTES = 13 }; /* at most, for an event under 2 MiB */

void choose_checksum(bool may_use_hardware);
void frame(uint8_t *out, const uint8_t *payload, size_t size);
size_t framed_size(const uint8_t *record);
uint8_t *put_value(uint8_t *out, const char *tag, size_t tag_size, float number);
uint8_t *prepend_event_head(uint8_t *values, size_t size, double wall_time, int64_t step);

/* appender.c */

typedef struct {
    uint8_t *data;
    size_t size, allocated;
} Buffer;

/* `lock` guards every field that is neither constant nor atomic. It is never held during I/O, nor
 * by a thread that is waiting for the interpreter lock. Times are in seconds. */
typedef struct {
    double delay;   /* constant */
    bool is_inline; /* constant */
    pthread_mutex_t lock;
    pthread_cond_t called, progressed;

    /* Callers add to `filling`. Whoever set `is_writing` reads `writing`, uses the file, and sets
     * `identity` and `check_at` without the lock. Nobody else changes those meanwhile. */
    Buffer filling, writing;
    size_t start;    /* in `writing`, of the first record that is not wholly stored */
    size_t position; /* in `writing`, of the first byte that is not stored */
    bool is_writing;

    int descriptor; /* -1 while the worker has the file */
    char *path;
    struct stat identity; /* `st_mode` is 0 until the first check */
    int64_t size, limit, capacity;
    double due_at, check_at, inline_at, progress_at, turn_ends_at;
    bool has_thread, has_failed, is_slow, is_closed, is_abandoned;
    int told; /* the most pressing `News` that the worker has had since it last looked */

    uint64_t accepted, written; /* records, which are numbered from 1 */
    /* These are atomic so that a lingering thread can poll them without the lock. */
    _Atomic uint64_t settled;    /* every record up to this one is written or taken */
    _Atomic uint64_t last_taken; /* moves before `settled` does */
    _Atomic uint64_t calls;      /* how often the thread has been called */
} Appender;

typedef enum { REFUSED, DONE, DUE, QUEUED, MISSED, CALLED } Outcome;
typedef enum { NO_NEWS, NEWS, URGENT_NEWS } News;

typedef struct {
    Outcome outcome;
    News news;       /* what the caller has to tell the worker */
    uint64_t number; /* of the record */
    bool is_inline;  /* whether the caller should write it itself */
} Receipt;

Appender *appender_new(double delay, bool is_inline);
Receipt appender_add(Appender *self, const uint8_t *payload, size_t size, bool will_wait);
void appender_write_inline(Appender *self);
bool appender_wait(Appender *self, uint64_t number);
bool appender_resume(Appender *self, int descriptor, char *path, int64_t size, int64_t limit);
void appender_end_turn_in(Appender *self, double seconds);
void appender_pause(Appender *self);
void appender_close(Appender *self, bool is_abandoned);
/* These two need the lock. */
int64_t appender_pending_bytes(const Appender *self);
void appender_forget_records(Appender *self);

#pragma GCC visibility pop
