/* Finds the GPUs that a text speaks of, by product name or by compute capability. */
#include "doctor/reading.h"
#include "doctor/releases.h"

#include <ctype.h>
#include <string.h>

enum { SMALLEST_SM = 20, LARGEST_SM = 199 };

typedef struct {
    const char *pattern, *name;
    int sm;
} Product;

#define GEFORCE "(rtx|gtx|geforce)"
#define TIER "(50|60|70|80|90)(ti|d)?(super)?"

/* The first row that fits wins, so a longer name comes before its beginning. */
static const Product products[] = {
    {"(gb|b)300", "B300", 103},
    {"(gb|b)200|b100", "B200", 100},
    {"gb10|dgx spark", "GB10", 121},
    {"(jetson|agx|nvidia)thor", "Jetson Thor", 110},
    {"(rtx)?pro [0-9]+ d? blackwell|rtx pro [0-9]+", "RTX PRO Blackwell", 120},
    {GEFORCE "50" TIER, "RTX 50 series", 120},
    {"g?h200", "H200", 90},
    {"h100(nvl)?", "H100", 90},
    {"h800", "H800", 90},
    {"h20", "H20", 90},
    {GEFORCE "40" TIER, "RTX 40 series", 89},
    {"rtx [0-9]+ ada", "RTX Ada", 89},
    {"l40", "L40", 89},
    {"l20", "L20", 89},
    {"l4", "L4", 89},
    {"(jetson|agx|nvidia)orin|orin(nano|nx)", "Jetson Orin", 87},
    {GEFORCE "30" TIER "|rtx 2050", "RTX 30 series", 86},
    {"(rtx)?a(2000|3000|4000|4500|5000|5500|6000)|rtx a(400|500|1000)", "RTX A series", 86},
    {"a100", "A100", 80},
    {"a800", "A800", 80},
    {"a30", "A30", 80},
    {"a40", "A40", 86},
    {"a10g?", "A10", 86},
    {"nvidia a(16|2)", "A2 or A16", 86},
    {GEFORCE "20" TIER, "RTX 20 series", 75},
    {GEFORCE "16(30|50|60)(ti)?", "GTX 16 series", 75},
    {"titan rtx", "TITAN RTX", 75},
    {"quadro rtx[0-9]*|rtx 8000|(quadro|nvidia)t(400|500|550|600|1000|1200|2000)", "Turing Quadro", 75},
    {"t4g?", "T4", 75},
    {"(jetson|agx)xavier|xavier nx", "Jetson Xavier", 72},
    {"g?v100", "V100", 70},
    {"titan v", "TITAN V", 70},
    {"(jetson)?tx2", "Jetson TX2", 62},
    {GEFORCE "10" TIER "|gt 1030", "GTX 10 series", 61},
    {"titan x(p|[(]?pascal)", "TITAN Xp", 61},
    {"g?p100", "P100", 60},
    {"p40|(tesla|nvidia)p4", "P4 or P40", 61},
    {"quadro p[0-9]+|p(102|104|106)|mx(150|250|330|350)", "Pascal card", 61},
    {"jetson(nano|tx1)", "Jetson Nano", 53},
    {GEFORCE "9" TIER "|titan x", "GTX 9 series", 52},
    {"(tesla|nvidia)m(4|6)|m(40|60)|quadro m[0-9]+", "Maxwell card", 52},
    {GEFORCE "(750(ti)?|9(20|30|40|50|60)mx?)|tesla m10", "early Maxwell card", 50},
    {"k80", "K80", 37},
    {"(tesla|nvidia)k(20|40)(c|m|x)?|k40(c|m)?|" GEFORCE "780(ti)?", "Kepler card", 35},
    /* These are often named by their number alone. */
    {"50(60|70|80)ti|5090d?", "RTX 50 series", 120},
    {"40(60|70)ti|4090d?", "RTX 40 series", 89},
    {"30(60|70|80|90)ti|3090", "RTX 30 series", 86},
    {"2080 ti", "RTX 20 series", 75},
    {"10(50|70|80)ti", "GTX 10 series", 61},
};

/* A number alone is far more often a line, a step or a port. */
static bool has_gpu_context(Paste *paste, Excerpt name) {
    if (precedes_words(paste, name.end, "samples|tokens|steps|iterations|lines|elements|[kmg]i?b"))
        return false;
    return !isdigit(paste->text[name.end - 1]) ||
           follows_words(paste, name.start,
                         "my|an?|the|our|on|with|two|four|[1-8]x|(gpus?|card)(:|is)?|nvidia") ||
           precedes_words(paste, name.end, "gpus?|cards?|24gb?|,(nvidia)?(driver|cuda|torch|triton)");
}

/* Rules out a link's anchor, a register, a variable and a piece of a path or hash. */
static bool is_name(Paste *paste, Excerpt name) {
    char next = paste->text[name.end];
    if (next == '=' || (is_joined(paste, name.end) && (next == '[' || next == '@')))
        return false;
    if (isdigit(paste->text[name.start]) && !has_gpu_context(paste, name))
        return false;
    if (!name.start || paste->gaps[name.start] & ~GAP_HYPHEN)
        return true;
    if (paste->gaps[name.start])
        return follows_words(paste, name.start, "nvidia|tesla|geforce|dgx|hgx");
    return strchr("([,:=", paste->text[name.start - 1]) || follows_words(paste, name.start, "([1-8]|16)x");
}

/* As collect_env and nvidia-smi list them. */
static bool is_listed(Paste *paste, Excerpt name) {
    const int rest_of_row = 40;
    return follows_words(paste, name.start, "gpu [0-9,]+:(nvidia|tesla|geforce|quadro)*") ||
           contains(paste, after(name.end, rest_of_row), "(on|off)0000(0000)?:");
}

static void mention_gpu(Paste *paste, Mentions *mentions, int at, Gpu gpu, bool listed) {
    Mention mention = {.subject = OF_GPU, .at = at, .gpu = gpu, .is_listed = listed};
    PUSH(paste->compiler, *mentions, mention);
}

/* A name is whole words, but for a count before it, as in "2xV100". */
static bool find_name(Paste *paste, const char *pattern, Excerpt *name) {
    for (Excerpt found = *name; find_next(paste, pattern, &found); found.end = found.start + 1) {
        bool follows_count = found.start && paste->text[found.start - 1] == 'x';
        if (follows_count && is_edge(paste, found.end)) {
            *name = found;
            return true;
        }
        if (find_words_in(paste, found, pattern, name) && name->start == found.start)
            return true;
    }
    return false;
}

static void find_names(Paste *paste, Mentions *mentions) {
    bool *is_taken = NEW_ARRAY(paste->compiler, bool, paste->length + 1);
    for (int i = 0; i < COUNT_OF(products); i++) {
        const char *pattern = format(paste->compiler, "(%s)(s|x[0-9]+)?", products[i].pattern);
        for (Excerpt name = {0}; find_name(paste, pattern, &name);) {
            if (is_taken[name.start] || !is_name(paste, name))
                continue;
            memset(is_taken + name.start, true, (size_t)(name.end - name.start));
            if (is_statement(paste, name.start) && !is_bound(paste, name.end) &&
                !is_denied(paste, name.start))
                mention_gpu(paste, mentions, name.start, (Gpu){products[i].name, products[i].sm},
                            is_listed(paste, name));
        }
    }
}

/* Reads "8.6", "8, 6", "8, minor=6" or "86", and returns its end or NOWHERE. */
static int read_capability(Paste *paste, int at, int *sm) {
    int end = read_number(paste, at, sm);
    int minor_start = end == NOWHERE ? NOWHERE : match_at(paste, end, "[.]|,(minor=)?");
    bool is_major = *sm < SMALLEST_SM;
    if (!is_major || minor_start == NOWHERE || !isdigit(paste->text[minor_start]))
        return end;
    *sm = 10 * *sm + paste->text[minor_start] - '0';
    return minor_start + 1;
}

/* "cc" is also the C compiler, so it must name a GPU that exists. */
static void find_capabilities(Paste *paste, Mentions *mentions) {
    static const char labels[] =
        "(compute|cuda|device)?cap(ability)?([(][0-9]?[)])?[)]?(:|=|is|of|returns|gives)?[(]?|cc[:=]?|major=|"
        "(with cuda capability|gpu name=?|gpu(is|:)(an?)?|arch(itecture)?(:|is)|[(])sm|backend=cuda,arch=";
    for (Excerpt label = {0}; find_next(paste, labels, &label);) {
        int sm;
        int end = read_capability(paste, label.end, &sm);
        if (end == NOWHERE || sm < SMALLEST_SM || sm > LARGEST_SM || is_bound(paste, end))
            continue;
        bool is_short = !contains(paste, label, "capability|(compute|cuda|device)cap|sm|arch|major");
        if (is_short && (!is_edge(paste, label.start) || !is_known_sm(sm)))
            continue;
        if (is_statement(paste, label.start))
            mention_gpu(paste, mentions, label.start, (Gpu){NULL, sm}, false);
    }
}

/* Such as "an sm_61 card", or a cell of nvidia-smi's CSV. */
static void find_unlabelled_capabilities(Paste *paste, Mentions *mentions) {
    const int table_row = 120;
    int sm;
    for (Excerpt found = {0}; find_next_words(paste, "sm [0-9]+ (card|gpu)", &found);)
        if (read_number(paste, found.start + 2, &sm) != NOWHERE && is_known_sm(sm) &&
            is_statement(paste, found.start))
            mention_gpu(paste, mentions, found.start, (Gpu){NULL, sm}, false);

    for (Excerpt heading = {0}; find_next(paste, "query gpu=[a-z,.]*compute cap", &heading);) {
        Excerpt cell;
        if (find_words_in(paste, after(heading.end, table_row), ",[0-9]{1,2}[.][0-9]", &cell) &&
            read_capability(paste, cell.start + 1, &sm) != NOWHERE && sm >= SMALLEST_SM)
            mention_gpu(paste, mentions, cell.start, (Gpu){NULL, sm}, true);
    }
}

void find_gpus(Paste *paste, Mentions *mentions) {
    find_names(paste, mentions);
    find_capabilities(paste, mentions);
    find_unlabelled_capabilities(paste, mentions);
}
