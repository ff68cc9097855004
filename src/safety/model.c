/* Collects a kernel's goals, and keeps the formulas that they need. */
#include "safety/model.h"

#include "ir/origins.h"
#include "safety/formulas.h"

#include <string.h>

typedef struct {
    Translator translator;
    bool trusts_accesses;
    const int *origins;
    VECTOR(Goal) goals;
    bool *is_scattered_to;
    Map assumed;
    Compiler *arena; /* The model's. */
    Model *model;
} Modeller;

typedef struct {
    Compiler *compiler;
    Sites sites;
} SiteSearch;

static bool is_window(const Inst *inst) {
    return inst->op == OP_LOAD_WINDOW || inst->op == OP_STORE_WINDOW;
}

static void note_site(Inst *inst, void *context) {
    SiteSearch *search = context;
    if (is_access(inst) || is_window(inst) || inst->op == OP_ASSERT)
        PUSH(search->compiler, search->sites, inst);
}

Sites find_sites(const Function *function) {
    SiteSearch search = {.compiler = function->compiler};
    visit_insts(function->body, note_site, &search);
    return search.sites;
}

/* An element's address, and whether it is accessed. */
typedef struct {
    FormulaNode *address, *is_live;
} Reach;

static Reach reach_of_window(Translator *translator, const Inst *window) {
    WindowOperands given = window_operands(window);
    Type tile = given.tile;
    Element element = any_element(translator, tile);
    Reach reach = {translate_scalar(translator, operand(window, WINDOW_BASE)), make_constant(translator, 1)};
    for (int axis = 0; axis < tile.rank; axis++) {
        FormulaNode *offset = translate_scalar(translator, given.offsets[axis]);
        FormulaNode *position = make_binary(translator, OP_ADD, I64, offset, element.along[axis]);
        FormulaNode *along =
            make_binary(translator, OP_MUL, I64, position, translate_scalar(translator, given.strides[axis]));
        reach.address = make_offset(translator, reach.address, along, tile.dtype);
        if (!(window->attributes.checked_axes >> axis & 1))
            continue;
        FormulaNode *has_begun = make_binary(translator, OP_LE, I1, make_constant(translator, 0), position);
        FormulaNode *is_short =
            make_binary(translator, OP_LT, I1, position, translate_scalar(translator, given.extents[axis]));
        reach.is_live = both(translator, reach.is_live, both(translator, has_begun, is_short));
    }
    return reach;
}

static Reach reach_of(Translator *translator, const Inst *access) {
    if (is_window(access))
        return reach_of_window(translator, access);
    Element element = any_element(translator, operand(access, POINTERS)->type);
    FormulaNode *address = translate(translator, operand(access, POINTERS), &element);
    return (Reach){address, translate(translator, *mask_of(access), &element)};
}

/* Follows a pointer back to every parameter that it may come from. */
static Indices list_origins(const Modeller *modeller, Value *pointer) {
    Compiler *compiler = modeller->translator.compiler;
    Indices origins = {0};
    Values pending = {0};
    Map seen = {0};
    PUSH(compiler, pending, pointer);
    while (pending.count) {
        Value *value = pending.items[--pending.count];
        if (modeller->origins[value->id] >= 0)
            value = modeller->translator.function->body->parameters.items[modeller->origins[value->id]];
        void **mark = map_place(compiler, &seen, &value->id, sizeof value->id);
        if (*mark)
            continue;
        *mark = value;
        int index;
        const Inst *carrier = find_channel(value, &index);
        if (carrier) {
            PUSH(compiler, pending, *channel_of(carrier, index).inputs[0]);
            PUSH(compiler, pending, *channel_of(carrier, index).inputs[1]);
        } else if (!value->inst) {
            PUSH(compiler, origins, value->index);
        } else {
            for (int i = 0; i < value->inst->operands.count; i++)
                if (operand(value->inst, i)->type.is_pointer)
                    PUSH(compiler, pending, operand(value->inst, i));
        }
    }
    return origins;
}

static Goal goal_at(Translator *translator, const Inst *inst, int site, FormulaNode *is_live) {
    FormulaNode *condition = both(translator, condition_of(translator, inst->parent), is_live);
    return (Goal){.condition = condition->id, .site = site, .span = inst->span, .op = inst->op};
}

/* An address that comes from memory has no goal: only the checker follows those. */
static void add_access(Modeller *modeller, const Inst *access, int site) {
    Translator *translator = &modeller->translator;
    Reach reach = reach_of(translator, access);
    bool is_load = access->op == OP_LOAD || access->op == OP_LOAD_WINDOW;
    Indices origins = list_origins(modeller, operand(access, POINTERS));
    if (reach.address->is_loaded || modeller->trusts_accesses) {
        for (int i = 0; !is_load && i < origins.count; i++)
            modeller->is_scattered_to[origins.items[i]] = true;
        return;
    }
    Goal goal = goal_at(translator, access, site, reach.is_live);
    goal.kind = is_load ? GOAL_LOAD : GOAL_STORE;
    goal.subject = reach.address->id;
    goal.element_bytes = dtype_bytes(operand(access, POINTERS)->type.dtype);
    goal.origins = origins;
    if (goal.origins.count)
        PUSH(translator->compiler, modeller->goals, goal);
}

static void add_assertion(Modeller *modeller, const Inst *assertion, int site) {
    Translator *translator = &modeller->translator;
    Element element = any_element(translator, operand(assertion, CONDITION)->type);
    Goal goal = goal_at(translator, assertion, site, make_constant(translator, 1));
    goal.kind = GOAL_ASSERTION;
    const FormulaNode *subject = translate(translator, operand(assertion, CONDITION), &element);
    goal.subject = subject->id;
    goal.is_loaded = subject->is_loaded;
    goal.text = translator->function->texts.items[assertion->attributes.text];
    PUSH(translator->compiler, modeller->goals, goal);
}

/* It must hold of masked elements too, since live ones are computed from them. */
static void add_assumption(Modeller *modeller, Assumption assumption) {
    Translator *translator = &modeller->translator;
    assumption.inst->attributes.flags |= assumption.kind == GOAL_NO_WRAP ? FLAG_NO_WRAP : FLAG_NOT_NEGATIVE;
    if (assumption.subject->formula.kind == FORMULA_POSITION)
        return;
    Goal goal = {.kind = assumption.kind,
                 .subject = assumption.subject->id,
                 .condition = condition_of(translator, assumption.inst->parent)->id};
    const int key[] = {goal.kind, goal.subject, goal.condition};
    void **mark = map_place(translator->compiler, &modeller->assumed, key, sizeof key);
    if (!*mark)
        PUSH(translator->compiler, modeller->goals, goal);
    *mark = assumption.inst;
}

/* The copy that the model keeps. */

static Indices keep_origins(Modeller *modeller, Indices origins) {
    Model *model = modeller->model;
    Indices kept = {0};
    for (int i = 0; i < origins.count; i++) {
        int parameter = origins.items[i];
        PUSH(modeller->arena, kept, parameter);
        if (model->names[parameter])
            continue;
        model->names[parameter] = modeller->translator.function->parameters.items[parameter].name;
        PUSH(modeller->arena, model->pointers, parameter);
    }
    return kept;
}

/* `places` marks the nodes that are needed, and is left with the place of each among the model's formulas. */
static void keep_formulas(Modeller *modeller, int *places) {
    Model *model = modeller->model;
    FormulaNode *const *nodes = modeller->translator.nodes.items;
    int count = 0;
    for (int id = modeller->translator.nodes.count - 1; id >= 0; id--) {
        for (int i = 0; places[id] && i < nodes[id]->formula.operand_count; i++)
            places[nodes[id]->formula.operands[i]] = true;
        count += places[id];
    }
    model->formulas.items = NEW_ARRAY(modeller->arena, Formula, count);
    for (int id = 0; id < modeller->translator.nodes.count; id++) {
        if (!places[id])
            continue;
        Formula formula = nodes[id]->formula;
        for (int i = 0; i < formula.operand_count; i++)
            formula.operands[i] = places[formula.operands[i]];
        if (formula.kind == FORMULA_ARGUMENT)
            PUSH(modeller->arena, model->numbers, (int)formula.number);
        places[id] = model->formulas.count;
        model->formulas.items[model->formulas.count++] = formula;
    }
}

static void keep_goals(Modeller *modeller, int *places) {
    Model *model = modeller->model;
    int parameter_count = modeller->translator.function->parameters.count;
    model->names = NEW_ARRAY(modeller->arena, const char *, parameter_count);
    model->is_scattered_to = NEW_ARRAY(modeller->arena, bool, parameter_count);
    memcpy(model->is_scattered_to, modeller->is_scattered_to, (size_t)parameter_count * sizeof(bool));
    model->goals.items = NEW_ARRAY(modeller->arena, Goal, modeller->goals.count);
    for (int i = 0; i < modeller->goals.count; i++) {
        Goal goal = modeller->goals.items[i];
        goal.subject = places[goal.subject];
        goal.condition = places[goal.condition];
        goal.origins = keep_origins(modeller, goal.origins);
        model->goals.items[model->goals.count++] = goal;
    }
}

typedef struct {
    Modeller *modeller;
    int *places;
} Keeping;

static void keep(Compiler *arena, void *context) {
    (void)arena;
    const Keeping *keeping = context;
    keep_formulas(keeping->modeller, keeping->places);
    keep_goals(keeping->modeller, keeping->places);
}

void make_model(Compiler *compiler, Function *kept, bool trusts_accesses, Model *model) {
    Function borrowed = *kept;
    borrowed.compiler = compiler;
    Function *function = &borrowed;
    Modeller modeller = {
        .translator = {.function = function, .compiler = compiler},
        .trusts_accesses = trusts_accesses,
        .origins = find_origins(function),
        .arena = kept->compiler,
        .model = model,
    };
    modeller.is_scattered_to = NEW_ARRAY(compiler, bool, function->parameters.count);
    Sites sites = find_sites(function);
    for (int site = 0; site < sites.count; site++) {
        if (sites.items[site]->op == OP_ASSERT)
            add_assertion(&modeller, sites.items[site], site);
        else
            add_access(&modeller, sites.items[site], site);
    }
    /* The list grows as the conditions of these are translated. */
    for (int i = 0; i < modeller.translator.assumptions.count; i++)
        add_assumption(&modeller, modeller.translator.assumptions.items[i]);

    int *is_needed = NEW_ARRAY(compiler, int, modeller.translator.nodes.count);
    for (int i = 0; i < modeller.goals.count; i++) {
        is_needed[modeller.goals.items[i].subject] = true;
        is_needed[modeller.goals.items[i].condition] = true;
    }
    if (!run_protected(modeller.arena, keep, &(Keeping){&modeller, is_needed}))
        fail_at(compiler, (Span){0},
                (Diagnostic){.kind = FAILURE_MEMORY, .message = "out of memory while compiling"});
}
