/* Turns the planner's drafts into a program: drops the steps that nothing reads, moves those that depend only
 * on the arguments to a prologue, and packs the buffers into a workspace by the steps that they live across.
 */
#include "base/bits.h"
#include "cpu/planner.h"

/* What the prologue computes stays in the workspace for good, so large tiles are better computed again.
 * An arange is the exception, since often only its ends are read. */
enum { MAX_INVARIANT_BYTES = 4096, INVARIANT_BUDGET = 256 * 1024 };
/* Guesses for the cost of a program, which only decides how it is spread over threads. */
enum { STEP_NANOSECONDS = 5, ELEMENTS_PER_NANOSECOND = 4, DOT_DEPTH_PER_ELEMENT = 8, TRIPS_PER_LOOP = 16 };

/* Walking backwards meets every reader before the writer, except for variables. */
static void drop_unread(const Planner *planner, Fate *fates) {
    for (int index = planner->drafts.count - 1; index >= 0; index--) {
        const Draft *draft = planner->drafts.items[index];
        Buffer *out = draft->buffers[0];
        if (draft->step.kind == STEP_COMPUTE && !out->read_count && !out->is_variable) {
            fates[index] = DROPPED;
            continue;
        }
        if (out) {
            out->writer_count++;
            out->writer = index;
        }
        for (int i = 1; i < MAX_OPERANDS; i++)
            if (draft->buffers[i])
                draft->buffers[i]->read_count++;
    }
}

static bool is_invariant(const Draft *draft) {
    for (int i = 1; i < MAX_OPERANDS; i++)
        if (draft->buffers[i] && !draft->buffers[i]->is_invariant)
            return false;
    return draft->step.kind == STEP_COMPUTE && draft->buffers[0]->writer_count == 1;
}

static void choose_prologue(const Planner *planner, Fate *fates) {
    planner->arguments.buffer->is_invariant = true;
    planner->grid.buffer->is_invariant = true;
    int budget = planner->is_plain ? 0 : INVARIANT_BUDGET;
    for (int index = 0; index < planner->drafts.count; index++) {
        const Draft *draft = planner->drafts.items[index];
        Buffer *out = draft->buffers[0];
        int limit = out && out->is_arange ? INVARIANT_BUDGET : MAX_INVARIANT_BYTES;
        if (fates[index] == IN_BODY && out && is_invariant(draft) && out->bytes <= smaller(budget, limit)) {
            fates[index] = IN_PROLOGUE;
            out->is_invariant = true;
            budget -= out->bytes;
        }
    }
}

/* The prologue, an end, then the body. Jumps are aimed at the new positions. */
static Drafts put_in_order(const Planner *planner, const Fate *fates, int *entry) {
    Compiler *compiler = planner->compiler;
    Drafts drafts = planner->drafts;
    Drafts ordered = {0};
    for (int index = 0; index < drafts.count; index++)
        if (fates[index] == IN_PROLOGUE)
            PUSH(compiler, ordered, drafts.items[index]);
    PUSH(compiler, ordered, drafts.items[drafts.count - 1]);
    *entry = ordered.count;
    int *positions = NEW_ARRAY(compiler, int, drafts.count);
    for (int index = 0; index < drafts.count; index++) {
        positions[index] = ordered.count;
        if (fates[index] == IN_BODY)
            PUSH(compiler, ordered, drafts.items[index]);
    }
    for (int index = *entry; index < ordered.count; index++)
        if (is_jump(&ordered.items[index]->step))
            ordered.items[index]->step.target = positions[ordered.items[index]->step.target];
    return ordered;
}

/* A buffer lives until its last use, or if it enters a loop from outside, until that loop ends. No step of
 * the body has index 0, which therefore means that none has used the buffer. */
static void find_lifetimes(Drafts drafts, int entry) {
    for (int index = entry; index < drafts.count; index++) {
        const Draft *draft = drafts.items[index];
        for (int i = 0; i < MAX_OPERANDS; i++) {
            Buffer *buffer = draft->buffers[i];
            if (buffer) {
                buffer->first_step = buffer->first_step ? buffer->first_step : index;
                buffer->last_step = index;
            }
        }
        if (!is_jump(&draft->step) || draft->step.target > index)
            continue;
        for (int inner = draft->step.target; inner < index; inner++)
            for (int i = 0; i < MAX_OPERANDS; i++) {
                Buffer *buffer = drafts.items[inner]->buffers[i];
                if (buffer && buffer->first_step < draft->step.target)
                    buffer->last_step = index;
            }
    }
}

typedef struct {
    Planner *planner;
    Span span;
    int bytes;
    VECTOR(int) free_places[32]; /* By size class. The last freed is the most likely to be in cache. */
} Workspace;

/* The logarithm of the power of two that a buffer's size is rounded up to. */
static int size_class(const Buffer *buffer) {
    int size = 3;
    while (1 << size < buffer->bytes)
        size++;
    return size;
}

static void place_buffer(Workspace *workspace, Buffer *buffer) {
    int size = size_class(buffer);
    if (workspace->free_places[size].count) {
        buffer->place = workspace->free_places[size].items[--workspace->free_places[size].count];
        return;
    }
    buffer->place = round_up(workspace->bytes, smaller(1 << size, TILE_ALIGNMENT));
    workspace->bytes = buffer->place + (1 << size);
    if (workspace->bytes > MAX_WORKSPACE_BYTES)
        fail_for_space(workspace->planner, workspace->span);
}

typedef VECTOR(Buffer *) Buffers;

/* Work in place touches less of the cache. Takes the buffer that it returns off the list. */
static const Buffer *take_operand(const Draft *draft, Buffers *dying) {
    for (int i = 0; i < dying->count; i++) {
        Buffer *buffer = dying->items[i];
        if (buffer != draft->buffers[0] && size_class(buffer) == size_class(draft->buffers[0]) &&
            may_overwrite(draft, buffer)) {
            dying->items[i] = dying->items[--dying->count];
            return buffer;
        }
    }
    return NULL;
}

/* Returns the size of the workspace. */
static int place_buffers(Planner *planner, Drafts drafts, Span span) {
    Workspace workspace = {.planner = planner, .span = span};
    Buffers *born = NEW_ARRAY(planner->compiler, Buffers, drafts.count);
    Buffers *dying = NEW_ARRAY(planner->compiler, Buffers, drafts.count);
    for (int i = 0; i < planner->buffers.count; i++) {
        Buffer *buffer = planner->buffers.items[i];
        if (buffer->is_invariant || buffer == planner->program_ids.buffer) {
            place_buffer(&workspace, buffer);
        } else if (buffer->first_step) {
            PUSH(planner->compiler, born[buffer->first_step], buffer);
            PUSH(planner->compiler, dying[buffer->last_step], buffer);
        }
    }
    for (int index = 0; index < drafts.count; index++) {
        const Draft *draft = drafts.items[index];
        for (int i = 0; i < born[index].count; i++) {
            Buffer *buffer = born[index].items[i];
            bool may_share = buffer == draft->buffers[0] && !planner->is_plain;
            const Buffer *donor = may_share ? take_operand(draft, &dying[index]) : NULL;
            if (donor)
                buffer->place = donor->place;
            else
                place_buffer(&workspace, buffer);
        }
        for (int i = 0; i < dying[index].count; i++) {
            const Buffer *buffer = dying[index].items[i];
            PUSH(planner->compiler, workspace.free_places[size_class(buffer)], buffer->place);
        }
    }
    return round_up(workspace.bytes, TILE_ALIGNMENT);
}

static double cost_of(const Draft *draft) {
    const Step *step = &draft->step;
    double elements = 1;
    double trips = 1;
    for (int axis = 0; axis < step->rank; axis++)
        elements *= step->axes[axis].extent;
    if (draft->is_map && !draft->map)
        elements *= step->chain.length;
    if (draft->is_dot)
        elements *= 1 + (double)step->depth / DOT_DEPTH_PER_ELEMENT;
    for (const Inst *inst = step->inst; inst; inst = inst->parent->owner)
        trips *= inst != step->inst && (inst->op == OP_FOR || inst->op == OP_WHILE) ? TRIPS_PER_LOOP : 1;
    return trips * (STEP_NANOSECONDS + elements / ELEMENTS_PER_NANOSECOND);
}

void schedule_steps(Planner *planner, CpuProgram *program) {
    Fate *fates = NEW_ARRAY(planner->compiler, Fate, planner->drafts.count);
    drop_unread(planner, fates);
    choose_prologue(planner, fates);
    if (!planner->is_plain)
        link_chains(planner, fates);
    Drafts drafts = put_in_order(planner, fates, &program->entry);
    for (int index = program->entry; index < drafts.count; index++)
        program->cost += cost_of(drafts.items[index]);
    StripRuns runs =
        planner->is_plain ? (StripRuns){0} : find_strip_runs(planner->compiler, drafts, program->entry);
    find_lifetimes(drafts, program->entry);
    for (int i = 0; i < runs.count; i++)
        cut_run(drafts, runs.items[i]);
    program->loan_count = planner->is_plain ? NO_LOAN + 1 : grant_loans(planner->compiler, drafts);
    program->workspace_bytes = place_buffers(planner, drafts, program->function->span);
    program->access_count = planner->access_origins.count;
    program->last_addresses_place = program->workspace_bytes;
    program->workspace_bytes += round_up(program->access_count * (int)sizeof(uintptr_t), TILE_ALIGNMENT);
    program->loans_place = program->workspace_bytes;
    program->workspace_bytes += round_up(program->loan_count * (int)sizeof(Loan), TILE_ALIGNMENT);
    program->arguments_place = planner->arguments.buffer->place;
    program->grid_place = planner->grid.buffer->place;
    program->program_place = planner->program_ids.buffer->place;

    Step *steps = NEW_ARRAY(planner->compiler, Step, drafts.count);
    for (int index = 0; index < drafts.count; index++) {
        const Draft *draft = drafts.items[index];
        steps[index] = draft->step;
        for (int i = 0; i < MAX_OPERANDS; i++)
            steps[index].places[i] += draft->buffers[i] ? draft->buffers[i]->place : 0;
        steps[index].is_one_call = draft->step.routine && draft->step.rank == 2 && !draft->step.run_length;
        program->may_wait |= draft->step.kind == STEP_RETRY;
    }
    program->steps = steps;
}
