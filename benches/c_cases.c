/* The C cases. As a program it prints one line of JSON; as a library it gives Python its floor. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tickline.h>
#include <time.h>

enum { PASSES = 61, COUNT = 100000 };

static inline uint64_t ticks(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    uint64_t value;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(value));
    return value;
#endif
}

static double cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

#define PASS(name, operation)                        \
    double name(void) {                              \
        double start = cpu_ns();                     \
        for (int index = 0; index < COUNT; index++) { \
            __asm__ volatile("" ::: "memory");       \
            operation;                               \
        }                                            \
        return (cpu_ns() - start) / COUNT;           \
    }

uint64_t slots[256][2];
PASS(floor_ns, (slots[index & 255][0] = ticks(), slots[index & 255][1] = ticks()))

#ifndef FLOOR_ONLY
PASS(span_ns, TICKLINE_SPAN("bare"))
PASS(empty_ns, )

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values) {
    qsort(values, PASSES, sizeof *values, ascending);
    return values[PASSES / 2];
}

int main(int count, char **arguments) {
    int is_off = count > 1 && strcmp(arguments[1], "c_off") == 0;
    double references[PASSES], spans[PASSES], ratios[PASSES];
    for (int pass = 0; pass < PASSES; pass++) {
        references[pass] = is_off ? empty_ns() : floor_ns();
        spans[pass] = span_ns() - (is_off ? references[pass] : 0);
        ratios[pass] = spans[pass] / references[pass];
    }
    printf("{\"ns\":%f,\"reference_ns\":%f,\"ratio\":%f,\"emitted\":%d,\"recorded\":null,\"note\":\"\"}\n", median(spans),
           median(references), median(ratios), is_off ? 0 : PASSES * COUNT);
}
#endif
