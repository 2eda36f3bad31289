/* asynclog._native: the appender as a Python type, and the fast path of scalars.
 *
 * The fast path never raises for bad input. It refuses all that is not plainly right, and the
 * Python encoder then converts it, warns or raises. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "native.h"

#include <math.h>
#include <time.h>

enum { MAX_PAYLOAD_BYTES = 64 << 10, MAX_TAG_BYTES = 1024, MAX_VALUES = 2048, MAX_NESTING = 8 };

/* StepState */

typedef struct {
    PyObject_HEAD
    _Atomic int64_t last_step; /* atomic for free-threaded Python */
} StepState;

static PyObject *state_new(PyTypeObject *type, PyObject *Py_UNUSED(arguments),
                           PyObject *Py_UNUSED(keywords)) {
    StepState *self = (StepState *)type->tp_alloc(type, 0);
    if (self)
        self->last_step = INT64_MIN;
    return (PyObject *)self;
}

static PyObject *get_last_step(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLongLong(((StepState *)self)->last_step);
}

static int set_last_step(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
    int64_t step = PyLong_AsLongLong(value ? value : Py_None); /* `del` is a TypeError */
    if (step == -1 && PyErr_Occurred())
        return -1;
    ((StepState *)self)->last_step = step;
    return 0;
}

static PyTypeObject StepStateType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asynclog._native.StepState",
    .tp_basicsize = sizeof(StepState),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = state_new,
    .tp_getset = (PyGetSetDef[]){{"last_step", get_last_step, set_last_step, NULL, NULL}, {0}},
};

/* Appender */

typedef struct { /* all constant */
    PyObject_HEAD
    Appender *appender;
    unsigned forks;
    PyObject *inbox, *on_pending;
} AppenderObject;

static unsigned forks; /* between the process that imported this module and the present one */
static Appender closed_appender;

static void count_fork(void) {
    forks++;
    closed_appender = (Appender){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .called = PTHREAD_COND_INITIALIZER,
        .descriptor = -1,
        .is_closed = true,
    };
}

/* A forked child has neither the thread nor a usable lock, and must not repeat the parent's
 * records. So it leaves that memory alone, and finds an appender that is closed and empty. */
static Appender *appender_of(PyObject *object) {
    AppenderObject *self = (AppenderObject *)object;
    return self->forks == forks ? self->appender : &closed_appender;
}

static PyObject *new_appender(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"inbox", "on_pending", "delay", "inline", NULL};
    PyObject *inbox, *on_pending;
    double delay;
    int is_inline;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OOdp", names, &inbox, &on_pending,
                                     &delay, &is_inline))
        return NULL;
    if (!(delay >= 0))
        return PyErr_Format(PyExc_ValueError, "the delay is a number of seconds from 0");
    AppenderObject *self = (AppenderObject *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->forks = forks;
    self->inbox = Py_NewRef(inbox);
    self->on_pending = Py_NewRef(on_pending);
    self->appender = appender_new(fmin(delay, 1e9), is_inline);
    if (!self->appender) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

/* There is no `tp_clear`: like a tuple, this can only be in a cycle through something mutable. */
static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((AppenderObject *)self)->inbox);
    Py_VISIT(((AppenderObject *)self)->on_pending);
    return 0;
}

static void dealloc(PyObject *object) {
    AppenderObject *self = (AppenderObject *)object;
    PyObject_GC_UnTrack(self);
    if (self->appender && self->forks == forks)
        appender_close(self->appender, true);
    Py_DECREF(self->inbox);
    Py_DECREF(self->on_pending);
    Py_TYPE(self)->tp_free(self);
}

/* The callers' side */

static Receipt add(PyObject *self, const uint8_t *payload, size_t size, bool will_wait) {
    Py_ssize_t ahead = PyObject_Size(((AppenderObject *)self)->inbox);
    if (ahead < 0)
        PyErr_Clear();
    if (ahead || size > MAX_PAYLOAD_BYTES)
        return (Receipt){.outcome = REFUSED};
    return appender_add(appender_of(self), payload, size, will_wait);
}

/* Waits for a record that `add` has accepted, tells the worker, and gives the outcome. */
static PyObject *finish(PyObject *self, Receipt receipt, bool waits) {
    Appender *appender = appender_of(self);
    if (waits && (receipt.outcome == DONE || receipt.outcome == DUE)) {
        if (receipt.is_inline) {
            Py_BEGIN_ALLOW_THREADS
            appender_write_inline(appender);
            Py_END_ALLOW_THREADS
        }
        /* With the interpreter lock: beside a computing thread it takes 5 ms to get it back. */
        if (!appender_wait(appender, receipt.number))
            receipt.outcome = MISSED;
    }
    if (receipt.news) {
        PyObject *is_urgent = receipt.news == URGENT_NEWS ? Py_True : Py_False;
        PyObject *result = PyObject_CallOneArg(((AppenderObject *)self)->on_pending, is_urgent);
        if (!result) { /* Ctrl-C, say: the next call tells the worker again */
            appender = appender_of(self);
            pthread_mutex_lock(&appender->lock);
            appender->told = NO_NEWS;
            pthread_mutex_unlock(&appender->lock);
            return NULL;
        }
        Py_DECREF(result);
    }
    return PyLong_FromLong(receipt.outcome);
}

/* Checks the number of arguments, and gives the truth of the last, or -1. */
static int read_wait(PyObject *const *arguments, Py_ssize_t count, Py_ssize_t expected) {
    if (count == expected)
        return PyObject_IsTrue(arguments[count - 1]);
    PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", expected, count);
    return -1;
}

static PyObject *append(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    char *payload;
    Py_ssize_t size;
    int waits = read_wait(arguments, count, 2);
    if (waits < 0 || PyBytes_AsStringAndSize(arguments[0], &payload, &size) < 0)
        return NULL;
    return finish(self, add(self, (uint8_t *)payload, (size_t)size, waits), waits);
}

/* An event while it is encoded. Each tag's `last_step` moves as its value is added, which also
 * finds a tag that a nested mapping gives twice. If the event is refused, they all move back. */
typedef struct {
    PyObject *states;
    int64_t step;
    double wall_time;
    uint8_t *values, *end, *limit; /* there are `EVENT_HEAD_BYTES` free before `values` */
    struct Move {
        StepState *state;
        int64_t from;
    } *moves;
    int count;
} Event;

/* By name, so that building needs no NumPy. A class that is written in Python cannot pass. */
static bool is_numpy(PyObject *value, const char *name) {
    PyTypeObject *type = Py_TYPE(value);
    return !PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && !strcmp(type->tp_name, name);
}

static bool is_integer(PyObject *value) {
    return PyLong_CheckExact(value) || is_numpy(value, "numpy.int64") ||
           is_numpy(value, "numpy.int32");
}

/* Each of these returns false to refuse the event, and may leave an exception set. */

static bool begin_event(Event *event, PyObject *states, PyObject *step) {
    if (PyTuple_CheckExact(step) && PyTuple_GET_SIZE(step) == 2) {
        PyObject *seconds = PyTuple_GET_ITEM(step, 1);
        step = PyTuple_GET_ITEM(step, 0);
        event->wall_time = PyFloat_CheckExact(seconds) ? PyFloat_AS_DOUBLE(seconds) : NAN;
        if (!(event->wall_time >= 0 && event->wall_time < 1e11)) /* from there, it is no seconds */
            return false;
    } else {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        /* Rounded as `time.time` rounds, so that the two never disagree about what came first. */
        event->wall_time = (double)(now.tv_sec * INT64_C(1000000000) + now.tv_nsec) / 1e9;
    }
    if (!PyDict_CheckExact(states) || !is_integer(step))
        return false;
    event->states = states;
    event->step = PyLong_AsLongLong(step);
    event->end = event->values;
    return event->step != -1 || !PyErr_Occurred();
}

static bool read_number(PyObject *value, float *number) {
    if (!(PyFloat_CheckExact(value) || is_integer(value) || PyBool_Check(value) ||
          is_numpy(value, "numpy.float32") || is_numpy(value, "numpy.float64")))
        return false;
    double wide = PyFloat_AsDouble(value);
    *number = (float)wide;
    /* Python warns of an overflow, and its versions differ in which NaN they make. */
    return isfinite(*number) && (wide != -1 || !PyErr_Occurred());
}

static bool add_value(Event *event, PyObject *tag, PyObject *value) {
    float number;
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(tag, &size);
    if (!text || size + VALUE_BYTES > event->limit - event->end || event->count == MAX_VALUES ||
        !read_number(value, &number))
        return false;
    PyObject *found;
#if PY_VERSION_HEX >= 0x030d0000
    PyDict_GetItemRef(event->states, tag, &found);
#else
    found = Py_XNewRef(PyDict_GetItemWithError(event->states, tag));
#endif
    if (found && PyObject_TypeCheck(found, &StepStateType)) {
        StepState *state = (StepState *)found;
        int64_t from = state->last_step;
        if (from < event->step) {
            atomic_store_explicit(&state->last_step, event->step, memory_order_relaxed);
            event->moves[event->count++] = (struct Move){state, from};
            event->end = put_value(event->end, text, (size_t)size, number);
            return true;
        }
    }
    Py_XDECREF(found);
    return false;
}

/* Puts `name` after the first `*size` bytes of `path`, which keeps room for a slash. */
static bool extend_path(char *path, Py_ssize_t *size, PyObject *name) {
    Py_ssize_t more;
    const char *text = PyUnicode_CheckExact(name) ? PyUnicode_AsUTF8AndSize(name, &more) : NULL;
    if (!text || *size + more >= MAX_TAG_BYTES)
        return false;
    memcpy(path + *size, text, (size_t)more);
    *size += more;
    return true;
}

static bool add_mapping(Event *event, PyObject *mapping, char *path, Py_ssize_t start, int depth) {
    /* A copy, since another thread may change the caller's. */
    PyObject *copy = PyDict_CheckExact(mapping) ? PyDict_Copy(mapping) : NULL;
    PyObject *key, *value;
    bool is_fine = copy && depth < MAX_NESTING;
    for (Py_ssize_t at = 0; is_fine && PyDict_Next(copy, &at, &key, &value);) {
        Py_ssize_t size = start;
        is_fine = extend_path(path, &size, key) && size > start;
        if (!is_fine || value == Py_None)
            continue;
        if (PyDict_CheckExact(value)) {
            path[size] = '/';
            is_fine = add_mapping(event, value, path, size + 1, depth + 1);
        } else {
            PyObject *tag = start ? PyUnicode_FromStringAndSize(path, size) : Py_NewRef(key);
            is_fine = tag && add_value(event, tag, value);
            Py_XDECREF(tag);
        }
    }
    Py_XDECREF(copy);
    return is_fine;
}

static PyObject *send_event(PyObject *self, Event *event, bool is_fine, bool waits) {
    Receipt receipt = {.outcome = REFUSED};
    if (is_fine && event->count) {
        size_t size = (size_t)(event->end - event->values);
        uint8_t *payload = prepend_event_head(event->values, size, event->wall_time, event->step);
        receipt = add(self, payload, (size_t)(event->end - payload), waits);
    } else {
        PyErr_Clear();
    }
    for (struct Move *move = event->moves; move < event->moves + event->count; move++) {
        int64_t step = event->step;
        if (receipt.outcome == REFUSED)
            atomic_compare_exchange_strong(&move->state->last_step, &step, move->from);
        Py_DECREF(move->state);
    }
    return finish(self, receipt, waits);
}

static PyObject *scalar(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    int waits = read_wait(arguments, count, 5);
    if (waits < 0)
        return NULL;
    PyObject *states = arguments[0], *tag = arguments[1], *step = arguments[2];
    uint8_t bytes[EVENT_HEAD_BYTES + MAX_TAG_BYTES + VALUE_BYTES];
    struct Move move;
    Event event = {
        .values = bytes + EVENT_HEAD_BYTES,
        .limit = bytes + sizeof bytes,
        .moves = &move,
    };
    bool is_fine = begin_event(&event, states, step) && PyUnicode_CheckExact(tag) &&
                   add_value(&event, tag, arguments[3]);
    return send_event(self, &event, is_fine, waits);
}

static PyObject *scalars(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    int waits = read_wait(arguments, count, 5);
    if (waits < 0)
        return NULL;
    PyObject *states = arguments[0], *step = arguments[1], *prefix = arguments[3];
    struct { /* too large for the stack of some threads */
        struct Move moves[MAX_VALUES];
        uint8_t bytes[MAX_PAYLOAD_BYTES];
    } *room = PyMem_Malloc(sizeof *room);
    if (!room)
        return PyErr_NoMemory();
    Event event = {
        .values = room->bytes + EVENT_HEAD_BYTES,
        .limit = room->bytes + sizeof room->bytes,
        .moves = room->moves,
    };
    char path[MAX_TAG_BYTES];
    Py_ssize_t size = 0;
    bool is_fine = begin_event(&event, states, step) && extend_path(path, &size, prefix);
    if (size && path[size - 1] != '/')
        path[size++] = '/';
    is_fine = is_fine && add_mapping(&event, arguments[2], path, size, 0);
    PyObject *outcome = send_event(self, &event, is_fine, waits);
    PyMem_Free(room);
    return outcome;
}

static PyObject *flush(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Appender *appender = appender_of(self);
    pthread_mutex_lock(&appender->lock);
    uint64_t number = appender->accepted;
    pthread_mutex_unlock(&appender->lock);
    return PyBool_FromLong(appender_wait(appender, number));
}

static PyObject *end_turn_in(PyObject *self, PyObject *argument) {
    double seconds = PyFloat_AsDouble(argument);
    if (seconds == -1 && PyErr_Occurred())
        return NULL;
    appender_end_turn_in(appender_of(self), seconds);
    Py_RETURN_NONE;
}

/* The worker's side */

static PyObject *look(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Appender *appender = appender_of(self);
    pthread_mutex_lock(&appender->lock);
    appender->told = NO_NEWS;
    bool has_records = appender_pending_bytes(appender);
    pthread_mutex_unlock(&appender->lock);
    return PyBool_FromLong(has_records);
}

/* Needs the lock, so it makes only bytes and integers: a container could start the collector,
 * whose finalisers may write. */
static PyObject *copy_records(Appender *appender, PyObject *sizes) {
    Py_ssize_t total = (Py_ssize_t)appender_pending_bytes(appender);
    PyObject *data = PyBytes_FromStringAndSize(NULL, total);
    if (!data)
        return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AS_STRING(data);
    size_t older = appender->writing.size - appender->start;
    if (older)
        memcpy(out, appender->writing.data + appender->start, older);
    if (appender->filling.size)
        memcpy(out + older, appender->filling.data, appender->filling.size);
    for (uint8_t *record = out; data && record < out + total;) {
        PyObject *size = PyLong_FromSize_t(framed_size(record) - FRAME_BYTES);
        record += framed_size(record);
        if (!size || PyList_Append(sizes, size) < 0)
            Py_CLEAR(data);
        Py_XDECREF(size);
    }
    return data;
}

static PyObject *take(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *sizes = PyList_New(0);
    if (!sizes)
        return NULL;
    Appender *appender = appender_of(self);
    pthread_mutex_lock(&appender->lock);
    while (appender->is_writing) {
        pthread_mutex_unlock(&appender->lock);
        Py_BEGIN_ALLOW_THREADS
        appender_pause(appender);
        Py_END_ALLOW_THREADS
        pthread_mutex_lock(&appender->lock);
    }
    appender->descriptor = -1;
    appender->told = NO_NEWS;
    Py_ssize_t position = (Py_ssize_t)(appender->position - appender->start);
    PyObject *data = copy_records(appender, sizes);
    if (data)
        appender_forget_records(appender);
    pthread_mutex_unlock(&appender->lock);
    return Py_BuildValue("NNn", data, sizes, position);
}

static PyObject *resume(PyObject *self, PyObject *arguments) {
    int descriptor;
    PyObject *name;
    long long size, limit;
    if (!PyArg_ParseTuple(arguments, "iO&LL", &descriptor, PyUnicode_FSConverter, &name, &size,
                          &limit))
        return NULL;
    char *path = strdup(PyBytes_AS_STRING(name));
    Py_DECREF(name);
    if (!path)
        return PyErr_NoMemory();
    if (descriptor < 0 || size < 0 || limit < 0) {
        free(path);
        return PyErr_Format(PyExc_ValueError, "the descriptor, size and limit are not negative");
    }
    return PyBool_FromLong(appender_resume(appender_of(self), descriptor, path, size, limit));
}

static PyObject *close_appender(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    appender_close(appender_of(self), false);
    Py_RETURN_NONE;
}

#define GETTER(name, convert, expression)                                                          \
    static PyObject *get_##name(PyObject *self, void *Py_UNUSED(closure)) {                        \
        Appender *appender = appender_of(self);                                                    \
        pthread_mutex_lock(&appender->lock);                                                       \
        __auto_type value = expression;                                                            \
        pthread_mutex_unlock(&appender->lock);                                                     \
        return convert(value);                                                                     \
    }

GETTER(accepted, PyLong_FromUnsignedLongLong, appender->accepted)
GETTER(written, PyLong_FromUnsignedLongLong, appender->written)
GETTER(pending_bytes, PyLong_FromLongLong, appender_pending_bytes(appender))
GETTER(size, PyLong_FromLongLong, appender->size)
GETTER(progress_at, PyFloat_FromDouble, appender->progress_at)
GETTER(has_failed, PyBool_FromLong, appender->has_failed)
GETTER(capacity, PyLong_FromLongLong, appender->capacity)

static int set_capacity(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
    /* `max_pending_bytes` may be a float, infinite, or beyond 64 bits. */
    double capacity = PyFloat_AsDouble(value ? value : Py_None);
    if (capacity == -1 && PyErr_Occurred())
        return -1;
    Appender *appender = appender_of(self);
    pthread_mutex_lock(&appender->lock);
    appender->capacity = appender->is_closed ? 0 : (int64_t)fmin(fmax(capacity, 0), 0x1p62);
    pthread_mutex_unlock(&appender->lock);
    return 0;
}

#define FAST(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}

static PyTypeObject AppenderType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asynclog._native.Appender",
    .tp_basicsize = sizeof(AppenderObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = new_appender,
    .tp_traverse = traverse,
    .tp_dealloc = dealloc,
    .tp_methods = (PyMethodDef[]){
        FAST(append),
        FAST(scalar),
        FAST(scalars),
        {"flush", flush, METH_NOARGS, NULL},
        {"end_turn_in", end_turn_in, METH_O, NULL},
        {"look", look, METH_NOARGS, NULL},
        {"take", take, METH_NOARGS, NULL},
        {"resume", resume, METH_VARARGS, NULL},
        {"close", close_appender, METH_NOARGS, NULL},
        {0},
    },
    .tp_getset = (PyGetSetDef[]){
        {"accepted", get_accepted, NULL, NULL, NULL},
        {"written", get_written, NULL, NULL, NULL},
        {"pending_bytes", get_pending_bytes, NULL, NULL, NULL},
        {"size", get_size, NULL, NULL, NULL},
        {"progress_at", get_progress_at, NULL, NULL, NULL},
        {"has_failed", get_has_failed, NULL, NULL, NULL},
        {"capacity", get_capacity, set_capacity, NULL, NULL},
        {0},
    },
};

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "asynclog._native",
        .m_size = -1,
    };
    choose_checksum(!getenv("ASYNCLOG_TEST_CRC_TABLE"));
    if (pthread_atfork(NULL, NULL, count_fork))
        return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    if (PyModule_AddType(module, &StepStateType) < 0 || PyModule_AddType(module, &AppenderType) < 0)
        Py_CLEAR(module);
    return module;
}
