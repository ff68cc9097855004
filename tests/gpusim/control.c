/* Control flow, and the instructions through which a warp's lanes exchange values. */
#include "machine.h"
#include "parser.h"

static void decode_branch(Parser *parser) {
    parser->instruction->flow = FLOW_BRANCH;
    parser->instruction->variant = take(parser, "uni");
    *PUSH(parser->branches) = (Label){next_token(parser), (uint32_t)parser->kernel->code.count - 1};
}

static void decode_exit(Parser *parser) {
    take(parser, "uni");
    parser->instruction->flow = FLOW_EXIT;
}

static void run_trap(Step *step) {
    fault(step, first_lane(step->mask), CUDA_ERROR_LAUNCH_FAILED, "trap");
}

/* The member mask is the last operand of every warp-level instruction. */
static void read_members(Parser *parser) {
    read_input(parser, B32);
    parser->instruction->converges = true;
}

static inline LaneMask members_of(Step *step, uint32_t lane) {
    LaneMask members = (LaneMask)step->in[step->instruction->input_count - 1][lane] & step->warp->alive;
    if (!(members >> lane & 1))
        fault(step, lane, CUDA_ERROR_LAUNCH_FAILED,
              "warp divergence: this thread is not in its own member mask");
    if (members & ~step->mask)
        check_present(step, members);
    return members;
}

static void run_warp_barrier(Step *step) {
    FOR_EACH_BIT (lane, step->mask)
        members_of(step, lane);
    step->warp->known.seen[step->warp->index] = step->shared.clock;
}

enum { UP, DOWN, BUTTERFLY, INDEXED };

static void run_shuffle(Step *step) {
    const int mode = step->instruction->variant;
    LaneMask sources = 0;
    FOR_EACH_BIT (lane, step->mask) {
        int self = (int)lane;
        int amount = (int)(step->in[1][lane] & 31);
        int control = (int)(step->in[2][lane] & 0xFFFF);
        int segment = control >> 8 & 31;
        int first = self & segment;
        int limit = first | (control & 31 & ~segment);
        int source;
        switch (mode) {
        case UP: source = self - amount; break;
        case DOWN: source = self + amount; break;
        case BUTTERFLY: source = self ^ amount; break;
        default: source = first | (amount & ~segment);
        }
        bool in_range = mode == UP ? source >= limit : source <= limit;
        source = in_range ? source : self;
        bool is_member = members_of(step, lane) >> source & 1;
        sources |= (LaneMask)is_member << source;
        step->out[0][lane] = is_member ? step->in[0][source] : UINT64_MAX;
        step->out[1][lane] = in_range;
    }
    check_written(step, 0, sources);
}

static void decode_shuffle(Parser *parser) {
    parser->instruction->variant = (uint8_t)need_choice(parser, "up down bfly idx");
    parser->instruction->unchecked_inputs = 1;
    read_output(parser, B32);
    read_second_output(parser);
    for (int i = 0; i < 3; i++)
        read_input(parser, B32);
    read_members(parser);
}

enum { ALL, ANY, UNIFORM, BALLOT };

static void run_vote(Step *step) {
    const int mode = step->instruction->variant;
    const LaneMask holds = step->instruction->count ? ~true_lanes(step->in[0]) : true_lanes(step->in[0]);
    FOR_EACH_BIT (lane, step->mask) {
        LaneMask members = members_of(step, lane);
        LaneMask votes = holds & members;
        bool is_unanimous = votes == members || (mode == UNIFORM && !votes);
        bool outcome = mode == ANY ? votes != 0 : is_unanimous;
        step->out[0][lane] = mode == BALLOT ? votes : outcome;
    }
}

static void decode_vote(Parser *parser) {
    Instruction *instruction = parser->instruction;
    instruction->variant = instruction->type == B32 ? BALLOT + need_choice(parser, "ballot")
                                                    : need_choice(parser, "all any uni");
    read_output(parser, instruction->type);
    expect(parser, ",");
    instruction->count = accept(parser, "!");
    parser->needs_comma = false;
    read_input(parser, PRED);
    read_members(parser);
}

enum { ADD, MIN, MAX, AND, OR, XOR };

static uint64_t reduce(const Step *step, LaneMask members) {
    const uint64_t sign = sign_bit(step->instruction->type);
    uint64_t total = step->in[0][__builtin_ctz(members)];
    FOR_EACH_BIT (lane, members & (members - 1)) {
        uint64_t value = step->in[0][lane];
        switch (step->instruction->variant) {
        case ADD: total += value; break;
        case MIN: total = (value ^ sign) < (total ^ sign) ? value : total; break;
        case MAX: total = (value ^ sign) > (total ^ sign) ? value : total; break;
        case AND: total &= value; break;
        case OR: total |= value; break;
        default: total ^= value;
        }
    }
    return total;
}

static void run_redux(Step *step) {
    LaneMask reduced = 0;
    uint64_t total = 0;
    FOR_EACH_BIT (lane, step->mask) {
        LaneMask members = members_of(step, lane);
        if (members != reduced)
            total = reduce(step, members);
        reduced = members;
        step->out[0][lane] = total;
    }
}

static void decode_redux(Parser *parser) {
    Instruction *instruction = parser->instruction;
    instruction->variant = instruction->type == B32 ? AND + need_choice(parser, "and or xor")
                                                    : need_choice(parser, "add min max");
    read_members(parser);
}

static void run_activemask(Step *step) {
    FOR_EACH_BIT (lane, step->mask)
        step->out[0][lane] = step->mask;
}

static void run_elect(Step *step) {
    FOR_EACH_BIT (lane, step->mask) {
        step->out[0][lane] = first_lane(members_of(step, lane));
        step->out[1][lane] = step->out[0][lane] == lane;
    }
}

static void decode_elect(Parser *parser) {
    read_output(parser, B32);
    if (!read_second_output(parser))
        refuse(parser, "needs a predicate, as in _|p");
    read_members(parser);
}

/* Grids never overlap here. */
static void run_grid_dependency(Step *step) {
    (void)step;
}

static void decode_grid_dependency(Parser *parser) {
    need_choice(parser, "wait launch_dependents");
}

const Opcode control_opcodes[] = {
    {.name = "bra", .types = 0, .decode = decode_branch},
    {.name = "ret", .types = 0, .decode = decode_exit},
    {.name = "exit", .types = 0, .decode = decode_exit},
    {.name = "trap", .types = 0, .run = run_trap},
    {.name = "griddepcontrol",
     .types = 0,
     .run = run_grid_dependency,
     .decode = decode_grid_dependency,
     .sm = 90,
     .isa = 78},
    {.name = "bar.warp.sync",
     .types = 0,
     .run = run_warp_barrier,
     .decode = read_members,
     .sm = 0,
     .isa = 60},
    {.name = "shfl.sync",
     .types = SET(B32),
     .run = run_shuffle,
     .decode = decode_shuffle,
     .sm = 0,
     .isa = 60},
    {.name = "vote.sync",
     .types = SET(B32) | SET(PRED),
     .run = run_vote,
     .decode = decode_vote,
     .sm = 0,
     .isa = 60},
    {.name = "redux.sync",
     .types = SET(B32) | SET(U32) | SET(S32),
     .run = run_redux,
     .operands = "tt",
     .decode = decode_redux,
     .sm = 80,
     .isa = 70},
    {.name = "elect.sync", .types = 0, .run = run_elect, .decode = decode_elect, .sm = 90, .isa = 80},
    {.name = "activemask",
     .types = SET(B32),
     .run = run_activemask,
     .operands = "t",
     .decode = NULL,
     .sm = 0,
     .isa = 62},
    {0},
};
