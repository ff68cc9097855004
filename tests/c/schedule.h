/* What the tests of the GPU back end share: schedules from text. */
#ifndef EFT_TESTS_SCHEDULE_H
#define EFT_TESTS_SCHEDULE_H

#include "gpu/schedule.h"
#include "kernel.h"

/* For a GPU of this capability, with four warps and three stages. No two arguments overlap. */
static inline GpuOptions *options_for(Test *test, int capability) {
    GpuOptions *options = NEW(test->compiler, GpuOptions);
    *options = (GpuOptions){.num_warps = 4, .num_stages = 3, .separate = UINT64_MAX, .verifies = true};
    CHECK(!choose_target(capability, 0, &options->target));
    return options;
}

static inline Schedule read_schedule(Compiler *compiler, const GpuOptions *options, const char *text) {
    Source *source = NEW(compiler, Source);
    *source = (Source){.path = "test.ir", .text = text, .first_line = 1};
    return parse_schedule(compiler, source, options);
}

#endif
