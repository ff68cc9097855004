/* The lines and sentences of a paste, and which of its lines are source code. */
#include "doctor/reading.h"

#include <string.h>

/* A dump of tensors can run on for megabytes, and nothing so far off bears on a word. */
enum { LONGEST_SENTENCE = 400, FIRST_LISTED_LINE = 10 };

/* Prose is often broken into lines by hand. A line that ends like this goes on in the next. */
static const char unfinished[] = ",|a|an|the|my|our|your|on|in|with|to|from|of|and|or|is|are|try|use|install|"
                                 "works?|fine|requires|needs|nvidia|tesla|rtx|gtx";

bool starts_sentence(Paste *paste, int at) {
    if (!at || at == paste->length || paste->gaps[at] & GAP_PARAGRAPH)
        return true;
    if (paste->gaps[at] & GAP_SPACE && strchr(".!?;", paste->text[at - 1]))
        return true;
    return starts_line(paste, at) && !follows_words(paste, at, unfinished);
}

Excerpt sentence_around(Paste *paste, int at) {
    Excerpt sentence = {at, at + 1};
    while (at - sentence.start < LONGEST_SENTENCE && !starts_sentence(paste, sentence.start))
        sentence.start--;
    while (sentence.end - at < LONGEST_SENTENCE && !starts_sentence(paste, sentence.end))
        sentence.end++;
    return sentence;
}

Excerpt line_around(const Paste *paste, int at) {
    Excerpt line = {at, at + 1};
    while (at - line.start < LONGEST_SENTENCE && !starts_line(paste, line.start))
        line.start--;
    while (line.end - at < LONGEST_SENTENCE && !starts_line(paste, line.end))
        line.end++;
    return line;
}

/* The number that a notebook or a debugger put before a line of code, or 0. An arrow may point at it. */
static int line_number(const Paste *paste, int start) {
    int number;
    int end = read_number(paste, paste->text[start] == '>' ? start + 1 : start, &number);
    bool stands_alone = end != NOWHERE && paste->gaps[end] & (GAP_SPACE | GAP_LINE);
    return stands_alone && number >= FIRST_LISTED_LINE ? number : 0;
}

/* A listing shows the messages that code could print and the names that it uses, and neither is a fact. */
void mark_listings(Paste *paste) {
    int previous_start = 0;
    int previous_number = 0;
    for (int start = 0, end; start < paste->length; start = end) {
        for (end = start + 1; !starts_line(paste, end);)
            end++;
        int number = line_number(paste, start);
        if (previous_number && number == previous_number + 1)
            for (int at = previous_start; at < end; at++)
                paste->marks[at] |= MARK_LISTING;
        previous_start = start;
        previous_number = number;
    }
}
