/* How a running kernel talks to its host: prints, failed assertions and the checker's findings.
 *
 * All three are lowered to ordinary stores and atomics on a log, an array of u64 that the kernel gets as one
 * more argument. So no back end knows of them, and nothing traps. The host reads the log after the launch. */
#ifndef EFT_OPT_REPORTS_H
#define EFT_OPT_REPORTS_H

#include "base/map.h"
#include "ir/ir.h"

/* Programs are numbered with axis 0 varying fastest. */
#define NO_PROGRAM UINT64_MAX

/* A record is a site's index and a program, then a printed tile's bits or the rest of a fault. */
enum { RECORD_SITE, RECORD_PROGRAM, RECORD_BODY };
enum {
    FAULT_ELEMENT = RECORD_BODY, /* The row-major index of the first that is wrong. */
    FAULT_ORIGIN,                /* The last three are an access's. */
    FAULT_ADDRESS,
    FAULT_UNWRAPPED_ADDRESS,
    FAULT_WORDS,
};

/* A program records a fault only if no lower one has, so the ring seldom goes round. */
enum { FAULT_RING = 1 << 13, PRINTED_WORDS = 1 << 20 };
enum {
    LOG_FAULTING_PROGRAM, /* The lowest; starts as NO_PROGRAM. */
    LOG_FAULT_COUNT,
    LOG_PRINTED_WORDS, /* Also counts those that found no room. */
    LOG_FAULTS,
    LOG_PRINTS = LOG_FAULTS + FAULT_RING * FAULT_WORDS,
    LOG_WORDS = LOG_PRINTS + PRINTED_WORDS,
};

/* An instruction that may report. */
typedef struct {
    Op op;
    Span span;
    Type type;            /* Of its first operand; a print with none has DTYPE_COUNT. */
    const char *text;     /* Of a print or an assertion. */
    bool is_hexadecimal;  /* Of a print. */
    bool is_masked;       /* Of an access... */
    unsigned masked_axes; /* ...and a bit for each axis that its mask may vary along. */
} Site;

typedef struct {
    Function *function;
    int argument_count; /* The user's. The log and the footprints come next. */
    Value *log, *footprints, *program;
    VECTOR(Site) sites;
    const Inst *unchecked; /* Some access whose pointer may have been made from an integer. */
} Reporter;

/* The bytes that a tensor covers, as a row of the table `footprints`. An address is inside if its distance
 * from `start` is below limits[0], the remainder of that by periods[0] is below limits[1], and so on. The
 * table has a row for each argument, then one for pointers that come from none. */
enum { MAX_GAP_LEVELS = 3 };
typedef struct {
    uint64_t start, limits[MAX_GAP_LEVELS + 1], periods[MAX_GAP_LEVELS];
} Footprint;

/* reports.c */

/* Adds the two arguments, and lowers prints and, if asked, assertions. */
Reporter lower_reports(Function *function, bool checks_assertions);
/* Opens an `if`, and returns a builder at the end of its first arm. */
Builder build_if(Builder *builder, Value *condition);
/* Records a fault for the first true element of `is_wrong`, with that element of each tile of `details`, from
 * FAULT_ORIGIN on. The tiles are the part of the site's that begins at the row-major index `start`. Returns
 * an i1 scalar: whether there was no fault. */
Value *report_if_any(Reporter *reporter, Builder *builder, Site site, Value *start, Value *is_wrong,
                     Values details);
/* The loads, stores and atomics that are the user's. */
typedef VECTOR(Inst *) Insts;
Insts find_user_accesses(const Reporter *reporter);
/* Ends every `while` once a program has faulted, since what it waits for may never come. */
void leave_loops_after_faults(const Reporter *reporter);

/* hull.c */

/* Where the i1 `holds` is true, every element lies from `low` to `high`, both i64, and no arithmetic that it
 * came from has wrapped. */
typedef struct {
    Value *low, *high, *holds;
} Hull;
typedef struct {
    Function *function;
    Inst *user; /* What the hull is wanted before. Users must come in program order. */
    ValueMap twins;
    Map known;
    int depth;
} Hulls;
Hull find_hull(Hulls *hulls, Value *value);

/* remake.c */

typedef struct {
    Builder builder;
    Value *first_row; /* An i32 scalar; NULL for whole tiles. */
    int axis, rows;   /* The band has `rows` positions along this axis. */
    Map copies;
} Band;
/* NULL if a band is wanted of a tile that depends on more than index arithmetic. */
Value *remake(Band *band, Value *tile);

/* bounds.c */

/* Makes each access of an optimised function test its addresses, and report in place of going wrong.
 * Where it can, it takes a tile larger than `band_elements` in parts. */
void check_accesses(Reporter *reporter, int gap_levels, int band_elements);

/* probe.c */

/* Whether anything depends on where the arguments lie in memory. Ask before adding checks. */
bool observes_addresses(const Function *function);
/* A copy that keeps only the checks, or NULL if they depend on what is in the arguments' memory. */
Function *make_probe(const Reporter *reporter);

#endif
