/* Finds the versions of the driver, torch, Triton and its ptxas in a text. Most of the work is in passing
 * over look-alikes: a report has up to four "CUDA versions", and only one is the driver's. */
#include "doctor/paste.h"

enum { FIRST_DRIVER = 34000, LAST_DRIVER = 79999, FIRST_CUDA = 800, LAST_CUDA = 1999, MAX_FILLERS = 6 };

/* What people and tools put between a name and its version. */
static const char filler[] = "{.|}versi{on|one|n|o}{s|}|ver{.|}|:|=|(|)|>>>|ist^|is|est^|es|at|the|of|from|"
                             "release|branch|series|nightly|windows|api|[|v|r";

/* A version after these words is not the one that fails. */
static const char elsewhere[] =
    "{requires|required|needs|expects|tried|uninstalling|uninstalled|previously|"
    "{work|run}{s|ed|}{fine|}{with|on|under}|{upgrad|downgrad|updat|mov}{ed|ing}from}";

static Version version_of(Compiler *compiler, const Paste *paste, const Match *match) {
    size_t length = (size_t)(match->version_end - match->version_start);
    return (Version){match->numbers[0], copy_text(compiler, paste->text + match->version_start, length)};
}

/* For a number that can only mean CUDA. In a sentence, one below FIRST_CUDA is more likely a GPU's. */
static bool could_be_cuda(int major) {
    const int of_first_driver = 6;
    return major >= of_first_driver && major <= LAST_CUDA / 100;
}

/* Unknown if there is no such CUDA, as when a version has run into the digits after it. */
static Version cuda_version(Compiler *compiler, int major, int minor) {
    if (!could_be_cuda(major))
        return (Version){0};
    return (Version){100 * major + minor, format(compiler, "%d.%d", major, minor)};
}

static bool match_after_fillers(const Paste *paste, int at, const char *pattern, Match *match) {
    for (int i = 0; !match_at(paste, at, pattern, match); i++, at = match->end)
        if (i == MAX_FILLERS || !match_at(paste, at, filler, match))
            return false;
    return true;
}

/* The version that follows `name` and lies in a range. One that a tool listed beats one in a sentence. */
static Version find_version(Compiler *compiler, const Paste *paste, const char *name, int lowest,
                            int highest) {
    Match best = {0}, version, unused;
    int best_rank = 0;
    for (Match found = {0}; best_rank < 3 && find_next(paste, name, &found);) {
        if (!match_after_fillers(paste, found.end, "@ to @|@>@|@", &version) || version.numbers[0] < lowest ||
            version.numbers[0] > highest)
            continue;
        /* As in the package "open-clip-torch". */
        if (paste->gaps[found.start] == GAP_HYPHEN && match_at(paste, found.start, "{py|}torch", &unused))
            continue;
        int rank = is_preceded(paste, found.start, 16, elsewhere)          ? 1
                   : match_at(paste, found.end, "==|{version|}:", &unused) ? 3
                                                                           : 2;
        if (rank > best_rank) {
            best = version;
            best_rank = rank;
        }
    }
    return best_rank ? version_of(compiler, paste, &best) : (Version){0};
}

#define DRIVER \
    "{driver{s|}|treiber|pilote|controlador|^kmd|nvidia smi|nvrm version *kernel module{for x86 64|}}"

/* Such as "driver 470", or "an R470 driver". */
static Version find_driver_branch(Compiler *compiler, const Paste *paste) {
    Match number;
    for (Match found = {0}; find_next(paste, DRIVER "|^{r|}#{.xx|.x|}{series|}{nvidia|}driver", &found);) {
        number = found;
        if ((found.numbers[0] || match_after_fillers(paste, found.end, "# to #|#", &number)) &&
            number.numbers[0] >= FIRST_DRIVER / 100 && number.numbers[0] <= LAST_DRIVER / 100)
            return (Version){100 * number.numbers[0], format(compiler, "%d", number.numbers[0])};
    }
    return (Version){0};
}

/* Nothing else has a version like 470.141.03, so it needs no name. With two parts it needs some context. */
static Version find_bare_driver(Compiler *compiler, const Paste *paste) {
    Match parts;
    bool is_table = contains(paste, "query gpu *driver version|,driver version|driver version,");
    for (Match found = {0}; find_next(paste, "^@", &found);)
        if (found.numbers[0] >= FIRST_DRIVER && found.numbers[0] <= LAST_DRIVER &&
            (!found.start || paste->text[found.start - 1] != '.' || paste->gaps[found.start]) &&
            (is_table || (match_at(paste, found.start, "#.#.#", &parts) && parts.end == found.end) ||
             match_at(paste, found.end, "{nvidia|}driver", &parts)))
            return version_of(compiler, paste, &found);
    return (Version){0};
}

static void read_driver(Compiler *compiler, const Paste *paste, Facts *facts) {
    facts->driver = find_version(compiler, paste, DRIVER, FIRST_DRIVER, LAST_DRIVER);
    if (!facts->driver.number)
        facts->driver = find_bare_driver(compiler, paste);
    if (!facts->driver.number)
        facts->driver = find_driver_branch(compiler, paste);
    facts->driver_cuda = find_version(compiler, paste,
                                      "driver version:@ cuda version|cuda umd|cuda "
                                      "driver|driver{s|}{only|}{supports|for|is for|reports}{up to|}cuda|"
                                      "nvidia smi{says|shows|reports|gives|prints|lists}{:|}cuda",
                                      FIRST_CUDA, LAST_CUDA);
    Match found = {0};
    if (!facts->driver_cuda.number && find_next(paste, "too old (found version #", &found))
        facts->driver_cuda = cuda_version(compiler, found.numbers[0] / 1000, found.numbers[0] % 1000 / 10);
}

static void read_torch(Compiler *compiler, const Paste *paste, Facts *facts) {
    facts->torch = find_version(compiler, paste, "^{py|}torch", 100, 399);
    facts->torch_cuda =
        find_version(compiler, paste,
                     "cuda used to build pytorch|torch.version.cuda|pytorch cuda|torch{is|}@{built|}for cuda",
                     FIRST_CUDA, LAST_CUDA);
    Match found = {0};
    if (!facts->torch_cuda.number &&
        find_next(paste, "^{py|}torch{version|}{:|==|is|}@{.dev#|}{+|(|}cu#", &found))
        facts->torch_cuda = cuda_version(compiler, found.numbers[0] / 10, found.numbers[0] % 10);
}

/* nvcc's banner ends like that of ptxas, but Triton does not use the toolkit's assembler unless told to. */
static void read_ptxas(Compiler *compiler, const Paste *paste, Facts *facts) {
    facts->ptxas = find_version(compiler, paste, "triton ptxas{blackwell|}path={/usr/local|/opt}/cuda{/|}",
                                FIRST_CUDA, LAST_CUDA);
    for (Match found = {0}; !facts->ptxas.number && find_next(paste, "compilation tools, release @", &found);)
        if (could_be_cuda(found.numbers[0] / 100) &&
            is_preceded(paste, found.start, 200, "optimizing assembler|ptxas version") &&
            !is_preceded(paste, found.start, 110, "nvcc"))
            facts->ptxas = version_of(compiler, paste, &found);
    if (!facts->ptxas.number)
        facts->ptxas =
            find_version(compiler, paste, "ptxas{{is|}from|reports|says|}{cuda|}", FIRST_CUDA, LAST_CUDA);
}

void read_versions(Compiler *compiler, const Paste *paste, Facts *facts) {
    read_driver(compiler, paste, facts);
    read_torch(compiler, paste, facts);
    facts->triton = find_version(compiler, paste, "^triton", 100, 499);
    read_ptxas(compiler, paste, facts);
}
