/* Preloaded into a server to give it a private wall clock and boot id.
 *
 * TEST_CLOCK_FILE names a file of 8 bytes: the wall clock's offset in seconds, which the test may
 * change at any time. TEST_BOOT_ID_FILE is read instead of the kernel's boot id. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offset_seconds;
static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void map_clock_file(void) {
    int file = openat(AT_FDCWD, getenv("TEST_CLOCK_FILE"), O_RDONLY);
    void *mapped = mmap(NULL, sizeof(int64_t), PROT_READ, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) {
        abort();
    }
    close(file);
    offset_seconds = mapped;
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    /* The allocator reads the clock before map_clock_file() has run. */
    if (real_clock_gettime == NULL) {
        return (int)syscall(SYS_clock_gettime, clock, now);
    }
    int result = real_clock_gettime(clock, now);
    if (result == 0 && clock == CLOCK_REALTIME) {
        now->tv_sec += *offset_seconds;
    }
    return result;
}

int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = (flags & (O_CREAT | O_TMPFILE)) ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (strcmp(path, "/proc/sys/kernel/random/boot_id") == 0) {
        path = getenv("TEST_BOOT_ID_FILE");
    }
    return openat(AT_FDCWD, path, flags, mode);
}
