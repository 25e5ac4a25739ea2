/* Stands in for libcuda, NVML and an NVTX tool. The device's clock runs 100 ppm fast, events give only f32 differences, and
 * whatever a timer must not do is printed as a violation. There are four devices, and a context is its device's number plus
 * FIRST_CONTEXT. Streams are small numbers: up to 2 they belong to the current context, and the others to device 2. The
 * timer's own start at 8. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { STREAMS = 16, DEVICES = 4, FIRST_CONTEXT = 75, CONTEXT = 77, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_READY = 600, LAUNCH_FAILED = 719 };

typedef struct { _Atomic int64_t at; uintptr_t context; } Event;

static _Atomic int64_t busy_until[STREAMS], last_event[STREAMS], calls, events;
static _Atomic int capturing[STREAMS], captures, failing, next_stream = 8, is_forked, has_one_queue, is_active[DEVICES] = {0, 0, 1, 0};
static uintptr_t owners[STREAMS] = {0, 0, 0, CONTEXT, CONTEXT, CONTEXT, CONTEXT, CONTEXT};
static _Thread_local int capture_mode, depth;
static _Thread_local uintptr_t contexts[4];

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int violation(const char *what) {
    return fprintf(stderr, "violation: %s\n", what), 1;
}

static void note_fork(void) { is_forked = 1; }
int pthread_atfork(void (*)(void), void (*)(void), void (*)(void));
__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, note_fork), contexts[0] = CONTEXT; }

static uintptr_t context_of(uintptr_t stream) { return stream <= 2 ? contexts[depth] : owners[stream]; }
static _Atomic int64_t *queue(uintptr_t stream) { return &busy_until[has_one_queue ? 0 : stream]; }

/* For the test: enqueues a kernel, begins or ends a capture, makes the driver fail, and looks. */
void kernel(uintptr_t stream, int64_t ns) { *queue(stream) = (*queue(stream) > now() ? *queue(stream) : now()) + ns; }
void share_one_queue(void) { has_one_queue = 1; }
void use_device(int device) { is_active[device] = 1; }
void capture(uintptr_t stream, int on) { capturing[stream] = on, captures += on ? 1 : -1; }
void fail(int on) { failing = on; }
int64_t last_event_ns(uintptr_t stream) { return last_event[stream]; }
int64_t call_count(void) { return calls; }
int64_t event_count(void) { return events; }

int cuInit(void) { return violation("cuInit"); }
int cuCtxCreate_v2(void) { return violation("cuCtxCreate"); }
int cuCtxSynchronize(void) { return violation("cuCtxSynchronize"); }
int cuStreamSynchronize(void) { return violation("cuStreamSynchronize"); }
int cuEventSynchronize(void) { return violation("cuEventSynchronize"); }

int cuStreamGetCtx(uintptr_t stream, uintptr_t *context) {
    calls++;
    return is_forked ? 3 : stream >= STREAMS ? INVALID_HANDLE : (*context = context_of(stream)) ? 0 : INVALID_CONTEXT;
}
int cuStreamIsCapturing(uintptr_t stream, int *status) {
    return *status = capturing[stream], !context_of(stream) ? INVALID_CONTEXT : stream == 0 && captures ? 906 : 0;
}
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, is_forked ? 3 : ordinal < DEVICES ? 0 : 101; }
int cuDeviceGetPCIBusId(char *id, int length, int device) { return snprintf(id, length, "%d", DEVICES - 1 - device), 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = 0, *active = is_active[device], 0; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) {
    return *context = FIRST_CONTEXT + device, is_active[device] ? 0 : violation("a context was made");
}
int cuCtxGetCurrent(uintptr_t *context) { return *context = contexts[depth], 0; }
int cuCtxPushCurrent_v2(uintptr_t context) { return contexts[++depth] = context, 0; }
int cuCtxPopCurrent_v2(uintptr_t *context) { return *context = contexts[depth--], 0; }
int cuCtxSetCurrent(uintptr_t context) { return contexts[depth] = context, 0; }
int cuCtxGetDevice(int *device) { return *device = contexts[depth] - FIRST_CONTEXT, contexts[depth] ? 0 : INVALID_CONTEXT; }

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int earlier = capture_mode;
    return capture_mode = *mode, *mode = earlier, 0;
}

int cuStreamCreate(uintptr_t *stream, unsigned flags) {
    if (flags != 1) violation("a stream that the legacy one waits for");
    return *stream = next_stream++, (owners[*stream] = contexts[depth]) ? 0 : INVALID_CONTEXT;
}

int cuEventCreate(Event **event, unsigned flags) {
    events++, *event = calloc(1, sizeof(Event));
    return ((*event)->context = contexts[depth]) && flags == 0 ? 0 : INVALID_CONTEXT;
}

int cuEventRecord(Event *event, uintptr_t stream) {
    if (is_forked) violation("an event was recorded after a fork");
    if (capturing[stream] || (stream == 0 && captures)) violation("an event was recorded into a capture");
    if (failing) return LAUNCH_FAILED;
    if (event->context != context_of(stream)) return INVALID_HANDLE;
    int64_t at = now();
    return last_event[stream] = event->at = *queue(stream) > at ? *queue(stream) : at, 0;
}

int cuEventQuery(Event *event) {
    if (captures && capture_mode == 0) violation("a query in the global mode wrecked a capture");
    return failing ? LAUNCH_FAILED : now() >= event->at ? 0 : NOT_READY;
}

#ifndef ELAPSED
#define ELAPSED cuEventElapsedTime_v2
#endif
int ELAPSED(float *ms, Event *start, Event *end) {
    int status = cuEventQuery(start) | cuEventQuery(end);
    *ms = (float)((double)(end->at - start->at) * 1.0001e-6);
    return start->at && end->at ? status : INVALID_HANDLE;
}

/* NVML sees two of the GPUs, in another order. The second has no utilisation, as under MIG. */
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *gpu) { return *gpu = index + 1, 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, uintptr_t *gpu) { return *gpu = atoi(id) + 1, 0; }
int nvmlDeviceGetMemoryInfo_v2(uintptr_t gpu, uint64_t *bytes) {
    return bytes[1] = 80ull << 30, bytes[2] = 480 << 20, bytes[3] = 1, bytes[4] = gpu << 30, (unsigned)bytes[0] == 0x2000028 ? 0 : 25;
}
int nvmlDeviceGetUtilizationRates(uintptr_t gpu, unsigned *percent) { return percent[0] = 87, percent[1] = 5, gpu == 1 ? 0 : 3; }

static int push(const char *name) { return fprintf(stderr, "nvtx: %s(\n", name), 0; }
static int pop(void) { return fprintf(stderr, "nvtx: )\n"), 0; }

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
    const struct { size_t size; int (*module_table)(int, void ****, unsigned *); } *callbacks = export_table(1);
    void ***table;
    unsigned size;
    for (int module = 6; module >= 1; module--)
        if (!callbacks->module_table(module, &table, &size)) return 0;
    return size > 11 && callbacks->size >= sizeof *callbacks && (*table[9] = push, *table[11] = pop, 1);
}
