/* Puts the fault that stopped a launch into the words of the kernel's author. */
#include "cpu/run.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
    char text[384];
} Phrase;

static Phrase name_program(const Run *run, int64_t index) {
    uint32_t ids[3];
    find_ids(run->launch->grid, index, ids);
    Phrase name;
    snprintf(name.text, sizeof name.text, "program (%" PRIu32 ", %" PRIu32 ", %" PRIu32 ")", ids[0], ids[1],
             ids[2]);
    return name;
}

/* Says where the address lies, counted in elements from the argument. */
static Phrase name_address(const Run *run, const Failure *failure) {
    Phrase name;
    uintptr_t address = failure->worker.fault_address;
    int origin = origin_of(failure->step, &failure->worker);
    if (origin < 0) {
        snprintf(name.text, sizeof name.text, "address 0x%" PRIxPTR, address);
        return name;
    }
    const Argument *argument = &run->launch->arguments[origin];
    const char *parameter = run->program->function->parameters.items[origin].name;
    int bytes = failure->step->access.bytes;
    int64_t offset = (int64_t)(address - argument->bits) / bytes;
    int64_t first = (int64_t)(argument->storage_start - argument->bits) / bytes;
    int64_t last = (int64_t)(argument->storage_end - argument->bits) / bytes - 1;
    char extent[96] = "which has no storage";
    if (argument->storage_end && first <= last)
        snprintf(extent, sizeof extent, "whose storage spans offsets %" PRId64 " to %" PRId64, first, last);
    snprintf(name.text, sizeof name.text, "offset %" PRId64 " of '%.200s', %s", offset,
             parameter ? parameter : "?", extent);
    return name;
}

static const char *explain_bounds(char *message, size_t capacity, const Run *run, const Failure *failure) {
    Op op = failure->step->inst->op;
    bool is_load = op == OP_LOAD;
    snprintf(message, capacity, "out-of-bounds %s: %s %s %s", op_info[op].text,
             name_program(run, failure->worker.program).text, is_load ? "reads" : "writes",
             name_address(run, failure).text);
    if (origin_of(failure->step, &failure->worker) >= 0)
        return "mask the lanes that lie outside the tensor, as in mask=offsets < size, and check the strides "
               "and the grid";
    if (is_load)
        return "no memory can be read there; check the integer that the pointer is made from, and that its "
               "tensor is still alive and on the CPU";
    return "no memory can be written there; check the integer that the pointer is made from, and that its "
           "tensor is still alive, writable and on the CPU";
}

/* Writes the message, and returns a hint. */
static const char *explain(char *message, size_t capacity, const Run *run, const Failure *failure) {
    const Worker *worker = &failure->worker;
    Phrase program = name_program(run, worker->program);
    switch (failure->fault) {
    case FAULT_ZERO_STEP:
        snprintf(message, capacity, "this loop has a step of zero in %s, and would never end", program.text);
        return "check the arguments that the step is computed from";
    case FAULT_MISALIGNED:
        snprintf(message, capacity, "misaligned atomic: %s uses address 0x%" PRIxPTR, program.text,
                 worker->fault_address);
        return "an atomic needs an address that is a multiple of its element's size";
    case FAULT_NO_MEMORY:
        snprintf(message, capacity, "out of memory while looking for races");
        return "check the kernel on smaller tensors";
    case FAULT_RACE:
        snprintf(message, capacity, "race: %s, and %s on line %d, store different values to %s", program.text,
                 name_program(run, worker->rival.program).text, span_line(worker->rival.store->span),
                 name_address(run, failure).text);
        return "give each program its own elements, mask the store to one program, or use an atomic";
    case FAULT_DEADLOCK:
        snprintf(
            message, capacity,
            "deadlock: %s and all the others under way are waiting, and there is no room to start the rest "
            "of the grid",
            program.text);
        return "programs that wait for later ones need a cooperative grid, which is small enough to run at "
               "once; launch fewer, and loop over the work";
    default: return explain_bounds(message, capacity, run, failure);
    }
}

char *describe_failure(const Run *run, const Failure *failure) {
    char message[4 * sizeof(Phrase)];
    const char *hint = explain(message, sizeof message, run, failure);
    return describe_diagnostic(failure->step->inst->span, (Diagnostic){.message = message, .hint = hint});
}
