/* Finds the versions of the driver, torch, Triton and its ptxas in a text. A number counts only where a label
 * says whose version it is: a report has line numbers, ports and dates, and up to four "CUDA versions" of
 * which only one is the driver's. */
#include "doctor/reading.h"
#include "doctor/releases.h"

#include <ctype.h>
#include <string.h>

#define DOTTED "[0-9]+([.][0-9]+)+"
#define BANNER_DRIVER "driver version:" DOTTED

enum {
    FIRST_DRIVER = 34000,
    LAST_DRIVER = 79999,
    FIRST_CUDA = 800, /* In a sentence, a smaller number is more likely a GPU's capability. */
    LAST_CUDA = 1999,
    OLDEST_CUDA_MAJOR = 6,
    MAX_PARTS = 3,
    MAX_PART_DIGITS = 3,
    TABLE_ROW = 120,
};

typedef struct {
    Subject subject;
    const char *label;
    int lowest, highest;
} Label;

static const Label labels[] = {
    {OF_DRIVER,
     "(nvidia|cuda|gpu|display)?drivers?|treiber|pilote|controlador|kmd|nvidia smi|"
     "nvrm version:[a-z0-9]*kernel module(for x86 64)?",
     FIRST_DRIVER, LAST_DRIVER},
    {OF_DRIVER_CUDA,
     BANNER_DRIVER "cuda version|cuda umd|cuda driver(version / runtime)?|"
                   "drivers?(only)?(supports|for|is for|reports)(up to)?cuda|"
                   "nvidia smi(says|shows|reports|gives|prints|lists):?cuda",
     FIRST_CUDA, LAST_CUDA},
    {OF_TORCH, "(py)?torch", 100, 399},
    {OF_TORCH_CUDA,
     "cuda used to build pytorch|torch[.]version[.]cuda|pytorch cuda|(py)?torch(is)?" DOTTED
     "(built)?for cuda",
     FIRST_CUDA, LAST_CUDA},
    {OF_TRITON, "(pytorch|torch)?triton", 100, 499},
    {OF_PTXAS, "triton ptxas(blackwell)?path=(/usr/local|/opt)/cuda/?|ptxas((is)?from|reports|says)?(cuda)?",
     FIRST_CUDA, LAST_CUDA},
};

/* What people and tools put between a label and its version. A comparison such as ">=" is not among them. */
static const char fillers[] =
    "([.]?versi(on|one|n|o)s?|ver[.]?|[:=()[]|>>>|ist?|est?|at|the|of|release|branch|"
    "series|nightly|windows|api|,which|only|still|now|v|r)+";
static const char change[] = "(from)?(" DOTTED "|[0-9]+)(to|>)|to";

/* A version as it is written. */
typedef struct {
    int parts[MAX_PARTS];
    int count;
    Excerpt range;
} Numeral;

static int count_digits(const Paste *paste, int at) {
    int count = 0;
    while (isdigit(paste->text[at + count]) && (!count || !paste->gaps[at + count]))
        count++;
    return count;
}

static bool has_part_after(const Paste *paste, int at) {
    return paste->text[at] == '.' && is_joined(paste, at) && is_joined(paste, at + 1) &&
           isdigit(paste->text[at + 1]);
}

/* Digits on the line after a full one may be the rest of the version, or anything else. They are its rest if
 * another part follows them, or if they complete the three digits of a driver's branch or the two of its end.
 */
static int end_of_part(const Paste *paste, const Numeral *numeral, int at) {
    int end = at + count_digits(paste, at);
    if (!isdigit(paste->text[end]) || !is_joined(paste, end))
        return end;
    int further = end + count_digits(paste, end);
    bool goes_on;
    if (numeral->count == MAX_PARTS - 1)
        goes_on = numeral->parts[0] >= FIRST_DRIVER / 100 && further - at == 2;
    else
        goes_on = has_part_after(paste, further) || (!numeral->count && further - at == MAX_PART_DIGITS);
    return goes_on ? further : end;
}

static bool read_numeral(const Paste *paste, int at, Numeral *numeral) {
    *numeral = (Numeral){.range = {at, at}};
    while (isdigit(paste->text[at]) && numeral->count < MAX_PARTS) {
        int end = end_of_part(paste, numeral, at);
        if (end - at > MAX_PART_DIGITS)
            return false;
        for (; at < end; at++)
            numeral->parts[numeral->count] = 10 * numeral->parts[numeral->count] + paste->text[at] - '0';
        numeral->count++;
        numeral->range.end = end;
        if (!has_part_after(paste, end))
            break;
        at++;
    }
    return numeral->count > 0;
}

static Version version_of(Paste *paste, const Numeral *numeral) {
    Excerpt range = numeral->range;
    int minor = numeral->parts[1] < 100 ? numeral->parts[1] : 99;
    return (Version){
        .number = 100 * numeral->parts[0] + minor,
        .text = copy_text(paste->compiler, paste->text + range.start, (size_t)(range.end - range.start)),
        .is_prerelease =
            is_joined(paste, range.end) && match_at(paste, range.end, "[.]dev|a0|[+]git") != NOWHERE,
    };
}

static void mention(Paste *paste, Mentions *mentions, Subject subject, int at, Version version) {
    PUSH(paste->compiler, *mentions, ((Mention){.subject = subject, .at = at, .version = version}));
}

/* No CUDA has had a tenth minor release, so such a number has run into the digits after it. */
static void mention_cuda(Paste *paste, Mentions *mentions, Subject subject, int at, int major, int minor) {
    if (major < OLDEST_CUDA_MAJOR || major > LAST_CUDA / 100 || minor > 9)
        return;
    Version version = {.number = 100 * major + minor, .text = format(paste->compiler, "%d.%d", major, minor)};
    mention(paste, mentions, subject, at, version);
}

static bool has_space(const Paste *paste, Excerpt range) {
    for (int at = range.start + 1; at < range.end; at++)
        if (paste->gaps[at] & GAP_SPACE)
            return true;
    return false;
}

/* Such as "open-clip-torch", "self.driver", the folder "envs/torch2.1/" or the prompt "(torch2.1)". */
static bool is_part_of_name(Paste *paste, Excerpt phrase) {
    int start = phrase.start;
    int end = phrase.end;
    char previous = start && !paste->gaps[start] ? paste->text[start - 1] : ' ';
    char next = is_joined(paste, end) ? paste->text[end] : ' ';
    if ((start && paste->gaps[start] == GAP_HYPHEN) || previous == '.')
        return true;
    if (has_space(paste, phrase) || contains(paste, phrase, "="))
        return false;
    return previous == '/' || next == '/' || (previous == '(' && next == ')') ||
           match_at(paste, end, "([+]cu[0-9]+)?(cp3|[.]tar|[.]dist|[.]egg)") != NOWHERE;
}

/* Such as "Triton: 2.3 ms" or "Triton is 1.8x faster". */
static bool is_measurement(Paste *paste, const Numeral *numeral) {
    static const char units[] = "[kmg]i?b|[mun]?s|sec(ond)?s?|x|%|w|mhz|[tg]flops|bytes|times|lines|it/s";
    int end = numeral->range.end;
    if (numeral->count == MAX_PARTS || starts_line(paste, end))
        return false;
    int unit_end = match_at(paste, end, units);
    return unit_end != NOWHERE && is_edge(paste, unit_end);
}

/* Only a driver's minor number has ever passed 19, or been written with a leading zero. */
static bool could_be_version(Paste *paste, const Label *label, const Numeral *numeral) {
    if (is_measurement(paste, numeral))
        return false;
    if (label->subject == OF_DRIVER)
        return numeral->count > 1 ||
               (is_branch(numeral->parts[0]) && !starts_line(paste, numeral->range.start));
    int highest_minor = label->lowest == FIRST_CUDA ? 9 : 19;
    return numeral->count > 1 && numeral->parts[1] <= highest_minor &&
           match_at(paste, numeral->range.start, "[0-9]+[.]0[0-9]") != numeral->range.end;
}

/* A number that begins the line after a label may be that of a heading or an item. */
static bool belongs_to_label(const Paste *paste, int label_end, const Numeral *numeral) {
    int at = numeral->range.start;
    if (!starts_line(paste, at))
        return true;
    return numeral->count == MAX_PARTS || (numeral->count > 1 && at > label_end) ||
           !(paste->gaps[numeral->range.end] & GAP_SPACE);
}

/* The version after a label. Of "from 470 to 535", it is the second. */
static bool read_labelled(Paste *paste, Excerpt label, Numeral *numeral) {
    int at = label.end;
    int end = match_at(paste, at, fillers);
    if (end != NOWHERE)
        at = end;
    end = match_at(paste, at, change);
    if (end != NOWHERE && isdigit(paste->text[end]))
        at = end;
    return read_numeral(paste, at, numeral) && belongs_to_label(paste, label.end, numeral);
}

static bool is_stated(Paste *paste, const Label *label, Excerpt words, const Numeral *numeral) {
    int end = numeral->range.end;
    if (!is_edge(paste, words.start) || !is_statement(paste, words.start) || is_bound(paste, end))
        return false;
    if (is_part_of_name(paste, (Excerpt){words.start, end}))
        return false;
    if (is_denied(paste, words.start))
        return false;
    /* nvidia-smi has a version of its own, which under WSL is not the driver's. */
    if (label->subject == OF_DRIVER && match_at(paste, end, "driver version|kmd") != NOWHERE)
        return false;
    return could_be_version(paste, label, numeral);
}

static void find_labelled(Paste *paste, Mentions *mentions, const Label *label) {
    for (Excerpt words = {0}; find_next(paste, label->label, &words);) {
        Numeral numeral;
        if (!read_labelled(paste, words, &numeral) || !is_stated(paste, label, words, &numeral))
            continue;
        Version version = version_of(paste, &numeral);
        if (version.number >= label->lowest && version.number <= label->highest)
            mention(paste, mentions, label->subject, words.start, version);
    }
}

static void mention_driver(Paste *paste, Mentions *mentions, const Numeral *numeral) {
    Version version = version_of(paste, numeral);
    int at = numeral->range.start;
    if (version.number >= FIRST_DRIVER && version.number <= LAST_DRIVER && is_statement(paste, at))
        mention(paste, mentions, OF_DRIVER, at, version);
}

/* Such as "the 470.82 driver" or "an R470 driver", but not "470 driver.launch(...)" in a traceback. */
static void find_drivers_before_label(Paste *paste, Mentions *mentions) {
    static const char pattern[] = "r?[0-9]{3}([.][0-9x]+)*(series)?(nvidia)?drivers?";
    for (Excerpt found = {0}; find_next_words(paste, pattern, &found);) {
        Numeral numeral;
        bool has_prefix = paste->text[found.start] == 'r';
        if (!read_numeral(paste, has_prefix ? found.start + 1 : found.start, &numeral))
            continue;
        bool is_in_phrase =
            has_prefix || follows_words(paste, found.start, "the|an?|my|our|with|on|has|have");
        bool is_label_of_next = precedes_words(paste, found.end, "version");
        if (!is_label_of_next && (numeral.count > 1 || (is_in_phrase && is_branch(numeral.parts[0]))))
            mention_driver(paste, mentions, &numeral);
    }
}

/* In nvidia-smi's CSV, the label is the heading of a column. */
static void find_drivers_in_tables(Paste *paste, Mentions *mentions) {
    static const char heading[] = "query gpu=[a-z,.]*driver version|(name|index|cap),driver version|"
                                  "driver version,(name|index|compute|memory)";
    for (Excerpt found = {0}; find_next(paste, heading, &found);) {
        Excerpt cell;
        Numeral numeral;
        if (find_words_in(paste, after(found.end, TABLE_ROW), "[0-9]{3}([.][0-9]+)+", &cell) &&
            read_numeral(paste, cell.start, &numeral))
            mention_driver(paste, mentions, &numeral);
    }
}

/* torch writes 11040 for 11.4 when it complains of the driver, and cu118 for 11.8 after its own version. */
static void find_packed_cudas(Paste *paste, Mentions *mentions) {
    int number;
    for (Excerpt found = {0}; find_next(paste, "too old [(]found version", &found);)
        if (read_number(paste, found.end, &number) != NOWHERE)
            mention_cuda(paste, mentions, OF_DRIVER_CUDA, found.start, number / 1000, number % 1000 / 10);

    static const char build[] = "(py)?torch(version)?(:|==|is)?" DOTTED "([.]dev[0-9]+)?[+(]?cu";
    for (Excerpt found = {0}; find_next(paste, build, &found);)
        if (read_number(paste, found.end, &number) != NOWHERE && is_statement(paste, found.start) &&
            !is_part_of_name(paste, found))
            mention_cuda(paste, mentions, OF_TORCH_CUDA, found.start, number / 10, number % 10);
}

/* nvcc's banner ends like that of ptxas, but Triton does not use the toolkit's assembler unless told to. */
static void find_ptxas_banners(Paste *paste, Mentions *mentions) {
    const int banner_length = 200;
    const int nvcc_banner_length = 140;
    for (Excerpt found = {0}; find_next(paste, "compilation tools, release", &found);) {
        Numeral numeral;
        bool is_of_ptxas =
            contains(paste, before(found.start, banner_length), "optimizing assembler|ptxas version") &&
            !contains(paste, before(found.start, nvcc_banner_length), "nvcc");
        if (is_of_ptxas && is_statement(paste, found.start) && read_numeral(paste, found.end, &numeral))
            mention_cuda(paste, mentions, OF_PTXAS, found.start, numeral.parts[0], numeral.parts[1]);
    }
}

void find_versions(Paste *paste, Mentions *mentions) {
    for (int i = 0; i < COUNT_OF(labels); i++)
        find_labelled(paste, mentions, &labels[i]);
    find_drivers_before_label(paste, mentions);
    find_drivers_in_tables(paste, mentions);
    find_packed_cudas(paste, mentions);
    find_ptxas_banners(paste, mentions);
}
