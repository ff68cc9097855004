/* The first half of the pipeline: from a request to IR that no longer needs its host. */
#include "compile/compile.h"

#include "base/build.h"
#include "ir/origins.h"
#include "ir/text.h"
#include "opt/opt.h"

#include <string.h>

typedef struct {
    const CompileRequest *request;
    Lowered *lowered;
    Function *draft; /* In the arena of the front end. */
    const char *ir;
    const Inst *const *writers;
} Lowering;

/* The CPU checks every access as it makes it, and its code assumes nothing. */
static bool needs_model(const Lowered *lowered) {
    return generation_of(&lowered->target) != GENERATION_CPU && !lowered->options.is_self_contained;
}

static void check_parameter_count(const Function *function) {
    if (function->parameters.count <= MAX_ARGUMENTS)
        return;
    const char *message =
        format(function->compiler, "a kernel takes at most %d run-time arguments", MAX_ARGUMENTS);
    fail_at(function->compiler, function->span,
            (Diagnostic){.message = message, .hint = "pass them in a tensor"});
}

/* Removes the assertions that do not count. One that counts outside debug mode needs no log where there is a
 * model, since its goal gets an alarm. */
static Logging choose_logging(const Lowered *lowered, Function *function) {
    if (lowered->options.traps_assertions)
        make_assertions_fatal(function);
    if (lowered->options.is_self_contained) {
        trap_on_assertions(function);
        remove_reports(function);
        return (Logging){0};
    }
    Logging logging = {.accesses = lowered->environment.checks_accesses};
    bool is_debug = logging.accesses || lowered->options.is_debug || lowered->environment.is_debug;
    if (!is_debug)
        remove_debug_assertions(function);
    logging.prints = find_op(function->body, OP_PRINT);
    logging.assertions =
        find_op(function->body, OP_ASSERT) && (is_debug || logging.prints || !needs_model(lowered));
    return logging;
}

static void run_front_end(Compiler *compiler, void *context) {
    Lowering *lowering = context;
    const CompileRequest *request = lowering->request;
    Lowered *lowered = lowering->lowered;
    FrontRequest front = {.fp32_precision = lowered->environment.fp32_precision,
                          .capability = request->target.sm,
                          .num_warps = request->options.num_warps,
                          .may_start_early =
                              request->options.may_start_early && can_overlap_grids(&request->target)};
    request->read_source(compiler, request->context, &front);
    Function *function = lower_kernel(compiler, &front);
    check_parameter_count(function);

    if (request->options.is_wide)
        widen_addresses(function);
    if (request->options.is_unfused || lowered->environment.is_unfused)
        forbid_fusion(function);
    lowered->logging = choose_logging(lowered, function);
    if (needs_model(lowered))
        remove_dead_code(function);
    lowering->draft = function;
}

static void keep_environment(Compiler *arena, void *context) {
    Lowering *lowering = context;
    lowering->lowered->environment = copy_environment(arena, lowering->request->environment);
}

static void keep_function(Compiler *arena, void *context) {
    Lowering *lowering = context;
    lowering->lowered->function = detach_function(arena, lowering->draft);
}

static void analyze(Compiler *compiler, void *context) {
    Lowering *lowering = context;
    Lowered *lowered = lowering->lowered;
    if (needs_model(lowered))
        make_model(compiler, lowered->function, lowered->options.trusts_accesses, &lowered->model);

    Function borrowed = *lowered->function;
    borrowed.compiler = compiler;
    if (lowered->environment.verifies)
        verify_function(&borrowed);
    lowering->ir = print_function(&borrowed);
    lowering->writers = find_writers(&borrowed);
    lowered->writes_elsewhere = writes_elsewhere(&borrowed);
}

static void keep_metadata(Compiler *arena, void *context) {
    const Lowering *lowering = context;
    Lowered *lowered = lowering->lowered;
    const Function *function = lowered->function;
    lowered->name = function->name;
    lowered->waits_for_grid = find_op(function->body, OP_GRID_WAIT);
    lowered->ir = copy_text(arena, lowering->ir, strlen(lowering->ir));
    lowered->slot_count = function->parameters.count;
    lowered->slots = NEW_ARRAY(arena, Slot, lowered->slot_count);
    for (int i = 0; i < lowered->slot_count; i++) {
        const Value *parameter = function->body->parameters.items[i];
        lowered->slots[i] = (Slot){
            .dtype = parameter->type.dtype,
            .is_pointer = parameter->type.is_pointer,
            .is_written = parameter->type.is_pointer && lowering->writers[parameter->id],
            .divisor = function->parameters.items[i].divisor,
        };
    }
}

static Digest make_key(const Lowered *lowered) {
    const Options *options = &lowered->options;
    const Target *target = &lowered->target;
    const int numbers[] = {
        options->num_warps,          options->num_stages,
        options->max_registers,      options->trusts_accesses,
        (int)options->aliasing,      lowered->logging.accesses,
        lowered->logging.assertions, target->sm,
        target->ptx_version,         target->shared_bytes,
        target->lacks_tensor_cores,  (int)target->workarounds,
        target->capability,          target->driver_version,
        options->is_self_contained,  options->stores_once,
    };
    Hasher hasher = start_digest();
    add_to_digest(&hasher, eft_build_id, strlen(eft_build_id));
    add_to_digest(&hasher, numbers, sizeof numbers);
    add_to_digest(&hasher, target->assembler.text, DIGEST_LENGTH);
    add_to_digest(&hasher, lowered->name, strlen(lowered->name) + 1);
    add_to_digest(&hasher, lowered->ir, strlen(lowered->ir));
    return finish_digest(&hasher);
}

/* The front end leaves many times more behind than it hands on, so it works in an arena of its own. */
static eft_status run_stages(Compiler *scratch, Lowering *lowering) {
    Compiler *kept = &lowering->lowered->arena;
    TRY(run_stage(kept, keep_environment, lowering));
    TRY(run_stage(scratch, run_front_end, lowering));
    TRY(run_stage(kept, keep_function, lowering));
    TRY(run_stage(scratch, analyze, lowering));
    return run_stage(kept, keep_metadata, lowering);
}

eft_status lower_request(const CompileRequest *request, Lowered *lowered) {
    *lowered = (Lowered){.target = request->target, .options = request->options};
    TRY(check_options(&request->options));
    Compiler scratch = {0};
    eft_status status = run_stages(&scratch, &(Lowering){.request = request, .lowered = lowered});
    compiler_free(&scratch);
    if (status == EFT_OK)
        lowered->key = make_key(lowered);
    return status;
}
