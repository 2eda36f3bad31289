/* A `write` that fails or stalls when `FaultyDisk` in storage.py says so. It is preloaded. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct {
    _Atomic int64_t is_on, is_stalled, budget, piece, error;
} faulty_disk;
_Atomic int faulty_disk_blocked;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void faulty_disk_lock(void) { pthread_mutex_lock(&lock); }

void faulty_disk_unlock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void keep_lock_usable_in_children(void) {
    pthread_atfork(faulty_disk_lock, faulty_disk_unlock, faulty_disk_unlock);
}

/* The test runner writes too, but to pipes and unnamed files, or from the main thread. */
static int is_file_of_a_writer(int descriptor) {
    struct stat found;
    if (fstat(descriptor, &found) || !S_ISREG(found.st_mode) || !found.st_nlink || descriptor <= 2)
        return 0;
    return fcntl(descriptor, F_GETFL) & O_APPEND || syscall(SYS_gettid) != getpid();
}

ssize_t write(int descriptor, const void *data, size_t size) {
    if (!faulty_disk.is_on || !is_file_of_a_writer(descriptor))
        return syscall(SYS_write, descriptor, data, size);
    if (faulty_disk.is_stalled) {
        faulty_disk_blocked++;
        while (faulty_disk.is_on && faulty_disk.is_stalled)
            usleep(1000);
        faulty_disk_blocked--;
    }
    faulty_disk_lock();
    int64_t most = faulty_disk.budget < faulty_disk.piece ? faulty_disk.budget : faulty_disk.piece;
    ssize_t count = -1;
    if (most > 0)
        count = syscall(SYS_write, descriptor, data, size < (size_t)most ? size : (size_t)most);
    else
        errno = (int)faulty_disk.error;
    if (count > 0)
        faulty_disk.budget -= count;
    faulty_disk_unlock();
    return count;
}
