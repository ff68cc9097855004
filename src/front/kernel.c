/* Turns a kernel's arguments into the parameters of a function, and lowers its body. */
#include "front/builtin/builtin.h"
#include "ir/origins.h"

Front *open_front(Compiler *compiler, Host *host, const char *name, Span span) {
    Function *function = new_function(compiler, name, span);
    Front *front = NEW(compiler, Front);
    *front = (Front){
        .compiler = compiler, .host = host, .builder = builder_at_end(function, function->body, span)};
    return front;
}

static Object *receive(Front *front, const Datum *datum, const char *name);

static Object *receive_items(Front *front, const Datum *data, int count, const char *name,
                             const char *const *fields) {
    Object **items = NEW_ARRAY(front->compiler, Object *, count);
    for (int i = 0; i < count; i++)
        items[i] = receive(front, &data[i], format(front->compiler, "%s[%d]", name, i));
    return with_items(front, (struct Object){.kind = OBJECT_TUPLE, .names = fields}, count, items);
}

static Object *receive_descriptor(Front *front, const Datum *datum, const char *name) {
    int rank = datum->type.rank;
    check_shape(front, datum->type);
    Value *base = expect_pointer(front, receive(front, datum->items, name), "a tensor descriptor");
    Object *shape =
        receive_items(front, datum->items + 1, rank, format(front->compiler, "%s.shape", name), NULL);
    Object *strides = receive_items(front, datum->items + 1 + rank, rank,
                                    format(front->compiler, "%s.strides", name), NULL);
    return make_descriptor(front, base, shape, strides, datum->type, (DescriptorFlags)datum->integer);
}

static Object *receive(Front *front, const Datum *datum, const char *name) {
    if (datum->kind == DATUM_TUPLE)
        return receive_items(front, datum->items, datum->count, name, datum->names);
    if (datum->kind == DATUM_DESCRIPTOR)
        return receive_descriptor(front, datum, name);
    if (datum->kind != DATUM_RUNTIME)
        return from_datum(front, datum);
    Parameter parameter = datum->parameter;
    parameter.name = parameter.name ? parameter.name : name;
    parameter.divisor = parameter.divisor > 0 ? parameter.divisor : 1;
    return make_tensor(front, add_argument(front->builder.function, datum->type, parameter));
}

static void check_const_pointers(Front *front, const Definition *definition, Object *const *values) {
    const Inst *const *writers = NULL;
    for (int i = 0; i < definition->formals.count; i++) {
        Formal formal = definition->formals.items[i];
        if (!formal.is_const || values[i]->kind != OBJECT_TENSOR || !values[i]->value->type.is_pointer)
            continue;
        writers = writers ? writers : find_writers(front->builder.function);
        const Inst *store = writers[values[i]->value->id];
        if (!store)
            continue;
        front->builder.span = store->span;
        reject(front, "write to another tensor, or remove the annotation",
               "this may write through '%s', which is annotated tl.const", formal.name);
    }
}

void lower_definition(Front *front, const Definition *definition, const FrontRequest *request) {
    front->fp32_precision = request->fp32_precision;
    front->capability = request->capability;
    front->may_start_early = request->may_start_early;
    front->num_warps = request->num_warps;
    Callable *kernel = host_function(front, &request->kernel)->callable;
    kernel->definition = definition;
    int count = definition->formals.count;
    if (request->argument_count != count)
        reject(front, "give one for each parameter, constexprs included",
               "%s has %d parameters, but was given %d arguments", definition->name, count,
               request->argument_count);
    Object **values = NEW_ARRAY(front->compiler, Object *, count);
    for (int i = 0; i < count; i++)
        values[i] = receive(front, &request->arguments[i], definition->formals.items[i].name);
    run_function(front, kernel, values, NULL);
    build_inst(&front->builder, OP_YIELD, 0, NULL);
    refresh_block(front->builder.function->body);
    limit_chains(front->builder.function);
    mark_polls(front->builder.function);
    check_const_pointers(front, definition, values);
}

int declared_parameters(Compiler *compiler, Datum function, const DeclaredParameter **parameters) {
    const Definition *definition = parse_definition(compiler, function.source);
    DeclaredParameter *declared = NEW_ARRAY(compiler, DeclaredParameter, definition->formals.count);
    for (int i = 0; i < definition->formals.count; i++) {
        Formal formal = definition->formals.items[i];
        declared[i] = (DeclaredParameter){
            .name = formal.name, .is_constexpr = formal.is_constexpr, .has_default = formal.fallback != NULL};
    }
    *parameters = declared;
    return definition->formals.count;
}
