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
