/* mbarrier objects. Their state is kept aside, and their eight bytes hold a mark, so that the race detector
 * sees a use that is not ordered after the initialisation, and a store over a live one is noticed. */
#include "machine.h"
#include "parser.h"

enum { MAX_COUNT = (1 << 20) - 1 };
static const uint8_t live_mark[8] = "mbarrier", dead_mark[8] = "invalid";

static uint64_t address_of(Step *step, uint32_t lane) {
    uint64_t address = step->in[0][lane] + (uint64_t)step->instruction->offset;
    if (!resolve_shared(step->instruction->space, &address))
        fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "an mbarrier is not in shared memory");
    return address;
}

static Mbarrier *find(Step *step, uint64_t address) {
    for (size_t i = 0; i < step->mbarriers.count; i++)
        if (step->mbarriers.items[i].offset == (uint32_t)address - SHARED_BASE)
            return &step->mbarriers.items[i];
    return NULL;
}

static Mbarrier *live_mbarrier(Step *step, uint32_t lane, uint64_t address) {
    const uint8_t *bytes = shared_read(step, lane, address, sizeof live_mark);
    Mbarrier *mbarrier = find(step, address);
    if (!mbarrier || memcmp(bytes, live_mark, sizeof live_mark) != 0)
        fault(step, lane, CUDA_ERROR_LAUNCH_FAILED, "invalid mbarrier: shared byte %u %s",
              (uint32_t)address - SHARED_BASE,
              mbarrier ? "was overwritten or invalidated" : "was never initialised");
    return mbarrier;
}

static int32_t checked_count(Step *step, uint32_t lane, uint64_t count, uint64_t least) {
    if (count < least || count > MAX_COUNT)
        fault(step, lane, CUDA_ERROR_LAUNCH_FAILED, "invalid mbarrier: a count of %u is out of range",
              (uint32_t)count);
    return (int32_t)count;
}

static void run_init(Step *step) {
    shared_tick(step);
    FOR_EACH_BIT (lane, step->mask) {
        const uint64_t address = address_of(step, lane);
        const int32_t count = checked_count(step, lane, step->in[1][lane], 1);
        shared_write(step, lane, address, live_mark, sizeof live_mark);
        Mbarrier *mbarrier = find(step, address);
        if (mbarrier)
            free(mbarrier->deliveries.items);
        else
            mbarrier = PUSH(step->mbarriers);
        *mbarrier =
            (Mbarrier){.offset = (uint32_t)address - SHARED_BASE, .expected = count, .pending = count};
    }
}

static void run_invalidate(Step *step) {
    shared_tick(step);
    FOR_EACH_BIT (lane, step->mask)
        shared_write(step, lane, address_of(step, lane), dead_mark, sizeof dead_mark);
}

static void update(Step *step, uint32_t lane, Mbarrier *mbarrier, int32_t arrivals, int32_t bytes) {
    if (arrivals > mbarrier->pending)
        fault(step, lane, CUDA_ERROR_LAUNCH_FAILED,
              "invalid mbarrier: more arrivals in one phase than the %d expected", mbarrier->expected);
    mbarrier->pending -= arrivals;
    mbarrier->pending_bytes += bytes;
    step->idle_rounds = 0;
    if (mbarrier->pending || mbarrier->pending_bytes)
        return;
    mbarrier->phase++;
    mbarrier->pending = mbarrier->expected;
    join(&mbarrier->completed, &mbarrier->arriving);
}

enum { ARRIVES = 1, EXPECTS = 2, BY_PARITY = 4, NO_INCREMENT = 8 };

static void run_arrive(Step *step) {
    const int mode = step->instruction->variant;
    shared_tick(step);
    FOR_EACH_BIT (lane, step->mask) {
        Mbarrier *mbarrier = live_mbarrier(step, lane, address_of(step, lane));
        const int32_t count = step->instruction->input_count == 2
                                  ? checked_count(step, lane, step->in[1][lane], mode == ARRIVES)
                                  : 1;
        step->out[0][lane] = mbarrier->phase;
        if (mode & ARRIVES)
            publish(step, &mbarrier->arriving);
        update(step, lane, mbarrier, mode == ARRIVES ? count : mode & ARRIVES, mode & EXPECTS ? count : 0);
    }
}

static void add_delivery(Step *step, Mbarrier *mbarrier, uint32_t lane, Delivery delivery) {
    delivery.thread = step->warp->index * LANES + lane;
    delivery.phase = mbarrier->phase;
    *PUSH(mbarrier->deliveries) = delivery;
}

void complete_on_mbarrier(Step *step, uint32_t lane, uint64_t address, uint32_t offset, uint32_t size) {
    Mbarrier *mbarrier = live_mbarrier(step, lane, address);
    add_delivery(step, mbarrier, lane,
                 (Delivery){.offset = offset, .size = size, .line = step->instruction->line});
    update(step, lane, mbarrier, 0, -(int32_t)size);
}

/* Hands each lane's unfinished cp.async copies over to the mbarrier. */
static void run_arrive_after_copies(Step *step) {
    Warp *warp = step->warp;
    shared_tick(step);
    FOR_EACH_BIT (lane, step->mask) {
        Mbarrier *mbarrier = live_mbarrier(step, lane, address_of(step, lane));
        for (AsyncCopy *copy = warp->copies.items; copy < warp->copies.items + warp->copies.count; copy++)
            if ((copy->lanes & ~copy->handed_over) >> lane & 1)
                add_delivery(
                    step, mbarrier, lane,
                    (Delivery){.offset = copy->offsets[lane], .size = copy->size, .line = copy->line});
        update(step, lane, mbarrier, step->instruction->variant == NO_INCREMENT, 0);
    }
    for (size_t i = 0; i < warp->copies.count; i++)
        warp->copies.items[i].handed_over |= step->mask;
}

/* Copies stay unfinished until some thread sees their phase complete, so that a missing wait is reported. */
static void observe(Step *step, Mbarrier *mbarrier) {
    const uint32_t agent = MAX_WARPS + (uint32_t)(mbarrier - step->mbarriers.items) % (AGENTS - MAX_WARPS);
    size_t kept = 0;
    for (size_t i = 0; i < mbarrier->deliveries.count; i++) {
        const Delivery delivery = mbarrier->deliveries.items[i];
        if (delivery.phase < mbarrier->phase) {
            shared_deliver(step, &delivery, agent);
            mbarrier->completed.seen[agent] = step->shared.clock;
        } else {
            mbarrier->deliveries.items[kept++] = delivery;
        }
    }
    mbarrier->deliveries.count = kept;
    join(&step->warp->known, &mbarrier->completed);
}

static void run_wait(Step *step) {
    shared_tick(step);
    FOR_EACH_BIT (lane, step->mask) {
        Mbarrier *mbarrier = live_mbarrier(step, lane, address_of(step, lane));
        const uint64_t phase = step->in[1][lane];
        if (step->instruction->variant == BY_PARITY && phase > 1)
            fault(step, lane, CUDA_ERROR_LAUNCH_FAILED, "invalid mbarrier: a parity is 0 or 1, not %u",
                  (uint32_t)phase);
        step->out[0][lane] = (mbarrier->phase ^ phase) & 1;
        if (step->out[0][lane])
            observe(step, mbarrier);
        else
            step->turn = TURN_ENDS;
    }
}

static void read_mbarrier(Parser *parser) {
    Instruction *instruction = parser->instruction;
    /* A cluster here is always one block. */
    if (instruction->run == run_arrive && take(parser, "shared::cluster")) {
        require(parser, 90, 80);
        instruction->space = SPACE_SHARED;
    } else {
        instruction->space = take_space(parser);
        if (instruction->space == SPACE_GLOBAL)
            refuse(parser, "an mbarrier lives in .shared");
    }
    instruction->offset = read_address(parser, instruction->space);
    parser->kernel->has_partial_barriers = true;
}

static void take_ordering(Parser *parser, const char *ordering) {
    if (take(parser, ordering)) {
        require(parser, 0, 80);
        need_choice(parser, "cta cluster");
    }
}

static void decode_init(Parser *parser) {
    read_mbarrier(parser);
    read_input(parser, U32);
}

static void decode_arrive(Parser *parser) {
    const int mode = parser->instruction->variant;
    take_ordering(parser, mode & ARRIVES ? "release" : "relaxed");
    if (mode & ARRIVES)
        read_output(parser, B64);
    read_mbarrier(parser);
    if ((mode & EXPECTS) || word_is(parser->token, ",")) {
        require(parser, 90, 78);
        read_input(parser, U32);
    }
}

static void decode_wait(Parser *parser) {
    if (take(parser, "parity")) {
        require(parser, 0, 71);
        parser->instruction->variant = BY_PARITY;
    }
    take_ordering(parser, "acquire");
    read_output(parser, PRED);
    read_mbarrier(parser);
    read_input(parser, parser->instruction->variant == BY_PARITY ? U32 : B64);
}

static void decode_timed_wait(Parser *parser) {
    decode_wait(parser);
    if (word_is(parser->token, ","))
        read_input(parser, U32);
}

const Opcode mbarrier_opcodes[] = {
    {.name = "mbarrier.init", .types = SET(B64), .run = run_init, .decode = decode_init, .sm = 80, .isa = 70},
    {.name = "mbarrier.inval",
     .types = SET(B64),
     .run = run_invalidate,
     .decode = read_mbarrier,
     .sm = 80,
     .isa = 70},
    {.name = "mbarrier.arrive.expect_tx",
     .types = SET(B64),
     .run = run_arrive,
     .decode = decode_arrive,
     .sm = 90,
     .isa = 80,
     .variant = ARRIVES | EXPECTS},
    {.name = "mbarrier.arrive",
     .types = SET(B64),
     .run = run_arrive,
     .decode = decode_arrive,
     .sm = 80,
     .isa = 70,
     .variant = ARRIVES},
    {.name = "mbarrier.expect_tx",
     .types = SET(B64),
     .run = run_arrive,
     .decode = decode_arrive,
     .sm = 90,
     .isa = 80,
     .variant = EXPECTS},
    {.name = "mbarrier.test_wait",
     .types = SET(B64),
     .run = run_wait,
     .decode = decode_wait,
     .sm = 80,
     .isa = 70},
    {.name = "mbarrier.try_wait",
     .types = SET(B64),
     .run = run_wait,
     .decode = decode_timed_wait,
     .sm = 90,
     .isa = 78},
    {.name = "cp.async.mbarrier.arrive.noinc",
     .types = SET(B64),
     .run = run_arrive_after_copies,
     .decode = read_mbarrier,
     .sm = 80,
     .isa = 70,
     .variant = NO_INCREMENT},
    {.name = "cp.async.mbarrier.arrive",
     .types = SET(B64),
     .run = run_arrive_after_copies,
     .decode = read_mbarrier,
     .sm = 80,
     .isa = 70},
    {0},
};
