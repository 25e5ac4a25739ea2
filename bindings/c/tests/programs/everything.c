/* Valid as C and as C++. */
#include <pthread.h>
#include <stdio.h>
#include <tickline.h>
#include <time.h>

static int evaluated;

static const char *layer(void) {
    evaluated++;
    return "layer 3";
}

static int forward(int stop_early) {
    TICKLINE_SPAN("forward");
    if (stop_early) return 0;
    TICKLINE_SPAN_NAMED(layer());
    return 1;
}

static void *end_it(void *span) {
    tickline_span_end(*(tickline_id *)span);
    return NULL;
}

static void misuse(void) {
    static tickline_site site = TICKLINE_SITE("bad \xff", 99, NULL), nameless = {NULL, NULL, NULL, NULL, 0, 1};
    static tickline_site plain = TICKLINE_SITE(NULL, TICKLINE_NORMAL, "handed");
    tickline_field fields[] = {tickline_text(NULL, "x"), tickline_text("null", NULL), tickline_text("\xfe", "\xc3")};
    tickline_member members[] = {{NULL, 0, 0}, {"\xff", 77, 0}};
    pthread_t thread;
    tickline_id span = tickline_span_begin_with(&site, "bad \xff", fields, 3);
    tickline_requests(span, members, 2);
    tickline_requests(span, NULL, 5);
    tickline_event(&site, "a span's site", NULL, 0);
    tickline_step_end(span);
    tickline_span_end(span);
    tickline_span_end(span);
    for (int shift = 0; shift < 64; shift++) {
        tickline_span_end((tickline_id)-1 << shift);
        tickline_step_end((tickline_id)-1 << shift);
        tickline_record((tickline_id)-1 << shift, fields[2]);
    }
    tickline_span_end(tickline_span_begin(NULL));
    tickline_step_end(tickline_step_begin(NULL, NULL, 0));
    tickline_event(NULL, NULL, NULL, 3);
    tickline_counter(NULL, NULL, 1);
    tickline_counter(&nameless, NULL, 1);
    tickline_request_arrived(NULL, 1);
    tickline_request_state("a", NULL);
    tickline_set_label(NULL);
    span = tickline_span_begin(&plain);
    pthread_create(&thread, NULL, end_it, &span);
    pthread_join(thread, NULL);
    tickline_flush();
    TICKLINE_SPAN("after");
}

static void elsewhere(void) {
    const tickline_device *device = tickline_device_new("npu:0");
    struct timespec now;
    uint64_t token = tickline_transfer_new(), now_ns;
    {
        TICKLINE_SPAN_AS(span, NULL, TICKLINE_NORMAL, "own");
        uint64_t launch = tickline_device_launch(device, span, 3);
        clock_gettime(CLOCK_MONOTONIC, &now);
        now_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
        tickline_device_clock(device, now_ns, 5000, now_ns);
        tickline_device_ran(device, launch, 5000, 12000);
        tickline_device_ran(NULL, tickline_device_launch(tickline_device_new(NULL), span, 0), 0, 0);
    }
    {
        TICKLINE_CUDA_SPAN("cuda", NULL);
    }
    tickline_span_end(tickline_transfer_stage(token, TICKLINE_SERIALIZE));
    tickline_span_end(tickline_transfer_stage(token, 99));
    tickline_span_end(tickline_transfer_send(token, 4096, 1024));
    tickline_span_end(tickline_transfer_receive(token));
    tickline_transfer_reply(token);
    tickline_transfer_acknowledged(token);
}

int main(int count, char **arguments) {
    if (count > 1) return arguments[1][0] == 'm' ? misuse() : elsewhere(), 0;
    tickline_request_arrived_ago("cmpl-1", 3, 1000);
    tickline_request_record("cmpl-1", tickline_text("tenant", "a"));
    for (unsigned number = 0; number < 4; number++) {
        TICKLINE_STEP(step, "decode", number);
        tickline_member member = {"cmpl-1", TICKLINE_DECODE, 1};
        tickline_requests(step, &member, 1);
        forward(number == 0);
        TICKLINE_SPAN_AS(sample, "Model", TICKLINE_CORE, "sample");
        tickline_record(sample, tickline_int("top_k", -40));
        tickline_record(sample, tickline_real("share", 0.5));
        tickline_record(sample, tickline_bool("greedy", true));
        TICKLINE_EVENT("token");
        TICKLINE_COUNTER("free", 9 - number);
        tickline_request_tokens("cmpl-1", 1);
    }
    tickline_request_finished("cmpl-1");
    printf("%d\n", evaluated);
    return 0;
}
