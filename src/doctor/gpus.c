/* Finds the GPUs that a text speaks of, by product name or by compute capability. */
#include "doctor/paste.h"

#include <string.h>

typedef struct {
    const char *pattern, *name;
    int sm;
} Product;

#define GEFORCE "{rtx|gtx|geforce}"
#define TIER "{50|60|70|80|90}{ti|d|}{super|}"

/* The first row that fits wins, so a longer name comes before its beginning. */
static const Product products[] = {
    {"{gb|b}300", "B300", 103},
    {"{gb|b}200|b100", "B200", 100},
    {"gb10|dgx spark", "GB10", 121},
    {"{jetson|agx|nvidia}thor", "Jetson Thor", 110},
    {"{rtx|}pro #{blackwell|d blackwell}|rtx pro #", "RTX PRO Blackwell", 120},
    {GEFORCE "50" TIER, "RTX 50 series", 120},
    {"{g|}h200", "H200", 90},
    {"h100{nvl|}", "H100", 90},
    {"h800", "H800", 90},
    {"h20", "H20", 90},
    {GEFORCE "40" TIER, "RTX 40 series", 89},
    {"rtx # ada", "RTX Ada", 89},
    {"l40", "L40", 89},
    {"l20", "L20", 89},
    {"l4", "L4", 89},
    {"{jetson|agx|nvidia}orin|orin{nano|nx}", "Jetson Orin", 87},
    {GEFORCE "30" TIER "|rtx 2050", "RTX 30 series", 86},
    {"{rtx|}a{2000|3000|4000|4500|5000|5500|6000}|rtx a{400|500|1000}", "RTX A series", 86},
    {"a100", "A100", 80},
    {"a800", "A800", 80},
    {"a30", "A30", 80},
    {"a40", "A40", 86},
    {"a10{g|}", "A10", 86},
    {"nvidia a{16|2}", "A2 or A16", 86},
    {GEFORCE "20" TIER, "RTX 20 series", 75},
    {GEFORCE "16{30|50|60}{ti|}", "GTX 16 series", 75},
    {"titan rtx", "TITAN RTX", 75},
    {"quadro rtx{#|}|rtx 8000|{quadro|nvidia}t{400|500|550|600|1000|1200|2000}", "Turing Quadro", 75},
    {"t4{g|}", "T4", 75},
    {"{jetson|agx}xavier|xavier nx", "Jetson Xavier", 72},
    {"{g|}v100", "V100", 70},
    {"titan v", "TITAN V", 70},
    {"{jetson|}tx2", "Jetson TX2", 62},
    {GEFORCE "10" TIER "|gt 1030", "GTX 10 series", 61},
    {"titan x{p|(pascal|pascal}", "TITAN Xp", 61},
    {"{g|}p100", "P100", 60},
    {"p40|{tesla|nvidia}p4", "P4 or P40", 61},
    {"quadro p#|p{102|104|106}|mx{150|250|330|350}", "Pascal card", 61},
    {"jetson{nano|tx1}", "Jetson Nano", 53},
    {GEFORCE "9" TIER "|titan x", "GTX 9 series", 52},
    {"{tesla|nvidia}m{4|6}|m{40|60}|quadro m#", "Maxwell card", 52},
    {GEFORCE "{750{ti|}|9{20|30|40|50|60}m{x|}}|tesla m10", "early Maxwell card", 50},
    {"k80", "K80", 37},
    {"{tesla|nvidia}k{20|40}{c|m|x|}|k40{c|m|}|" GEFORCE "780{ti|}", "Kepler card", 35},
    /* A bare number is a GPU only among these. */
    {"50{60|70|80}ti|5090{d|}", "RTX 50 series", 120},
    {"40{60|70}ti|4090{d|}", "RTX 40 series", 89},
    {"30{60|70|80|90}ti|3090", "RTX 30 series", 86},
    {"2080 ti", "RTX 20 series", 75},
    {"10{50|70|80}ti", "GTX 10 series", 61},
};

/* How surely a GPU that is mentioned is the one in question. Only the surest are kept. */
typedef enum { WORKS_THERE, IN_A_SENTENCE, FROM_A_TOOL } Standing;

typedef struct {
    Compiler *compiler;
    Facts *facts;
    Standing standing;
} Census;

static void count_gpu(Census *census, Gpu gpu, Standing standing) {
    Facts *facts = census->facts;
    if (standing < census->standing)
        return;
    Gpu same = gpu;
    for (int i = 0; i < facts->gpus.count; i++)
        if (facts->gpus.items[i].sm == gpu.sm) {
            if (standing == census->standing)
                return;
            same = facts->gpus.items[i];
        }
    if (standing > census->standing)
        facts->gpus.count = 0;
    census->standing = standing;
    PUSH(census->compiler, facts->gpus, gpu.name ? gpu : same);
}

/* Rules out a line number, a link's anchor, a register and a piece of a path or hash. */
static bool can_begin_name(const Paste *paste, int at) {
    if (is_preceded(paste, at, 4, "line|pid{=|:|}|port") && paste->text[at] <= '9')
        return false;
    if (!at || paste->gaps[at] >= GAP_WRAP)
        return true;
    char before = paste->text[at - 1];
    if (paste->gaps[at] == GAP_HYPHEN)
        return is_preceded(paste, at, 7, "nvidia|tesla|geforce|dgx|hgx");
    return strchr("([,", before) || (strchr(":=", before) && paste->text[at] > '9') ||
           (before == 'x' && is_preceded(paste, at, 3, "^{1|2|3|4|6|8|16}x"));
}

static Standing standing_of(const Paste *paste, const Match *name) {
    Match unused;
    if (is_preceded(paste, name->start, 32, "gpu #{,#|}:") ||
        match_at(paste, name->end, "*{on|off}0000{0000|}:", &unused))
        return FROM_A_TOOL;
    bool works = is_preceded(paste, name->start, 26,
                             "{works|worked|runs|ran|trains|fine|ok}on|{ed|ing}from|replaced") &&
                 !is_preceded(paste, name->start, 32, "^{not|never|nothing}^") &&
                 !is_preceded(paste, name->start, 12, "^{to|with|but|now}^");
    return works ? WORKS_THERE : IN_A_SENTENCE;
}

static void read_names(Census *census, const Paste *paste) {
    bool *is_taken = NEW_ARRAY(census->compiler, bool, paste->length + 1);
    for (int i = 0; i < COUNT_OF(products); i++) {
        const char *pattern = format(census->compiler, "{%s}{s|x#|}^", products[i].pattern);
        for (Match found = {0}; find_next(paste, pattern, &found);) {
            if (is_taken[found.start] || !can_begin_name(paste, found.start))
                continue;
            memset(is_taken + found.start, true, (size_t)(found.end - found.start));
            count_gpu(census, (Gpu){products[i].name, products[i].sm}, standing_of(paste, &found));
        }
    }
}

static void count_capability(Census *census, int sm, Standing standing) {
    if (sm >= 20 && sm < 300)
        count_gpu(census, (Gpu){NULL, sm}, standing);
}

static int sm_of_version(int number) {
    return number % 100 < 10 ? number / 100 * 10 + number % 100 : 0;
}

/* Lists of what a build supports and statements of what is needed also have capabilities in them. */
static bool is_requirement(const Paste *paste, const Match *found) {
    Match unused;
    return is_preceded(paste, found->start, 28, "require|need|minimum|at least|support") ||
           match_at(paste, found->end, "+|{or|and}{higher|newer|above|later|greater|up}", &unused);
}

static void read_capabilities(Census *census, const Paste *paste) {
    static const char as_version[] =
        "{compute|cuda|device}cap{ability|}{:|=|is|of|(|}@|^cc{:|=|}@|^capability{:|is|}@";
    static const char as_pair[] = "capability{()|(#)|}{)|}{:|=|is|returns|gives|>|}(#,#)|major=#,minor=#";
    static const char as_target[] =
        "{with cuda capability|gpu name{=|}|^gpu{is|:}{an|a|}|arch{itecture|}{:|is}|(}sm#|"
        "^sm#{card|gpu}^|^cc{=|:}#|backend=cuda,arch=#";
    Standing stated = census->standing == FROM_A_TOOL ? FROM_A_TOOL : IN_A_SENTENCE;
    for (Match found = {0}; find_next(paste, as_version, &found);)
        if (!is_requirement(paste, &found))
            count_capability(census, sm_of_version(found.numbers[0]), stated);
    for (Match found = {0}; find_next(paste, "{your device|which}is of{cuda|compute}capability @", &found);)
        count_capability(census, sm_of_version(found.numbers[0]), FROM_A_TOOL);
    for (Match found = {0}; find_next(paste, as_pair, &found);)
        if (found.numbers[0] < 10 && found.numbers[1] < 30)
            count_capability(census, 10 * found.numbers[1] + found.numbers[0], FROM_A_TOOL);
    for (Match found = {0}; find_next(paste, as_target, &found);)
        if (!is_requirement(paste, &found))
            count_capability(census, found.numbers[0], stated);
    Match row = {0}; /* Of nvidia-smi's CSV. */
    if (find_next(paste, "query gpu *compute cap ~,@{,|^}", &row))
        count_capability(census, sm_of_version(row.numbers[0]), FROM_A_TOOL);
}

void read_gpus(Compiler *compiler, const Paste *paste, Facts *facts) {
    Census census = {compiler, facts};
    read_names(&census, paste);
    read_capabilities(&census, paste);
}
