/* Preloaded, it gives a process the clocks of another host: SKEW_NS is added to wall time, both run DRIFT_PPM fast from
 * DRIFT_SINCE_NS of monotonic time on, and skip_ahead lets hours pass. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/futex.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>

static int (*real_clock)(clockid_t, struct timespec *);
static long (*real_syscall)(long, ...);
static int64_t skew, drift_ppm, drift_since;
static _Atomic int64_t skipped;

static int64_t setting(const char *name) {
    return getenv(name) ? atoll(getenv(name)) : 0;
}

__attribute__((constructor)) static void set_up(void) {
    real_clock = dlsym(RTLD_NEXT, "clock_gettime");
    real_syscall = dlsym(RTLD_NEXT, "syscall");
    skew = setting("SKEW_NS"), drift_ppm = setting("DRIFT_PPM"), drift_since = setting("DRIFT_SINCE_NS");
}

void skip_ahead(int64_t ns) {
    skipped += ns;
}

static int64_t real_ns(clockid_t clock) {
    struct timespec time;
    real_clock(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static struct timespec split(int64_t ns) {
    return (struct timespec){ns / 1000000000, ns % 1000000000};
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME) return real_clock(clock, time);
    int64_t now = real_ns(clock), monotonic = clock == CLOCK_MONOTONIC ? now : real_ns(CLOCK_MONOTONIC);
    *time = split(now + skipped + (monotonic - drift_since) * drift_ppm / 1000000 + (clock == CLOCK_REALTIME ? skew : 0));
    return 0;
}

/* The kernel has not skipped ahead, so a deadline is taken back to its time. */
long syscall(long number, long a, long b, long c, long d, long e, long f) {
    struct timespec deadline, *given = (struct timespec *)d;
    if (number == SYS_futex && (b & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET && given) {
        int64_t ns = given->tv_sec * 1000000000 + given->tv_nsec - skipped;
        deadline = split(ns > 0 ? ns : 0), d = (long)&deadline;
    }
    return real_syscall(number, a, b, c, d, e, f);
}
