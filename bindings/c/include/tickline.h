/* Tickline for C and C++, with GCC or Clang. Generated from the Rust source; do not edit.
 * Every pointer may be null, and text need not be UTF-8. */
#ifndef TICKLINE_H
#define TICKLINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What a batch does for a member.
#define TICKLINE_ANY_PHASE 0

// It takes in a part of its prompt.
#define TICKLINE_PREFILL 1

// It decodes for it.
#define TICKLINE_DECODE 2

// The levels of a site.
#define TICKLINE_CORE 0

// The default.
#define TICKLINE_NORMAL 1

// Operators and other inner parts.
#define TICKLINE_DETAIL 2

// Everything.
#define TICKLINE_VERBOSE 3

// The types of a field.
#define TICKLINE_INT 0

// In `real`.
#define TICKLINE_REAL 1

// In `integer`.
#define TICKLINE_BOOL 2

// In `text`.
#define TICKLINE_TEXT 3

// The stages of a transfer.
#define TICKLINE_COMPUTE 0

// At the sender.
#define TICKLINE_DEVICE_TO_HOST 1

// At the sender.
#define TICKLINE_SERIALIZE 2

// At the receiver.
#define TICKLINE_DESERIALIZE 3

// At the receiver.
#define TICKLINE_HOST_TO_DEVICE 4

// A device whose timestamps the program supplies.
typedef struct tickline_device tickline_device;

// A span or a step that is being recorded, or 0.
typedef uint64_t tickline_id;

// A request in a batch.
typedef struct tickline_member {
  // Without one, the member is left out.
  const char *id;
  // `TICKLINE_ANY_PHASE` to `TICKLINE_DECODE`.
  uint32_t phase;
  // The tokens scheduled for it, if there is a phase.
  uint32_t tokens;
} tickline_member;

// A key with a value. `tickline_int` and its like make one.
typedef struct tickline_field {
  // Without one, the field is left out.
  const char *key;
  // `TICKLINE_INT` to `TICKLINE_TEXT`.
  uint32_t kind;
  // For an integer or a truth.
  int64_t integer;
  // For a real number.
  double real;
  // For text.
  const char *text;
} tickline_field;

// A place in the code that records. Make it static, with `TICKLINE_SITE`, and pass it to one kind of function only.
typedef struct tickline_site {
  // Null until the first use. Then it points at a `uint32_t`, which is 0 while the site is off.
  void *gate;
  // Null if each call brings one.
  const char *name;
  // Null or empty for none.
  const char *domain;
  // The source file.
  const char *file;
  // The line in `file`.
  uint32_t line;
  // `TICKLINE_CORE` to `TICKLINE_VERBOSE`.
  uint32_t level;
} tickline_site;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Begins a capture, if none is running.
void tickline_start(void);

// Ends the capture. It does not wait for the trace to be written; `tickline_flush` does.
void tickline_stop(void);

// Waits, for two seconds at most, until all that was recorded and asked for is written. `exit` does so by itself.
// Returns false if the time runs out, or if the recording cannot be written.
bool tickline_flush(void);

// Whether a capture is running.
bool tickline_is_recording(void);

// Saves the seconds around this moment as an incident, with `why` marked on it.
void tickline_snapshot(const char *why);

// Names this process in the trace.
void tickline_set_label(const char *label);

// Times an open span of this thread on a CUDA stream too, from now on. End it with `tickline_device_span_end`. Returns `span`.
tickline_id tickline_time_on_cuda(tickline_id span,
                                  void *stream);

// The same on an OpenCL queue, which must be in order and have profiling enabled.
tickline_id tickline_time_on_opencl(tickline_id span, void *queue);

// Ends a span that is timed on a device, on the thread that began it. Anything else is ignored.
void tickline_device_span_end(tickline_id span);

// Makes a device that lasts as long as the process. Its times are in nanoseconds of its own clock.
const struct tickline_device *tickline_device_new(const char *name);

// Call it in an open span, before enqueueing work on `stream`, which is any number. Returns what `tickline_device_ran`
// takes, or 0 if there is nothing to time.
uint64_t tickline_device_launch(const struct tickline_device *device, tickline_id span, size_t stream);

// Says when the work ran, on any thread.
void tickline_device_ran(const struct tickline_device *device, uint64_t launch, uint64_t start_ns, uint64_t end_ns);

// Gives a reading of the device's clock between two of CLOCK_MONOTONIC.
void tickline_device_clock(const struct tickline_device *device,
                           uint64_t before_ns,
                           uint64_t device_ns,
                           uint64_t after_ns);

// Names the requests that a span or a step of this thread works for.
void tickline_requests(tickline_id span, const struct tickline_member *list, size_t count);

// The server has received it. TTFT and queue time count from here.
void tickline_request_arrived(const char *id, uint32_t prompt_tokens);

// The same, for a server that learns a request's id or length some nanoseconds after receiving it.
void tickline_request_arrived_ago(const char *id, uint32_t prompt_tokens, uint64_t ago_ns);

// Adds a field to it, or replaces the one with its key.
void tickline_request_record(const char *id, struct tickline_field field);

// It enters a state, such as "WAITING" or "RUNNING", which lasts until the next.
void tickline_request_state(const char *id, const char *name);

// It puts out one chunk of so many tokens.
void tickline_request_tokens(const char *id, uint32_t count);

// It has been served in full.
void tickline_request_finished(const char *id);

// Its client has given up.
void tickline_request_cancelled(const char *id);

// The server has given up.
void tickline_request_failed(const char *id);

// Begins a span whose site has a name.
tickline_id tickline_span_begin(struct tickline_site *site);

// Begins a span with fields. `name` is for a site that has none.
tickline_id tickline_span_begin_with(struct tickline_site *site,
                                     const char *name,
                                     const struct tickline_field *fields,
                                     size_t count);

// Ends a span, in any order and on any thread. Anything but an open span's id is ignored.
void tickline_span_end(tickline_id span);

// Adds a field to a span or a step of this thread, or replaces the one with its key.
void tickline_record(tickline_id span, struct tickline_field field);

// Begins one turn of a server's loop. Its number decides whether sampling keeps the spans inside it. `name` is for a site
// that has none.
tickline_id tickline_step_begin(struct tickline_site *site,
                                const char *name,
                                uint64_t number);

// Ends a step, on the thread that began it. Anything but an open step's id is ignored.
void tickline_step_end(tickline_id step);

// Marks a moment. `name` is for a site that has none.
void tickline_event(struct tickline_site *site, const char *name, const struct tickline_field *fields, size_t count);

// Sets a number that is drawn as a curve. `name` is for a site that has none.
void tickline_counter(struct tickline_site *site, const char *name, double value);

// Gives the token of a new message. The sender carries it in the message, and the receiver passes it to these functions too.
uint64_t tickline_transfer_new(void);

// Begins a span around a stage.
tickline_id tickline_transfer_stage(uint64_t token, uint32_t stage);

// Begins a span just before the message is written, with the size of the data and of what is written.
tickline_id tickline_transfer_send(uint64_t token, uint64_t raw_bytes, uint64_t wire_bytes);

// Begins a span as soon as the message has been read.
tickline_id tickline_transfer_receive(uint64_t token);

// The receiver is about to write an acknowledgement.
void tickline_transfer_reply(uint64_t token);

// The sender has read the acknowledgement.
void tickline_transfer_acknowledged(uint64_t token);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus


/* The initialiser of a static tickline_site. */
#define TICKLINE_SITE(domain, level, name) {NULL, name, domain, __FILE__, __LINE__, level}

/* False while the site is off. It is two loads, and no call. */
static inline bool tickline_is_on(tickline_site *site) {
    const uint32_t *gate = (const uint32_t *)__atomic_load_n(&site->gate, __ATOMIC_ACQUIRE);
    return gate == NULL || __atomic_load_n(gate, __ATOMIC_RELAXED) != 0;
}

static inline tickline_field tickline_int(const char *key, int64_t value) {
    tickline_field field = {key, TICKLINE_INT, value, 0, NULL};
    return field;
}

static inline tickline_field tickline_real(const char *key, double value) {
    tickline_field field = {key, TICKLINE_REAL, 0, value, NULL};
    return field;
}

static inline tickline_field tickline_bool(const char *key, bool value) {
    tickline_field field = {key, TICKLINE_BOOL, value, 0, NULL};
    return field;
}

static inline tickline_field tickline_text(const char *key, const char *value) {
    tickline_field field = {key, TICKLINE_TEXT, 0, 0, value};
    return field;
}

#ifdef __cplusplus
namespace tickline {

/* Ends a span or a step with its scope. It converts to the id. */
template <void (*End)(tickline_id)> class Guard {
  public:
    Guard(tickline_id id) noexcept : id_(id) {}
    Guard(Guard &&other) noexcept : id_(other.id_) { other.id_ = 0; }
    Guard(const Guard &) = delete;
    Guard &operator=(const Guard &) = delete;
    ~Guard() {
        if (id_ != 0) End(id_);
    }
    operator tickline_id() const noexcept { return id_; }

  private:
    tickline_id id_;
};

using Span = Guard<tickline_span_end>;
using Step = Guard<tickline_step_end>;
using DeviceSpan = Guard<tickline_device_span_end>;

} // namespace tickline
#define TICKLINE_SPAN_GUARD_ const ::tickline::Span
#define TICKLINE_STEP_GUARD_ const ::tickline::Step
#define TICKLINE_DEVICE_GUARD_ const ::tickline::DeviceSpan
#else
static inline void tickline_span_cleanup_(const tickline_id *span) {
    if (*span != 0) tickline_span_end(*span);
}

static inline void tickline_step_cleanup_(const tickline_id *step) {
    if (*step != 0) tickline_step_end(*step);
}

static inline void tickline_device_cleanup_(const tickline_id *span) {
    if (*span != 0) tickline_device_span_end(*span);
}
#define TICKLINE_DEVICE_GUARD_ __attribute__((cleanup(tickline_device_cleanup_), unused)) const tickline_id
#define TICKLINE_SPAN_GUARD_ __attribute__((cleanup(tickline_span_cleanup_), unused)) const tickline_id
#define TICKLINE_STEP_GUARD_ __attribute__((cleanup(tickline_step_cleanup_), unused)) const tickline_id
#endif

/* Under `nvcc --default-stream per-thread`, stream 0 is the thread's own. The driver knows that one as CU_STREAM_PER_THREAD. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
static inline tickline_id tickline_time_on_cuda_per_thread_(tickline_id span, void *stream) {
    return tickline_time_on_cuda(span, stream == NULL ? (void *)0x2 : stream);
}
#define tickline_time_on_cuda tickline_time_on_cuda_per_thread_
#endif

#define TICKLINE_PASTE_(first, second) first##second
#define TICKLINE_JOIN_(first, second) TICKLINE_PASTE_(first, second)
#define TICKLINE_UNIQUE_ TICKLINE_JOIN_(tickline_scope_, __COUNTER__)
#define TICKLINE_SCOPE_(guard, variable, site, domain, level, name, begin) \
    static tickline_site site = TICKLINE_SITE(domain, level, name);        \
    guard variable = tickline_is_on(&site) ? begin : (tickline_id)0
#define TICKLINE_SPAN_(variable, site, domain, level, name) \
    TICKLINE_SCOPE_(TICKLINE_SPAN_GUARD_, variable, site, domain, level, "" name, tickline_span_begin(&site))
#define TICKLINE_NAMED_(site, name)                                                                  \
    TICKLINE_SCOPE_(TICKLINE_SPAN_GUARD_, TICKLINE_UNIQUE_, site, NULL, TICKLINE_NORMAL, NULL, \
                    tickline_span_begin_with(&site, name, NULL, 0))
#define TICKLINE_STEP_(variable, site, name, number)                                    \
    TICKLINE_SCOPE_(TICKLINE_STEP_GUARD_, variable, site, NULL, TICKLINE_CORE, "" name, \
                    tickline_step_begin(&site, NULL, number))
#define TICKLINE_CUDA_(site, name, stream)                                                           \
    TICKLINE_SCOPE_(TICKLINE_DEVICE_GUARD_, TICKLINE_UNIQUE_, site, NULL, TICKLINE_NORMAL, "" name, \
                    tickline_time_on_cuda(tickline_span_begin(&site), stream))

/* A span until the end of the scope. Its name is a string literal. */
#define TICKLINE_SPAN(name) TICKLINE_SPAN_(TICKLINE_UNIQUE_, TICKLINE_UNIQUE_, NULL, TICKLINE_NORMAL, name)
/* The same, with a domain and a level. `variable` is its id, for tickline_record and tickline_requests. */
#define TICKLINE_SPAN_AS(variable, domain, level, name) TICKLINE_SPAN_(variable, TICKLINE_UNIQUE_, domain, level, name)
/* The same, with a name that is known only at run time. While the span is off, that is not evaluated. */
#define TICKLINE_SPAN_NAMED(name) TICKLINE_NAMED_(TICKLINE_UNIQUE_, name)
/* The same, timed on a CUDA stream too. */
#define TICKLINE_CUDA_SPAN(name, stream) TICKLINE_CUDA_(TICKLINE_UNIQUE_, name, stream)
/* A step until the end of the scope. `variable` is its id. */
#define TICKLINE_STEP(variable, name, number) TICKLINE_STEP_(variable, TICKLINE_UNIQUE_, name, number)

#define TICKLINE_EVENT(name)                                                                 \
    do {                                                                                     \
        static tickline_site tickline_site_ = TICKLINE_SITE(NULL, TICKLINE_NORMAL, "" name); \
        if (tickline_is_on(&tickline_site_)) tickline_event(&tickline_site_, NULL, NULL, 0); \
    } while (0)

#define TICKLINE_COUNTER(name, value)                                                                  \
    do {                                                                                               \
        static tickline_site tickline_site_ = TICKLINE_SITE(NULL, TICKLINE_NORMAL, "" name);           \
        if (tickline_is_on(&tickline_site_)) tickline_counter(&tickline_site_, NULL, (double)(value)); \
    } while (0)

#endif
