#include "safety/guards.h"

#include "opt/opt.h"

typedef struct {
    Value *start, *bytes;
} Storage;

typedef struct {
    Function *function;
    int alignment;
    Storage *storages; /* By parameter. */
    Value *alarms;
    int alarm_count;
} Guarder;

static bool is_guarded(const Guarding *guarding, int parameter) {
    for (int i = 0; i < guarding->model->goals.count; i++) {
        const Indices *origins = &guarding->model->goals.items[i].origins;
        for (int j = 0; guarding->guards[i] != GUARD_NONE && j < origins->count; j++)
            if (origins->items[j] == parameter)
                return true;
    }
    return false;
}

int find_guarded_pointers(const Guarding *guarding, int *parameters) {
    const Indices *pointers = &guarding->model->pointers;
    int count = 0;
    for (int i = 0; i < pointers->count; i++)
        if (is_guarded(guarding, pointers->items[i]))
            parameters[count++] = pointers->items[i];
    return count;
}

static Value *build_not(Builder *builder, Value *truth) {
    return build_binary(builder, OP_XOR, truth, build_integer(builder, scalar_type(I1), 1));
}

static void build_alarm(Builder *builder, Value *happened, Value *place, bool is_fatal) {
    build_inst(builder, OP_ALARM, OPERANDS(happened, place))->attributes.flags = is_fatal ? FLAG_FATAL : 0;
}

static Value *next_alarm(Guarder *guarder, Builder *builder) {
    Value *index = build_integer(builder, scalar_type(I32), guarder->alarm_count++);
    return build_binary(builder, OP_OFFSET, guarder->alarms, index);
}

/* Where the storage's ends are as aligned as a vector, the answer is the same for all of it, and it stays
 * whole. */
static Value *is_inside(const Guarder *guarder, Builder *builder, Value *pointers, Storage storage) {
    int overhang = dtype_bytes(pointers->type.dtype) - 1;
    Value *limit = storage.bytes;
    if (guarder->alignment <= overhang) {
        Value *rest = build_integer(builder, limit->type, overhang);
        limit = build_binary(builder, OP_SUB, build_binary(builder, OP_MAX, limit, rest), rest);
    }
    Value *addresses = BUILD(builder, OP_BITCAST, with_dtype(pointers->type, U64), pointers);
    return build_binary(builder, OP_LT, build_binary(builder, OP_SUB, addresses, storage.start), limit);
}

static Inst *without_window(Function *function, Inst *access) {
    if (access->op != OP_LOAD_WINDOW && access->op != OP_STORE_WINDOW)
        return access;
    const Inst *next = access->next;
    lower_window(access, function);
    return next->previous;
}

static void guard_access(Guarder *guarder, Inst *access, const Goal *goal, Guard guard) {
    refresh_operands(access);
    access = without_window(guarder->function, access);
    Builder builder = builder_before(guarder->function, access);
    Value *pointers = operand(access, POINTERS);
    Value *mask = *mask_of(access);
    Value *inside = build_integer(&builder, mask->type, 0);
    for (int i = 0; i < goal->origins.count; i++) {
        Storage storage = guarder->storages[goal->origins.items[i]];
        inside = build_binary(&builder, OP_OR, inside, is_inside(guarder, &builder, pointers, storage));
    }
    *mask_of(access) = build_binary(&builder, OP_AND, mask, inside);
    if (access->op == OP_LOAD) {
        Value **other = &access->operands.items[LOAD_OTHER];
        Value *zeros = build_constant(&builder, (*other)->type, 0);
        *other = BUILD(&builder, OP_SELECT, zeros->type, mask, zeros, *other);
    }
    if (guard == GUARD_ALARM) {
        Value *is_stray = build_binary(&builder, OP_AND, mask, build_not(&builder, inside));
        build_alarm(&builder, is_stray, next_alarm(guarder, &builder), goal->kind == GOAL_STORE);
    }
}

static void guard_assertion(Guarder *guarder, Inst *assertion) {
    Builder builder = builder_before(guarder->function, assertion);
    build_alarm(&builder, build_not(&builder, operand(assertion, CONDITION)), next_alarm(guarder, &builder),
                true);
}

static void clear_flags(Inst *inst, void *context) {
    (void)context;
    inst->attributes.flags &= ~(unsigned)ASSUMPTIONS;
}

void drop_assumptions(Function *function) {
    visit_insts(function->body, clear_flags, NULL);
}

static void add_parameters(Guarder *guarder, const Guarding *guarding) {
    Function *function = guarder->function;
    guarder->storages = NEW_ARRAY(function->compiler, Storage, function->parameters.count);
    int *pointers = NEW_ARRAY(function->compiler, int, guarding->model->pointers.count);
    int count = find_guarded_pointers(guarding, pointers);
    for (int i = 0; i < count; i++) {
        Storage *storage = &guarder->storages[pointers[i]];
        storage->start = add_argument(function, scalar_type(U64),
                                      (Parameter){.name = "storage_start", .divisor = guarding->alignment});
        storage->bytes = add_argument(function, scalar_type(U64),
                                      (Parameter){.name = "storage_bytes", .divisor = guarding->alignment});
    }
    guarder->alarms = add_argument(function, pointer_type(U8), (Parameter){.name = "alarms", .divisor = 1});
}

void add_guards(Function *function, const Guarding *guarding, bool guards_assertions) {
    Guarder guarder = {.function = function, .alignment = guarding->alignment};
    Sites sites = find_sites(function);
    add_parameters(&guarder, guarding);
    bool assumes = true;
    for (int i = 0; i < guarding->model->goals.count; i++) {
        const Goal *goal = &guarding->model->goals.items[i];
        if (guarding->guards[i] == GUARD_NONE)
            continue;
        if (is_assumption(goal))
            assumes = false;
        else if (goal->kind != GOAL_ASSERTION)
            guard_access(&guarder, sites.items[goal->site], goal, guarding->guards[i]);
        else if (guards_assertions)
            guard_assertion(&guarder, sites.items[goal->site]);
        else
            guarder.alarm_count++;
    }
    if (!assumes)
        drop_assumptions(function);
    refresh_block(function->body);
}

static void trap_on(Inst *assertion, void *function) {
    if (assertion->op != OP_ASSERT || !(assertion->attributes.flags & FLAG_FATAL))
        return;
    Builder builder = builder_before(function, assertion);
    Value *nowhere = build_constant(&builder, pointer_type(U8), 0);
    build_alarm(&builder, build_not(&builder, operand(assertion, CONDITION)), nowhere, true);
}

void trap_on_assertions(Function *function) {
    visit_insts(function->body, trap_on, function);
}
