/* Spares large loads and stores their copy. Where a tile's addresses turn out to be one unmasked run, a load
 * lends that memory to its buffer, and a store claims it before its value is computed. This file finds the
 * buffers for which no one could tell the difference; access.c decides each time the access runs. */
#include "base/bits.h"
#include "cpu/planner.h"

#include <string.h>

enum { SMALLEST_LOAN = 256 };

/* Whether the access's lanes may have an address each, in the same pattern in every row. */
static bool may_be_one_run(const Step *step) {
    const Axis *columns = &step->axes[0];
    const Axis *rows = &step->axes[1];
    return step->rank == 2 && columns->strides[ACCESS_OFFSETS] && !rows->strides[ACCESS_OFFSETS] &&
           !rows->strides[ACCESS_MASK];
}

/* Whether the operand is all of its buffer, in order, and large enough to gain. */
static bool fills_buffer(const Draft *draft, int index) {
    const Buffer *buffer = draft->buffers[index];
    return may_be_one_run(&draft->step) && buffer && buffer->bytes >= SMALLEST_LOAN &&
           is_sequential(draft, index) && draft->step.axes[0].strides[index] == draft->step.access.bytes;
}

/* The element-wise step that computes the store's value, if it may be put off until just before the store. */
static int find_producer(Drafts drafts, const Draft *store) {
    const Buffer *value = store->buffers[ACCESS_VALUE];
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (i != ACCESS_VALUE && store->buffers[i] == value)
            return -1;
    for (int index = drafts.count - 2; index >= 0; index--) {
        const Draft *draft = drafts.items[index];
        if (draft->step.kind != STEP_COMPUTE || draft->buffers[0]->is_variable ||
            draft->step.inst->parent != store->step.inst->parent)
            break;
        if (touches(draft, value))
            return draft->is_map && draft->buffers[0] == value ? index : -1;
    }
    return -1;
}

void claim_for_last_store(Planner *planner) {
    Draft *store = last_draft(planner);
    int index = fills_buffer(store, ACCESS_VALUE) ? find_producer(planner->drafts, store) : -1;
    if (index < 0)
        return;
    Draft *producer = planner->drafts.items[index];
    Draft *claim = NEW(planner->compiler, Draft);
    *claim = *store;
    claim->step.routine = run_claim;
    PUSH(planner->compiler, planner->drafts, store);
    Draft **items = planner->drafts.items;
    int end = planner->drafts.count - 3;
    memmove(items + index, items + index + 1, (size_t)(end - index) * sizeof producer);
    items[end] = claim;
    items[end + 1] = producer;
}

/* The buffer that the step offers the user's memory to. Integers are always loaded into the workspace: they
 * become masks and addresses, which another program's stores must not change between two uses. */
static Buffer *find_borrower(const Draft *draft) {
    const Step *step = &draft->step;
    if (step->routine == run_claim)
        return draft->buffers[ACCESS_VALUE];
    if (step->routine != run_load || step->inst->attributes.flags & FLAG_VOLATILE)
        return NULL;
    Type type = result(step->inst)->type;
    return is_float(type.dtype) && !type.is_pointer && fills_buffer(draft, ACCESS_RESULT)
               ? draft->buffers[ACCESS_RESULT]
               : NULL;
}

static bool writes_memory(const Step *step) {
    return step->kind == STEP_EFFECT && step->routine != run_claim && has_flag(step->inst, WRITES_MEMORY);
}

/* No items if some write could go anywhere. */
static Origins find_written(Compiler *compiler, Drafts drafts) {
    Origins written = {0};
    for (int index = 0; index < drafts.count; index++) {
        const Step *step = &drafts.items[index]->step;
        if (step->routine != run_store && step->routine != run_atomic)
            continue;
        if (step->access.origin < 0)
            return (Origins){0};
        int position = 0;
        while (position < written.count && written.items[position] != step->access.origin)
            position++;
        if (position == written.count)
            PUSH(compiler, written, step->access.origin);
    }
    return written;
}

/* A loaded value may outlive a claim, which checks for itself. It may outlive a store if it lies apart from
 * all that the kernel writes, which the load is left to check. */
static bool try_lend_to_load(Drafts drafts, const Buffer *buffer, Access *load, Origins written) {
    bool outlives_store = false;
    for (int index = buffer->first_step; index <= buffer->last_step; index++) {
        const Step *step = &drafts.items[index]->step;
        if (!writes_memory(step))
            continue;
        if (step->routine != run_store || !written.count)
            return false;
        outlives_store = true;
    }
    if (outlives_store)
        load->avoided = written;
    return true;
}

/* A claimed value must be for its store alone, which learns of the loan. */
static bool try_lend_to_claim(Drafts drafts, const Buffer *buffer, const Step *claim, int loan) {
    Step *last_reader = &drafts.items[buffer->last_step]->step;
    if (last_reader->routine != run_store || last_reader->inst != claim->inst)
        return false;
    last_reader->access.loan = loan;
    return true;
}

static bool has_invariant_lanes(const Draft *access) {
    for (int i = ACCESS_BASE; i <= ACCESS_MASK; i++)
        if (!access->buffers[i]->is_invariant)
            return false;
    return access->step.access.origin != TRACED_ORIGIN;
}

/* The lender sees the buffer's own place. So does a claim's store, which runs only if there is no loan. */
static int loan_of(const Step *step) {
    bool has_access = step->routine == run_load || step->routine == run_claim || step->routine == run_store;
    return has_access ? step->access.loan : NO_LOAN;
}

int grant_loans(Compiler *compiler, Drafts drafts) {
    Origins written = find_written(compiler, drafts);
    int count = NO_LOAN + 1;
    for (int index = 0; index < drafts.count && count <= UINT8_MAX; index++) {
        Step *lender = &drafts.items[index]->step;
        Buffer *buffer = find_borrower(drafts.items[index]);
        if (!buffer || buffer->is_variable || buffer->is_invariant)
            continue;
        bool is_granted = lender->routine == run_claim
                              ? try_lend_to_claim(drafts, buffer, lender, count)
                              : try_lend_to_load(drafts, buffer, &lender->access, written);
        if (!is_granted)
            continue;
        buffer->loan = count++;
        lender->access.loan = buffer->loan;
        lender->access.is_invariant = has_invariant_lanes(drafts.items[index]);
    }
    for (int index = 0; index < drafts.count; index++) {
        Step *step = &drafts.items[index]->step;
        for (int i = 0; i < MAX_OPERANDS; i++) {
            const Buffer *buffer = drafts.items[index]->buffers[i];
            bool is_offered = buffer && buffer->loan == loan_of(step);
            step->loans[i] = (uint8_t)(buffer && !is_offered ? buffer->loan : NO_LOAN);
            step->borrowers |= (unsigned)(step->loans[i] != NO_LOAN) << i;
        }
    }
    return count;
}
