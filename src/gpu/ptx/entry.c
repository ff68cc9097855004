/* A kernel's entry: its parameters, the parting of its roles, and the text around the code. */
#include "gpu/ptx/emitter.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void load_parameters(Emitter *emitter, const Values *parameters) {
    for (int i = 0; i < parameters->count; i++) {
        Fragment *parameter = define_value(emitter, parameters->items[i]);
        Words words = new_words(emitter->code, parameter->type, 1);
        produce(emitter->code, "ld.param.$s $o, [$sa$d]", words_type(&words), 1, words.items, "$", i);
        words.items[0] = hide_constant(emitter, words.items[0]);
        unpack_vector(emitter, parameter, 0, 0, &words);
    }
}

/* The emitter already knows its thread. */
static void emit_body(Emitter emitter, Schedule *schedule) {
    emitter.schedule = schedule;
    emitter.values = NEW_ARRAY(schedule->compiler, Fragment, schedule->function->value_count);
    emitter.places = find_runs(schedule);
    load_parameters(&emitter, &schedule->function->body->parameters);
    emit_block(&emitter, schedule->function->body);
}

static void emit_role(Emitter emitter, Role role) {
    Schedule part = project_role(emitter.schedule, role);
    emitter.has_producer = true;
    if (role == ROLE_PRODUCER) { /* It stands in for the first warp. */
        emitter.thread = with_mask(emitter.code, OP_AND, emitter.thread, low_bits(LANE_BITS));
        emitter.warp = literal(emitter.code, B32, 0);
    }
    open_region(emitter.code);
    emit_body(emitter, &part);
    close_region(emitter.code);
}

/* Only a whole warpgroup can give up registers. Three of its warps then have nothing more to do. */
static void emit_roles(Emitter emitter) {
    Code *code = emitter.code;
    int consumers = warp_count(emitter.schedule);
    int producer = new_label(code);
    int done = new_label(code);
    Scalar *is_added = compute(code, PRED, "setp.ge.u32 $r, $x, $d", emitter.warp, consumers);
    Scalar *is_idle = compute(code, PRED, "setp.gt.u32 $r, $x, $d", emitter.warp, consumers);
    perform(code, "$gbra.uni $l", is_added, producer);
    perform(code, "setmaxnreg.inc.sync.aligned.u32 $d", CONSUMER_REGISTERS);
    emit_role(emitter, ROLE_CONSUMERS);
    perform(code, "bra.uni $l", done);

    place_label(code, producer);
    perform(code, "setmaxnreg.dec.sync.aligned.u32 $d", PRODUCER_REGISTERS);
    perform(code, "$gbra.uni $l", is_idle, done);
    emit_role(emitter, ROLE_PRODUCER);
    place_label(code, done);
}

static void emit_kernel(Code *code, Schedule *schedule) {
    Emitter emitter = {.code = code, .schedule = schedule};
    emitter.thread = hide_constant(&emitter, compute(code, B32, "mov.u32 $r, %tid.x"));
    emitter.shared_base = hide_constant(&emitter, compute(code, B32, "mov.u32 $r, $s", "$shared"));
    /* The shuffle shows the assembler that a whole warp agrees, so that it can use uniform registers. */
    emitter.warp = shuffle_scalar(code, scalar_type(U32), shifted(code, emitter.thread, -LANE_BITS), "idx",
                                  literal(code, B32, 0));
    if (has_producer(schedule))
        emit_roles(emitter);
    else
        emit_body(emitter, schedule);
}

static bool is_architecture_specific(const Schedule *schedule) {
    enum { FIRST_WITH_SUFFIX = 90, FIRST_ISA_WITH_SUFFIX = 80 };
    const Target *target = schedule->target;
    bool has_suffix =
        target->is_exact && target->sm >= FIRST_WITH_SUFFIX && target->ptx_version >= FIRST_ISA_WITH_SUFFIX;
    return has_warpgroup_dot(schedule) || (has_suffix && find_op(schedule->function->body, OP_INLINE_PTX));
}

static void print_header(const Schedule *schedule, int version, const char *entry, Text *text) {
    const Values *parameters = &schedule->function->body->parameters;
    append_format(text, ".version %d.%d\n.target sm_%d%s\n.address_size 64\n\n", version / 10, version % 10,
                  schedule->target->sm, is_architecture_specific(schedule) ? "a" : "");
    append_format(text, ".extern .shared .align 1024 .b8 $shared[];\n\n.visible .entry %s(", entry);
    for (int i = 0; i < parameters->count; i++)
        append_format(text, "%s\n\t.param .u%d $a%d", i ? "," : "",
                      8 * element_bytes(parameters->items[i]->type), i);
    for (int i = 0; i < schedule->tensor_maps.count; i++)
        append_format(text, ",\n\t.param .align 64 .b8 $m%d[128]", i);
    append(text, "\n)\n");
}

/* With more, a thread spills or a program is alone on its multiprocessor. But the order around dots is
 * deliberate, and a scan's chains of shuffles overlap only if they stay side by side. */
static int count_ample_registers(const Schedule *schedule) {
    const Block *body = schedule->function->body;
    if (find_op(body, OP_DOT) || find_op(body, OP_SCAN))
        return INT_MAX;
    return smaller(MOST_REGISTERS, REGISTER_FILE / 2 >> schedule->thread_bits);
}

static int count_allowed_registers(const Schedule *schedule) {
    if (has_producer(schedule))
        return CONSUMER_REGISTERS;
    int most = count_thread_registers(schedule);
    int asked = schedule->options->max_registers;
    return asked ? smaller(asked, most) : most;
}

Ptx emit_ptx(Schedule *schedule, const char *entry) {
    bool moves_registers = has_producer(schedule);
    int max_registers = moves_registers ? LAUNCH_REGISTERS : schedule->options->max_registers;
    Compiler *compiler = schedule->compiler;
    Code code = {.compiler = compiler,
                 .target = schedule->target,
                 .ptx_version = target_ptx_version(schedule->target)};
    emit_kernel(&code, schedule);
    Text text = {.compiler = compiler};
    print_header(schedule, code.ptx_version, entry, &text);
    Ptx ptx = {.is_architecture_specific = is_architecture_specific(schedule),
               .moves_registers = moves_registers,
               .reqntid_start = (int)text.length};
    append_format(&text, ".reqntid %d\n", count_threads(schedule));
    ptx.reqntid_end = (int)text.length;
    if (max_registers)
        append_format(&text, ".maxnreg %d\n", max_registers);
    append(&text, "{\n");
    CodeSize size = print_code(&code, count_ample_registers(schedule), &text);
    ptx.instruction_count = size.lines;
    ptx.may_spill = size.most_alive > count_allowed_registers(schedule);
    append(&text, "\tret;\n}\n");
    ptx.text = text.bytes;
    return ptx;
}

char *replace_reqntid(const Ptx *ptx, const char *directives) {
    size_t capacity = strlen(ptx->text) + strlen(directives) + 1;
    char *text = malloc(capacity);
    if (text)
        snprintf(text, capacity, "%.*s%s%s", ptx->reqntid_start, ptx->text, directives,
                 ptx->text + ptx->reqntid_end);
    return text;
}
