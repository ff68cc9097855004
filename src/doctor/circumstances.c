/* What a text says around its symptoms: that something failed at all, and the details that tell apart the
 * causes of one symptom. */
#include "doctor/reading.h"

#include <ctype.h>

enum { MAX_GPUS = 16, LEAST_SHARED_BYTES = 48 * 1024 };

static const char harmless[] = "operation scheduled before its operands";

/* `nvidia-smi -q` lists the faults that a GPU has not had. */
static bool is_clean_record(Paste *paste, Excerpt word) {
    int end = match_at(paste, word.start, "error:(0|n/a)|failure occurred:(no|n/a)");
    return end != NOWHERE && paste->gaps[end];
}

void find_trouble(Paste *paste, Mentions *mentions) {
    static const char errors[] =
        "error[:[(]|(assertion|runtime|implemented|memory)error|exception:|traceback "
        "[(]most|fatal:|segmentation fault|core dumped|assertion[^:]*failed";
    static const char complaints[] =
        "fail(s|ed|ing|ure)|crash(es|ed|ing)?|hang(s|ing)?|freezes|stuck|dies|nans?|killed|garbage|segfaults?"
        "|"
        "slow(er)?|differs?|mismatch(ed)?|aborted|broken|incorrect|wrong(result|value|output|answer|number)s?"
        "|(not|(doesn|don|won)t)(work(ing)"
        "?|run)|"
        "(an?|this|the|that|following|same)(error|exception|problem|bug)|errors out|fehler";
    for (Excerpt found = {0}; find_next(paste, errors, &found);)
        if (match_at(paste, found.end, harmless) == NOWHERE && !is_clean_record(paste, found))
            PUSH(paste->compiler, *mentions, ((Mention){.subject = OF_ERROR, .at = found.start}));

    for (Excerpt found = {0}; find_next_words(paste, complaints, &found);) {
        bool is_ruled_out = follows_words(paste, found.start,
                                          "(0|no|not|nothing|never|without|anything)(has|is|any)?|"
                                          "will(it|this)?");
        if (!is_ruled_out && !is_clean_record(paste, found))
            PUSH(paste->compiler, *mentions, ((Mention){.subject = OF_COMPLAINT, .at = found.start}));
    }
}

/* The first number in the first match, or 0. */
static int number_in(Paste *paste, const char *pattern) {
    Excerpt found = {0};
    int number = 0;
    if (!find_next(paste, pattern, &found))
        return 0;
    while (!isdigit(paste->text[found.start]))
        found.start++;
    return read_number(paste, found.start, &number) == NOWHERE ? 0 : number;
}

static void read_targets(Paste *paste, Observations *facts) {
    facts->named_sm = number_in(paste, "sm[0-9]+[af]? is not(defined|a recogni)|"
                                       "((not support|unsupported)[.]target|unknown gpu name)sm[0-9]");
    facts->needed_sm = number_in(paste, "requires [.]target sm[0-9]|supported on cuda arch<[0-9]|"
                                        "only supported on compute capability>=[0-9]");
    if (!facts->needed_sm && contains(paste, whole(paste), "e4nv(is)?not supported in this architecture"))
        facts->needed_sm = 89;
}

/* Reads a number that may have commas between its thousands, and returns its end or NOWHERE. */
static int read_bytes(Paste *paste, int at, int *bytes) {
    int end = read_number(paste, at, bytes);
    int rest;
    bool has_comma = end != NOWHERE && *bytes < 1000 && paste->text[end] == ',' && is_joined(paste, end + 1);
    if (!has_comma || read_number(paste, end + 1, &rest) != end + 4)
        return end;
    *bytes = 1000 * *bytes + rest;
    return end + 4;
}

static void read_shared_memory(Paste *paste, Observations *facts) {
    for (Excerpt label = {0}; find_next(paste, "required:?|outofresources[(]", &label);) {
        int wanted, limit;
        int end = read_bytes(paste, label.end, &wanted);
        if (end != NOWHERE)
            end = match_at(paste, end, ",|,?hardware limit:?");
        if (end == NOWHERE || read_bytes(paste, end, &limit) == NOWHERE || limit < LEAST_SHARED_BYTES)
            continue;
        facts->shared_wanted = wanted;
        facts->shared_limit = limit;
        break;
    }
    /* A data loader's shared memory is the host's. */
    if (contains_words(paste, whole(paste), "shm|bus error|data loader"))
        facts->symptoms[SAW_SHORT_OF_SHARED] = NULL;
}

static bool states(Paste *paste, const char *pattern) {
    for (Excerpt found = {0}; find_next(paste, pattern, &found);)
        if (is_statement(paste, found.start))
            return true;
    return false;
}

/* "cuda: 11.8" and "cuda:11.8" are versions. */
static bool is_device_index(Paste *paste, Excerpt label, int *index) {
    int end = read_number(paste, label.end, index);
    if (end == NOWHERE || *index >= MAX_GPUS || match_at(paste, end, "[.][0-9]") != NOWHERE)
        return false;
    bool ends_word = paste->gaps[end] || !isalpha(paste->text[end]);
    return ends_word && (*index < 10 || !(paste->gaps[label.end] & GAP_SPACE));
}

static void read_placement(Paste *paste, Observations *facts) {
    static const char labels[] =
        "cuda:|[(](type=)?cuda,(index=)?|[.]cuda[(]|device(id|index)?=|device map=[{]:|"
        "(on|to)(gpu|device|card)";
    for (Excerpt label = {0}; find_next(paste, labels, &label);) {
        int index;
        if (!is_device_index(paste, label, &index))
            continue;
        bool is_aside = paste->marks[label.end] & MARK_ASIDE;
        facts->is_on_other_gpu |= index > 0 && !is_aside;
        facts->works_on_first_gpu |= index == 0 && is_aside;
    }
    facts->is_on_other_gpu |=
        states(paste, "(on|to|use|using)(the|my|our|a)?(second|2nd|third|fourth|non default)"
                      "(gpu|card|device)|(other than|except)cuda:0");
    facts->is_on_cpu = states(paste, "device(=|[(]|:|[(]type=)cpu|(are|is|still|stays?|left)on(the)?cpu|"
                                     "cpu tensors|offload|cpu and disk");
    /* The one GPU that CUDA_VISIBLE_DEVICES leaves is the first, whatever people call it. */
    facts->sets_current_gpu = states(paste, "set device[(]|with torch[.]cuda[.]device[(]|"
                                            "cuda visible devices]?=[1-9]([^,0-9]|$)");
}

void read_circumstances(Paste *paste, Observations *facts) {
    Excerpt all = whole(paste);
    read_targets(paste, facts);
    read_shared_memory(paste, facts);
    read_placement(paste, facts);

    facts->has_harmless_noise = contains(paste, all, harmless);
    facts->has_triton_frames =
        contains(paste, all, "/triton/|triton(error|[./](compiler|runtime))|ptxas(fatal|error)|llvm");
    facts->is_of_other_library =
        contains(paste, all, "cupy|pycuda|numba|jaxlib|tensorflow|tensorrt|onnxruntime") &&
        !contains(paste, all, "triton");
    facts->is_torch_calling =
        contains(paste, all,
                 "torch[./](inductor|utils/triton)|torchinductor|attrs descriptor|triton key|"
                 "get cuda stream|launch enter hook|cluster dims|named triton[.]backends");
    facts->sets_ptxas_path = states(paste, "triton ptxas(blackwell)?path");
    facts->has_noexec_mount = states(paste, "noexec");

    /* Where it is torch's own library that lacks a symbol, no extension is at fault. */
    if (contains(paste, all, "/torch/lib/lib[a-z0-9]*[.]so:undefined symbol"))
        facts->symptoms[SAW_FOREIGN_EXTENSION] = NULL;
}
