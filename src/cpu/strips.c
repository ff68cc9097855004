/* Fuses runs of element-wise steps on large tiles. A run is executed a strip at a time, all its steps on the
 * first strip and then all on the next, so that its intermediate results need room for only one strip and
 * never leave the first-level cache. */
#include "base/bits.h"
#include "cpu/planner.h"

#include <string.h>

enum { STRIP_ELEMENTS = 1024, FEWEST_STRIPS = 4, SHORTEST_RUN = 3 };

/* How the steps of one run use a buffer. */
enum { IS_USED = 1, IS_WRITTEN = 2, IS_SCATTERED = 4 };

/* Zero if the step cannot be cut. A transposition is better left whole. */
static int count_strips(const Draft *draft) {
    const Step *step = &draft->step;
    bool is_plain_copy = step->routine == run_copy && step->axes[0].strides[1] <= step->axes[0].strides[0];
    if (!(draft->is_map || is_plain_copy) || step->rank > 2 || element_total(step) % STRIP_ELEMENTS ||
        (step->axes[1].extent > 1 && STRIP_ELEMENTS % step->axes[0].extent) || !is_sequential(draft, 0))
        return 0;
    return element_total(step) / STRIP_ELEMENTS;
}

/* A run is named by its own `number`, so the marks of earlier ones need no clearing. */
static unsigned uses_of(const Buffer *buffer, int number) {
    return buffer && buffer->run_number == number ? buffer->run_uses : 0;
}

static unsigned with_use(const Draft *draft, int index, int number) {
    return uses_of(draft->buffers[index], number) | IS_USED | (index ? 0 : IS_WRITTEN) |
           (is_sequential(draft, index) ? 0 : IS_SCATTERED);
}

/* What a run writes, it must also read a strip at a time. */
static bool try_join(const Draft *draft, int number) {
    for (int i = 0; i < MAX_OPERANDS; i++) {
        unsigned uses = draft->buffers[i] ? with_use(draft, i, number) : 0;
        if (uses & IS_SCATTERED && (uses & IS_WRITTEN || draft->buffers[i] == draft->buffers[0]))
            return false;
    }
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (draft->buffers[i]) {
            draft->buffers[i]->run_uses = with_use(draft, i, number);
            draft->buffers[i]->run_number = number;
        }
    return true;
}

static bool may_precede(const Draft *draft, int number) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (uses_of(draft->buffers[i], number) & (i ? IS_WRITTEN : IS_USED))
            return false;
    return draft->step.kind == STEP_COMPUTE || draft->step.kind == STEP_EFFECT;
}

/* Gathers the longest run that starts at `first`, moving ahead of it the other steps that would break it up.
 */
static StripRun gather_run(Drafts drafts, const bool *is_target, int first) {
    StripRun run = {.first = first, .end = first, .strip_count = count_strips(drafts.items[first])};
    int number = first + 1;
    for (int next = first; run.strip_count >= FEWEST_STRIPS && (next == first || !is_target[next]); next++) {
        const Draft *draft = drafts.items[next];
        if (count_strips(draft) == run.strip_count && try_join(draft, number)) {
            for (; run.end < next; run.first++, run.end++) {
                Draft *other = drafts.items[run.end];
                memmove(drafts.items + run.first + 1, drafts.items + run.first,
                        (size_t)(run.end - run.first) * sizeof other);
                drafts.items[run.first] = other;
            }
            run.end++;
        } else if (next == first || !may_precede(draft, number)) {
            break;
        }
    }
    return run;
}

StripRuns find_strip_runs(Compiler *compiler, Drafts drafts, int entry) {
    const bool *is_target = find_targets(compiler, drafts);
    StripRuns runs = {0};
    for (int index = entry; index < drafts.count;) {
        StripRun run = gather_run(drafts, is_target, index);
        if (run.end - run.first >= SHORTEST_RUN)
            PUSH(compiler, runs, run);
        index = larger(run.end, index + 1);
    }
    return runs;
}

static void cut_step(Draft *draft, StripRun run) {
    Step *step = &draft->step;
    Axis *cut = &step->axes[step->axes[1].extent > 1];
    cut->extent /= run.strip_count;
    step->axes[2].extent = run.strip_count;
    for (int i = 0; i < MAX_OPERANDS; i++)
        step->axes[2].strides[i] =
            draft->buffers[i] && !draft->buffers[i]->is_one_strip ? cut->extent * cut->strides[i] : 0;
}

void cut_run(Drafts drafts, StripRun run) {
    for (int index = run.first; index < run.end; index++) {
        Buffer *out = drafts.items[index]->buffers[0];
        if (!out->is_variable && out->writer_count == 1 && out->last_step < run.end) {
            out->is_one_strip = true;
            out->bytes /= run.strip_count;
        }
    }
    for (int index = run.first; index < run.end; index++)
        cut_step(drafts.items[index], run);
    /* The steps now take turns, so what outlives the run or comes from before it must last all through it. */
    for (int index = run.first; index < run.end; index++)
        for (int i = 0; i < MAX_OPERANDS; i++) {
            Buffer *buffer = drafts.items[index]->buffers[i];
            if (buffer && !buffer->is_one_strip) {
                buffer->first_step = smaller(buffer->first_step, run.first);
                buffer->last_step = larger(buffer->last_step, run.end - 1);
            }
        }
    drafts.items[run.first]->step.run_length = run.end - run.first;
}
