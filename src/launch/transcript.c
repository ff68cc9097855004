/* Puts a launch's log into words: the lines that the kernel printed, and the message for its fault. */
#include "base/bits.h"
#include "launch/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void put_program(FILE *out, const Scene *scene, uint64_t program) {
    const uint32_t *grid = scene->launch->grid;
    fprintf(out, "(%" PRIu64 ", %" PRIu64 ", %" PRIu64 ")", program % grid[0], program / grid[0] % grid[1],
            program / grid[0] / grid[1]);
}

/* Aligned, each position is as wide as the largest along its axis. */
static void put_positions(FILE *out, Type type, int index, bool is_aligned) {
    for (int axis = 0, stride = element_count(type); axis < type.rank; axis++) {
        stride /= type.shape[axis];
        int width = is_aligned ? snprintf(NULL, 0, "%d", type.shape[axis] - 1) : 0;
        fprintf(out, "%s%*d", axis ? ", " : "", width, index / stride % type.shape[axis]);
    }
}

/* Prints, in Triton's format. */

static void put_number(FILE *out, const Site *site, uint64_t bits) {
    Dtype dtype = site->type.dtype;
    if (site->type.is_pointer || site->is_hexadecimal)
        fprintf(out, "0x%0*" PRIx64, site->type.is_pointer ? 1 : 2 * dtype_bytes(dtype), bits);
    else if (is_float(dtype))
        fprintf(out, "%f", decode_float(dtype, bits));
    else if (is_signed(dtype))
        fprintf(out, "%" PRId64, sign_extend(bits, dtype_info[dtype].bits));
    else
        fprintf(out, "%" PRIu64, bits);
}

static void put_print(FILE *out, const Scene *scene, const uint64_t *record) {
    const Site *site = &scene->reporter->sites.items[record[RECORD_SITE]];
    for (int i = 0; i < element_count(site->type); i++) {
        fputs("pid ", out);
        put_program(out, scene, record[RECORD_PROGRAM]);
        if (site->type.dtype == DTYPE_COUNT) {
            fprintf(out, " %s\n", site->text);
            return;
        }
        fputs(" idx (", out);
        put_positions(out, site->type, i, true);
        fprintf(out, ")%s", site->text);
        put_number(out, site, record[RECORD_BODY + i]);
        fputc('\n', out);
    }
}

static int by_program_then_time(const void *left, const void *right) {
    const uint64_t *a = *(const uint64_t *const *)left;
    const uint64_t *b = *(const uint64_t *const *)right;
    if (a[RECORD_PROGRAM] != b[RECORD_PROGRAM])
        return a[RECORD_PROGRAM] < b[RECORD_PROGRAM] ? -1 : 1;
    return (a > b) - (a < b);
}

/* Returns how many of them are whole. */
static size_t list_records(const Scene *scene, const uint64_t *words, uint64_t length,
                           const uint64_t **records) {
    const Reporter *reporter = scene->reporter;
    size_t count = 0;
    for (uint64_t at = 0; at + RECORD_BODY <= length && words[at] < (uint64_t)reporter->sites.count;) {
        records[count] = words + at;
        at += RECORD_BODY + (uint64_t)element_count(reporter->sites.items[words[at]].type);
        count += at <= length;
    }
    return count;
}

/* Frees the text and returns NULL if any of it could not be written. */
static char *close_text(FILE *out, char **text) {
    bool is_whole = !ferror(out);
    if (!fclose(out) && is_whole)
        return *text;
    free(*text);
    return NULL;
}

char *format_prints(const Scene *scene, const uint64_t *words, uint64_t count) {
    uint64_t length = count < PRINTED_WORDS ? count : PRINTED_WORDS;
    const uint64_t **records = (const uint64_t **)malloc(length / RECORD_BODY * sizeof *records);
    char *text = NULL;
    size_t size;
    FILE *out = records ? open_memstream(&text, &size) : NULL;
    if (out) {
        size_t record_count = list_records(scene, words, length, records);
        qsort((void *)records, record_count, sizeof *records, by_program_then_time);
        for (size_t i = 0; i < record_count; i++)
            put_print(out, scene, records[i]);
        if (count > length)
            fputs("eft: this launch printed more than its log holds, and the rest is lost\n", out);
    }
    free((void *)records);
    return out ? close_text(out, &text) : NULL;
}

/* Faults. */

typedef struct {
    const Site *site;
    const char *name;
    const Footprint *footprint;
    const Geometry *geometry; /* May be NULL. */
    uint64_t base, address, unwrapped;
} Trespass;

static int64_t offset_of(const Trespass *trespass, uint64_t address) {
    return (int64_t)(address - trespass->base) / dtype_bytes(trespass->site->type.dtype);
}

static void put_tuple(FILE *out, const int64_t *numbers, int count) {
    fputs("(", out);
    for (int i = 0; i < count; i++)
        fprintf(out, "%s%" PRId64, i ? ", " : "", numbers[i]);
    fputs(count == 1 ? ",)" : ")", out);
}

static void put_tensor(FILE *out, const Trespass *trespass) {
    const Footprint *footprint = trespass->footprint;
    const Geometry *geometry = trespass->geometry;
    fprintf(out, "'%s', which ", trespass->name);
    if (geometry && geometry->element_bytes) {
        fputs("has shape ", out);
        put_tuple(out, geometry->shape, geometry->rank);
        fputs(" and strides ", out);
        put_tuple(out, geometry->strides, geometry->rank);
        fputs(", and ", out);
    }
    if (footprint->limits[0])
        fprintf(out, "spans offsets %" PRId64 " to %" PRId64, offset_of(trespass, footprint->start),
                offset_of(trespass, footprint->start + footprint->limits[0]) - 1);
    else
        fputs("is empty", out);
}

static void put_advice(FILE *out, const Trespass *trespass) {
    const Site *site = trespass->site;
    int64_t distance = (int64_t)(trespass->address - trespass->footprint->start);
    int bare = site->type.rank - 1;
    while (bare >= 0 && (site->type.shape[bare] == 1 || site->masked_axes >> bare & 1))
        bare--;
    if (trespass->address != trespass->unwrapped)
        fputs("compute the offset in 64 bits from its start, as in tl.program_id(0).to(tl.int64) * stride",
              out);
    else if (!trespass->footprint->limits[0])
        fputs("skip the launch, or mask the access, when the tensor is empty", out);
    else if (distance < 0)
        fputs("that is before the tensor's start: mask negative indices, as in mask=offsets >= 0", out);
    else if ((uint64_t)distance + (uint64_t)dtype_bytes(site->type.dtype) <= trespass->footprint->limits[0])
        fputs("that is in a gap between the tensor's elements: use its strides and mask each axis by its own "
              "size, or pass a contiguous copy",
              out);
    else if (!site->type.rank)
        fputs("that is past the tensor's end: check the index, the strides and the grid", out);
    else if (!site->is_masked)
        fputs("the access has no mask, and a block that does not divide the size runs past the end: add "
              "mask=offsets < size, or boundary_check for a block pointer",
              out);
    else if (bare >= 0)
        fprintf(out,
                "the mask does not cover axis %d of the block, which runs past the end if %d does not "
                "divide the size: add a term such as & (offsets < size)",
                bare, site->type.shape[bare]);
    else
        fputs(
            "the mask lets it through: check that it compares with this tensor's size, by < and not <=, and "
            "check the strides and the grid",
            out);
}

static void put_place(FILE *out, const Scene *scene, const Site *site, const uint64_t *record) {
    fputs("program ", out);
    put_program(out, scene, record[RECORD_PROGRAM]);
    if (!site->type.rank)
        return;
    fputs(" at index [", out);
    put_positions(out, site->type, (int)record[FAULT_ELEMENT], false);
    fputs("]", out);
}

/* Writes the message, a NUL and the hint. */
static void put_trespass(FILE *out, const Scene *scene, const Site *site, const uint64_t *record) {
    int origin = (int)record[FAULT_ORIGIN];
    bool is_named = origin < scene->reporter->argument_count;
    Trespass trespass = {
        .site = site,
        .name = is_named ? scene->reporter->function->parameters.items[origin].name : "a pointer",
        .footprint = &scene->footprints[origin],
        .geometry = is_named && scene->launch->geometries ? &scene->launch->geometries[origin] : NULL,
        .base = is_named ? scene->launch->arguments[origin].bits : 0,
        .address = record[FAULT_ADDRESS],
        .unwrapped = record[FAULT_UNWRAPPED_ADDRESS]};
    bool has_wrapped = trespass.address != trespass.unwrapped;
    fprintf(out,
            has_wrapped ? "32-bit offset wrapped in %s: " : "out-of-bounds %s: ", op_info[site->op].text);
    put_place(out, scene, site, record);
    fprintf(out, " %s offset %" PRId64, site->op == OP_LOAD ? "reads" : "writes",
            offset_of(&trespass, trespass.address));
    if (has_wrapped)
        fprintf(out, ", in place of %" PRId64 ",", offset_of(&trespass, trespass.unwrapped));
    fputs(" of ", out);
    if (trespass.footprint->limits[0] == all_memory.limits[0])
        fprintf(out, is_named ? "'%s'" : "%s", trespass.name);
    else
        put_tensor(out, &trespass);
    fputc('\0', out);
    put_advice(out, &trespass);
}

eft_status report_fault(const Scene *scene, const uint64_t *record) {
    if (record[RECORD_SITE] >= (uint64_t)scene->reporter->sites.count)
        return FAIL(EFT_ERROR_FAULT, "%s wrote over its own log", scene->reporter->function->name);
    const Site *site = &scene->reporter->sites.items[record[RECORD_SITE]];
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out && site->op == OP_ASSERT) {
        fputs("device-side assertion failed in ", out);
        put_place(out, scene, site, record);
        fprintf(out, "%s%s", *site->text ? ": " : "", site->text);
    } else if (out) {
        put_trespass(out, scene, site, record);
    }
    if (!out || !close_text(out, &text))
        return FAIL_FOR_MEMORY();
    const char *hint = strlen(text) < size ? text + strlen(text) + 1 : NULL;
    char *message = describe_diagnostic(site->span, (Diagnostic){.message = text, .hint = hint});
    eft_status status = message ? FAIL(EFT_ERROR_FAULT, "%s", message) : FAIL_FOR_MEMORY();
    free(text);
    free(message);
    return status;
}
