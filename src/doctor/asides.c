/* Marks the clauses that name a version or a GPU without saying that the failing machine has it: "try driver
 * 535", "requires Triton 3.1", "it works on my A100". Marking too much costs only a question, and marking too
 * little gives a false certainty, so a doubtful clause is an aside. */
#include "base/bits.h"
#include "doctor/reading.h"

#include <string.h>

#define FAILURE "errors?|fail(s|ed|ing|ure)?|crash(es|ed|ing)?|dies|breaks|broken|throws|raises|traceback"
#define TROUBLE "(problems?|issues?|errors?|trouble)"
#define OWN_SETUP "(my|our|current|failing)(env|environment|setup|system|config|configuration|versions?)"

/* These make an aside of the words after them. */
static const char suppositions[] =
    "requires?|required|requirements?|needs|need(to|an?|at least|drivers?|triton|(py)?torch)|must|should|"
    "recommend(s|ed)?|suggest(s|ed)?|expects?|minimum|at least|supports?|supported|compatible with|depends "
    "on|"
    "(tested|developed|verified)(on|with)|(docs?|readme|paper|authors?)(says?|lists?|uses?|used)|according "
    "to|"
    "uninstall(ing|ed)|existing installation|collecting(triton|torch)|downloading|using cached|would install|"
    "previously|used to(have|be|run|use)|formerly|(i|we)(had|was on|were on)|"
    "(also)?tried(with)?(triton|(py)?torch|drivers?)|(up|down)grading|updating|"
    "(plan|planning|going|want|about|have|has|offered)to((up|down)grade|update|buy|move|install)|"
    "(cannot|can t|unable to)((up|down)grade|update|move)(the)?(driver|triton|torch)?to|sold|"
    "maybe|perhaps|probably|whether|i (think|guess|suspect|assume|bet)|(are|do|did|can|could|have) you|"
    "(is|if) your|if you|you(can|could|may|might|have to|want)|usually|typically|(happens|occurs) when|"
    "(people|users|anyone|someone|others|those)(on|with|using|who)|"
    "e[.]g[.]|such as|for example|unlike|instead of|rather than|(older|newer|less) than|prior to";

/* These do so where they give an order, which "I use driver 470" does not. */
static const char orders[] = "try|use|install|(up|down)grade|update|switch|pin|get|go back|roll back|revert";
static const char before_order[] = "[:,]|please|just|then|or|so|pip3?|conda|mamba|apt|apt get|dnf|yum";

/* These make an aside of the words on both sides. */
static const char demands[] = "(is|are)(required|needed|recommended|the minimum)|should(work|fix|help|do)";
static const char successes[] =
    "works?|worked|working|succeeds|succeeded|helped|passes|went "
    "away|(is|are|was|were|s)(all)?(fine|ok|okay|gone)|"
    "(runs?|ran|trains?|trained|compiles)(just)?(fine|well|ok|normally|correctly|successfully|perfectly)|"
    "fine on|"
    "(no|without)(any|such)?" TROUBLE "|(cannot|can t|could not|couldn t|unable to)reproduce|"
    "(fix(es|ed)|(re)?solve[sd])(it|this|that|the" TROUBLE "|by|in|with|after|for)";

/* These make an aside of their whole sentence. */
static const char hearsay[] =
    "(i|we)(have)?(read|heard)|reported|claims|mention(s|ed)|paper|blog|forum|some(one|body)|"
    "related|see also|(issue|pr)#?[0-9]{3,5}|(last|next)(year|month)";
/* So do these, the words of a story, and a question, unless the writer is in the sentence too. */
static const char narration[] =
    "because|when|who|they|their|he|she|his|her|some|many|would|often|known|causes";
static const char question_words[] = "is|are|could|can|does|do|would|will|might";
static const char writer[] = "i|we|me|my|our|mine|ours|here|installed|nvidia smi|" FAILURE;

/* "It runs on a T4" may only say where, unless a failure is set against it. */
static const char runs[] = "(runs|ran|trains|trained)on";

/* These come back to the failing machine. */
static const char contrasts[] = "but|however|whereas|while|although|though|yet|still|(will|does)? not|"
                                "(won|doesn) t|(i|we)(have|am on|m on|am using|m using|use|only have)";
static const char failures[] = FAILURE;
static const char conjunctions[] = ",|and";
static const char end_of_block[] = FAILURE "|but|" OWN_SETUP "|#(environment|versions)|commented|wrote";

static const char negations[] = "(not|never|no longer|nothing|stop(s|ped)|(doesn|don|didn|won|isn|wasn) "
                                "t|cannot|can t)(seem to|even|be)?";
/* After these, "work" is a noun, or still a wish. */
static const char before_noun[] = "your|this|the|great|nice|wonderful|excellent|amazing|awesome|good|it|to";
/* What says that a part of the program works is still about the same machine. */
static const char parts[] =
    "((py)?torch|nvidia smi|mamba1?|ops|operations|kernels|else|eager|cpu|import)(itself)?";
static const char whole_program[] = "(it|this|that|everything|which|now it|then it)(now|all)?";

bool is_bound(Paste *paste, int end) {
    bool has_plus = paste->text[end] == '+' && is_joined(paste, end) && !is_joined(paste, end + 1);
    return has_plus ||
           precedes_words(paste, end, "(or|and)(higher|newer|above|later|greater|up|older|below)");
}

bool is_denied(Paste *paste, int start) {
    return follows_words(paste, start,
                         "(not|(do not|don t) have|replaced|[a-z]+(ed|ing) from)"
                         "(an?|the|my|our)?(old)?(nvidia|tesla)?");
}

static void mark(Paste *paste, int start, int end) {
    for (int at = start; at < end; at++)
        paste->marks[at] |= MARK_ASIDE;
}

/* Rules out a piece of a path, of an identifier or of a word that a terminal cut. */
static bool is_prose(const Paste *paste, Excerpt words) {
    bool begins = !words.start || paste->gaps[words.start] & (GAP_SPACE | GAP_LINE) ||
                  (paste->gaps[words.start] != GAP_HYPHEN && paste->text[words.start - 1] != '/');
    bool ends = paste->gaps[words.end] & (GAP_SPACE | GAP_LINE) ||
                (paste->gaps[words.end] != GAP_HYPHEN && paste->text[words.end] != '/');
    return begins && ends;
}

static bool find_next_cue(Paste *paste, const char *pattern, Excerpt *cue) {
    while (find_next_words(paste, pattern, cue))
        if (is_prose(paste, *cue) && !follows_words(paste, cue->start, negations))
            return true;
    return false;
}

static bool find_last_words(Paste *paste, Excerpt within, const char *pattern, Excerpt *found) {
    bool is_found = false;
    for (; find_words_in(paste, within, pattern, found); within.start = found->end)
        is_found = true;
    return is_found;
}

/* In "it works on an A100, and the V100 fails", the V100 belongs to the failure. */
static int end_of_clause(Paste *paste, Excerpt cue) {
    Excerpt clause = {cue.end, sentence_around(paste, cue.end - 1).end};
    Excerpt stop;
    if (find_words_in(paste, clause, contrasts, &stop))
        clause.end = stop.start;
    if (find_words_in(paste, clause, failures, &stop)) {
        clause.end = stop.start;
        if (find_last_words(paste, clause, conjunctions, &stop))
            clause.end = stop.start;
    }
    return clause.end;
}

/* A short "That fixed it." speaks of the sentence before. */
static int start_of_clause(Paste *paste, Excerpt cue) {
    Excerpt clause = {sentence_around(paste, cue.start).start, cue.start};
    bool refers_back = match_at(paste, clause.start, whole_program) == cue.start &&
                       !precedes_words(paste, cue.end, "(fine|well)?(on|with|in|under|for|if|when|:)");
    if (clause.start && refers_back)
        clause.start = sentence_around(paste, clause.start - 1).start;
    Excerpt stop;
    if (find_last_words(paste, clause, "but|however|whereas|while|although|though|yet", &stop))
        clause.start = stop.end;
    if (find_last_words(paste, clause, failures, &stop)) {
        clause.start = stop.end;
        if (find_words_in(paste, clause, conjunctions, &stop))
            clause.start = stop.end;
    }
    return clause.start;
}

/* A clause that ends a line with a colon is the heading of what follows, such as the output of nvidia-smi. */
static int extend_over_block(Paste *paste, int end) {
    if (paste->text[end - 1] != ':' || !starts_line(paste, end))
        return end;
    const int longest_block = 8000;
    Excerpt stop;
    if (!find_words_in(paste, after(end, longest_block), end_of_block, &stop))
        return smaller(end + longest_block, paste->length);
    return larger(end, sentence_around(paste, stop.start).start);
}

static void mark_suppositions(Paste *paste) {
    for (Excerpt cue = {0}; find_next_cue(paste, suppositions, &cue);) {
        int end = end_of_clause(paste, cue);
        bool may_head_block = precedes_words(paste, cue.start, "requirements|recommend(ed)?|suggest(ed)?");
        mark(paste, cue.start, may_head_block ? extend_over_block(paste, end) : end);
    }
}

static void mark_orders(Paste *paste) {
    for (Excerpt cue = {0}; find_next_cue(paste, orders, &cue);) {
        bool is_order = starts_sentence(paste, cue.start) || follows_words(paste, cue.start, before_order);
        bool is_keyword = paste->text[cue.end] == ':'; /* Python's "try:", or "Update:" before news. */
        if (is_order && !is_keyword)
            mark(paste, cue.start, extend_over_block(paste, end_of_clause(paste, cue)));
    }
}

static void mark_successes(Paste *paste) {
    for (Excerpt cue = {0}; find_next_cue(paste, successes, &cue);) {
        bool is_of_part = follows_words(paste, cue.start, parts) &&
                          !precedes_words(paste, cue.end, "(fine|well)?(on|for me)");
        bool is_noun =
            cue.end - cue.start == (int)strlen("work") && follows_words(paste, cue.start, before_noun);
        if (is_of_part || is_noun)
            continue;
        int end = extend_over_block(paste, end_of_clause(paste, cue));
        mark(paste, start_of_clause(paste, cue), end);
    }
    for (Excerpt cue = {0}; find_next_cue(paste, runs, &cue);) {
        int end = end_of_clause(paste, cue);
        if (precedes_words(paste, end, contrasts))
            mark(paste, cue.start, end);
    }
}

/* What follows a colon is not the sentence's own, but what it introduces. */
static void mark_sentence(Paste *paste, Excerpt cue) {
    Excerpt sentence = sentence_around(paste, cue.start);
    Excerpt colon;
    bool introduces = find_in(paste, (Excerpt){cue.end + 1, sentence.end}, ":", &colon);
    mark(paste, sentence.start, introduces ? colon.start : sentence.end);
}

static void mark_stories(Paste *paste) {
    for (Excerpt cue = {0}; find_next_cue(paste, hearsay, &cue);)
        mark_sentence(paste, cue);
    for (Excerpt cue = {0}; find_next_cue(paste, narration, &cue);)
        if (!contains_words(paste, sentence_around(paste, cue.start), writer))
            mark_sentence(paste, cue);
    for (Excerpt end = {0}; find_next(paste, "[?]", &end);) {
        Excerpt sentence = sentence_around(paste, end.start);
        if (precedes_words(paste, sentence.start, question_words) &&
            !contains_words(paste, sentence, "my|our"))
            mark(paste, sentence.start, sentence.end);
    }
}

void mark_asides(Paste *paste, bool has_failure) {
    mark_suppositions(paste);
    mark_orders(paste);
    for (Excerpt cue = {0}; find_next_cue(paste, demands, &cue);)
        mark(paste, start_of_clause(paste, cue), end_of_clause(paste, cue));
    if (has_failure) {
        mark_successes(paste);
        mark_stories(paste);
    }
}
