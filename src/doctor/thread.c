/* Keeps the machines of a thread apart. Headings, quotations and phrases such as "same here" divide the text
 * among voices, and only the voice that reports the first failure is heard. Where that one still names two
 * drivers, say, it has two machines in it and nothing tells where they meet: it is cut between them, and
 * nothing that rests on its versions can be confirmed. */
#include "doctor/reading.h"

#include <string.h>

#define MONTH "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
#define MACHINE "(machine|node|server|box|host|pc|computer|workstation|cluster|laptop|desktop|instance|pod)"
#define SAME "(exactly)?(the)?(exact)?(same|similar)(issue|problem|error|bug|thing|question)"
#define MEET \
    "(have|had|having|get|got|getting|see|seeing|met|meet|hit|face|facing|encounter(ed|ing)?|ran into)"

enum { FIRST_VOICE = 0, LONGEST_NAME = 48, LONGEST_LIST_ROW = 160 };

/* What follows a name in the heading of a comment. */
static const char heading_verbs[] =
    "commented(on" MONTH "|[0-9]|:|$|last|yesterday)|(wrote|replied|answered):|"
    "(comment|description)[0-9]{8}|opened(this|on" MONTH ")";
static const char opening_verbs[] = "description|opened";
/* Headings that are the speaker's name and no more. */
static const char speakers[] = "@[a-z0-9]+:|user[a-z0-9]:|(op|maintainer|reporter|commenter)[a-z0-9]?:|"
                               "[#[]*(reply|comment|answer)(from|by)[a-z0-9@]+";
static const char nameless_headings[] =
    "[#[]*(reply|comment|answer)(#?[0-9]+|[]:]|$)|on" MONTH "[0-9]+,[0-9]{4}$|"
    "#*" MACHINE "([a-d]|[0-9]+)[:(]";
/* In a chat, a name is any word before a colon and the first person, but for these. */
static const char first_person[] = "i|my|mine|we|our|ours|same|me";
static const char captions[] = "error|warning|exception|edit|update|note|ps|question|problem|issue|context|"
                               "background|setup|env|gpu|driver|hint|info|description|summary|steps";

/* With these, a sentence after the failure begins another person's report. */
static const char echoes[] = "((hi|hello),?)?(same here|me too|[+]1|mine|for me|in my case|fwiw|"
                             "on my(side|end)|(i|we)(am|m|have|ve)?(also)?" MEET "(an?)?" SAME "|" SAME "|"
                             "(i|we)(am|m|have|ve)?(also" MEET "(this|it|that)|" MEET
                             "(this|it|that)(too|as well))|for what it s worth)";
static const char other_machines[] = "(another|other|second|different|older|newer|colleague s|friend s|"
                                     "coworker s)" MACHINE "|(my|a)(colleague|friend|coworker|labmate)|"
                                     "(another|second|third)(user|person|commenter|reporter)|someone else";

typedef struct {
    Paste *paste;
    const Mentions *mentions;
    int *voices; /* Of each character. */
    int voice_count;
    Map voices_by_name;
    int title_end; /* Of a first line that a heading follows; else 0. */
} Thread;

static int new_voice(Thread *thread) {
    return thread->voice_count++;
}

/* Whoever opened the thread also wrote its title. */
static int voice_named(Thread *thread, Excerpt name, bool has_opened) {
    Paste *paste = thread->paste;
    size_t length = (size_t)(name.end - name.start);
    void **place = map_place(paste->compiler, &thread->voices_by_name, paste->text + name.start, length);
    if (!*place) {
        int *voice = NEW(paste->compiler, int);
        *voice = has_opened && thread->voices_by_name.count == 1 ? FIRST_VOICE : new_voice(thread);
        *place = voice;
    }
    return *(int *)*place;
}

static bool matches_line(Paste *paste, Excerpt line, const char *pattern, Excerpt *found) {
    return find_in(paste, line, pattern, found) && found->start == line.start;
}

static bool find_chat_name(Paste *paste, Excerpt line, Excerpt *name) {
    if (!matches_line(paste, line, "[a-z][a-z0-9]+:", name))
        return false;
    for (int at = name->start + 1; at < name->end; at++)
        if (paste->gaps[at] & GAP_SPACE)
            return false;
    return precedes_words(paste, name->end, first_person) && !contains(paste, *name, captions);
}

/* The voice that a heading on this line gives the word to, or NOWHERE. */
static int read_heading(Thread *thread, int at) {
    Paste *paste = thread->paste;
    Excerpt line = {at, at + 1};
    Excerpt found;
    while (line.end - at < 2 * LONGEST_NAME && !(paste->gaps[line.end] & (GAP_LINE | GAP_WRAP)))
        line.end++;
    if (matches_line(paste, line, nameless_headings, &found))
        return new_voice(thread);
    if (matches_line(paste, line, speakers, &found) || find_chat_name(paste, line, &found))
        return voice_named(thread, found, false);
    if (find_in(paste, line, heading_verbs, &found) && paste->gaps[found.start] & GAP_SPACE)
        return voice_named(thread, (Excerpt){at, found.start}, contains(paste, found, opening_verbs));
    return NOWHERE;
}

static bool brings_another_machine(Paste *paste, int at, int first_failure) {
    if (at > first_failure && (paste->gaps[at] & GAP_RULE || precedes_words(paste, at, echoes)))
        return true;
    Excerpt found;
    return find_words_in(paste, sentence_around(paste, at), other_machines, &found) &&
           is_statement(paste, found.start);
}

static int first_mention_from(const Mentions *mentions, int at) {
    int low = 0;
    int high = mentions->count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (mentions->items[middle].at < at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool describes_setup(const Mentions *mentions, Excerpt range) {
    for (int i = first_mention_from(mentions, range.start); i < mentions->count; i++)
        if (is_about_setup(&mentions->items[i]))
            return mentions->items[i].at < range.end;
    return false;
}

/* People also use "> " to set off their own error or output, once they have said something. */
static bool is_own_quotation(Thread *thread, Excerpt quotation, int turn_start) {
    Paste *paste = thread->paste;
    if (quotation.start == turn_start || follows_words(paste, quotation.start, "(wrote|said|says|writes):"))
        return false;
    return paste->text[quotation.start - 1] == ':' || !describes_setup(thread->mentions, quotation);
}

static bool is_quoted(const Paste *paste, int at) {
    return paste->marks[at] & MARK_QUOTED;
}

/* A quoted thread keeps its turns, but none of them is in a voice from outside. */
static void give_new_voices(Thread *thread, Excerpt quotation) {
    int old = NOWHERE;
    int voice = NOWHERE;
    for (int at = quotation.start; at < quotation.end; at++) {
        if (thread->voices[at] != old) {
            old = thread->voices[at];
            voice = new_voice(thread);
        }
        thread->voices[at] = voice;
    }
}

static void assign_quotations(Thread *thread) {
    Paste *paste = thread->paste;
    int turn_start = 0;
    for (int at = 0; at < paste->length; at++) {
        if (at && thread->voices[at] != thread->voices[at - 1])
            turn_start = line_around(paste, at).end;
        if (!is_quoted(paste, at))
            continue;
        Excerpt quotation = {at, at};
        while (is_quoted(paste, quotation.end))
            quotation.end++;
        if (!is_own_quotation(thread, quotation, turn_start))
            give_new_voices(thread, quotation);
        at = quotation.end;
    }
}

static int place_of_first_trouble(const Thread *thread) {
    for (int i = 0; i < thread->mentions->count; i++)
        if (!is_about_setup(&thread->mentions->items[i]))
            return thread->mentions->items[i].at;
    return thread->paste->length;
}

static void assign_voices(Thread *thread) {
    Paste *paste = thread->paste;
    int first_failure = place_of_first_trouble(thread);
    int voice = new_voice(thread);
    int first_line_end = line_around(paste, 0).end;
    for (int at = 0; at < paste->length; at++) {
        bool may_start_line = !at || paste->gaps[at] & (GAP_LINE | GAP_WRAP);
        int next = may_start_line ? read_heading(thread, at) : NOWHERE;
        if (next != NOWHERE && at == first_line_end)
            thread->title_end = at;
        if (next != NOWHERE)
            voice = next;
        else if (starts_sentence(paste, at) && brings_another_machine(paste, at, first_failure))
            voice = new_voice(thread);
        thread->voices[at] = voice;
    }
    assign_quotations(thread);
}

/* A program's word counts before a person's. */
static const Mention *find_failure(const Mentions *mentions, int from) {
    const Mention *complaint = NULL;
    for (int i = first_mention_from(mentions, from); i < mentions->count; i++) {
        const Mention *mention = &mentions->items[i];
        if (mention->subject == OF_SYMPTOM || mention->subject == OF_ERROR)
            return mention;
        if (mention->subject == OF_COMPLAINT && !complaint)
            complaint = mention;
    }
    return complaint;
}

/* A title that is only an error is repeated by the report under it. With no failure, the first machine is
 * meant. */
static int choose_voice(const Thread *thread) {
    const Mentions *mentions = thread->mentions;
    int title_end = thread->title_end;
    const Mention *failure = find_failure(mentions, title_end);
    bool is_repeated = failure && thread->voices[failure->at] == thread->voices[title_end];
    if (!is_repeated || describes_setup(mentions, (Excerpt){0, title_end}))
        failure = find_failure(mentions, 0);
    return thread->voices[failure ? failure->at : mentions->items[0].at];
}

/* Returns whether a mention of a setup was dropped. */
static bool keep_mentions(Mentions *mentions, const int *voices, int voice, Excerpt range) {
    bool has_dropped_setup = false;
    int count = 0;
    for (int i = 0; i < mentions->count; i++) {
        Mention mention = mentions->items[i];
        if (voices[mention.at] == voice && mention.at >= range.start && mention.at < range.end)
            mentions->items[count++] = mention;
        else if (is_about_setup(&mention))
            has_dropped_setup = true;
    }
    mentions->count = count;
    return has_dropped_setup;
}

/* A driver's branch, such as 470, stands for all of its releases. */
static bool are_versions_at_odds(const Version *a, const Version *b) {
    bool is_branch = !strchr(a->text, '.') || !strchr(b->text, '.');
    return is_branch ? a->number / 100 != b->number / 100 : a->number != b->number;
}

/* One machine can have several kinds of GPU, but then one list or one sentence names them all. */
static bool are_gpus_at_odds(Paste *paste, const Mention *from, const Mention *earlier,
                             const Mention *later) {
    for (const Mention *known = from; known < later; known++)
        if (known->subject == OF_GPU && known->gpu.sm == later->gpu.sm)
            return false;
    if (!earlier->is_listed || !later->is_listed)
        return sentence_around(paste, earlier->at).end <= later->at;
    bool has_new_banner = false;
    for (const Mention *between = earlier; between < later; between++)
        has_new_banner |= between->subject == OF_DRIVER;
    return has_new_banner || later->at - earlier->at > LONGEST_LIST_ROW;
}

/* The strongest break in the text between two mentions, and the last of those. */
static int find_border(Paste *paste, int earlier, int later) {
    for (int at = later; at > earlier; at--)
        if (paste->gaps[at] & GAP_PARAGRAPH)
            return at;
    for (int at = later; at > earlier; at--)
        if (starts_sentence(paste, at))
            return at;
    return later;
}

/* Where the machine that begins at `start` gives way to another, or NOWHERE. */
static int find_next_machine(Paste *paste, const Mentions *mentions, int start) {
    const Mention *latest[SUBJECT_COUNT] = {0};
    const Mention *first = mentions->items + first_mention_from(mentions, start);
    for (const Mention *mention = first; mention < mentions->items + mentions->count; mention++) {
        if (!is_about_setup(mention))
            continue;
        const Mention *earlier = latest[mention->subject];
        latest[mention->subject] = mention;
        if (!earlier || earlier->at == mention->at)
            continue;
        bool is_at_odds = mention->subject == OF_GPU
                              ? are_gpus_at_odds(paste, first, earlier, mention)
                              : are_versions_at_odds(&earlier->version, &mention->version);
        if (is_at_odds)
            return find_border(paste, earlier->at, mention->at);
    }
    return NOWHERE;
}

static int place_of_failure(const Mentions *mentions) {
    for (int i = 0; i < mentions->count; i++)
        if (mentions->items[i].subject == OF_SYMPTOM)
            return mentions->items[i].at;
    const Mention *failure = find_failure(mentions, 0);
    return failure ? failure->at : 0;
}

static Excerpt find_machine_around(Paste *paste, const Mentions *mentions, int failure) {
    Excerpt range = whole(paste);
    int border = find_next_machine(paste, mentions, 0);
    while (border != NOWHERE && border <= failure) {
        range.start = border;
        border = find_next_machine(paste, mentions, border);
    }
    if (border != NOWHERE)
        range.end = border;
    return range;
}

void keep_failing_machine(Paste *paste, Mentions *mentions, Observations *facts) {
    Thread thread = {.paste = paste, .mentions = mentions};
    thread.voices = NEW_ARRAY(paste->compiler, int, paste->length + 1);
    assign_voices(&thread);

    int voice = choose_voice(&thread);
    facts->has_other_machines = keep_mentions(mentions, thread.voices, voice, whole(paste));
    Excerpt range = find_machine_around(paste, mentions, place_of_failure(mentions));
    facts->may_mix_machines = keep_mentions(mentions, thread.voices, voice, range);

    for (int at = 0; at < paste->length; at++)
        if (thread.voices[at] != voice || at < range.start || at >= range.end)
            paste->text[at] = '~'; /* In no pattern. */
}
