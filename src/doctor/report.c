/* Writes a diagnosis for a person, or for a program. */
#include "base/text.h"
#include "doctor/doctor.h"

#include <string.h>

enum { LABEL_WIDTH = 14, LINE_WIDTH = 100, JSON_FORMAT = 1 };

#define AS_NAME(id, name) [CAUSE_##id] = (name),
static const char *const cause_names[] = {EFT_CAUSES(AS_NAME)};

static const char *certainty_of(const Finding *finding) {
    return finding->decided_by ? "confirmed" : "likely";
}

static void append_paragraph(Text *text, const char *label, const char *words) {
    append_format(text, "  %-*s", LABEL_WIDTH - 2, label);
    for (size_t column = LABEL_WIDTH; *words;) {
        size_t length = strcspn(words, " \n");
        if (column > LABEL_WIDTH && (words[-1] == '\n' || column + 1 + length > LINE_WIDTH)) {
            append_format(text, "\n%*s", LABEL_WIDTH, "");
            column = LABEL_WIDTH;
        }
        append_format(text, "%s%.*s", column > LABEL_WIDTH ? " " : "", (int)length, words);
        column += length + (column > LABEL_WIDTH);
        words += length + (words[length] != '\0');
    }
    append(text, "\n");
}

const char *report_in_words(Compiler *compiler, const Diagnosis *diagnosis) {
    Text text = {.compiler = compiler};
    for (int i = 0; i < diagnosis->findings.count; i++) {
        const Finding *finding = &diagnosis->findings.items[i];
        append_format(&text, "%s: %s", i ? "\nAlso" : "Diagnosis", cause_names[finding->cause]);
        append(&text,
               finding->cause == CAUSE_UNKNOWN ? "\n" : format(compiler, " (%s)\n", certainty_of(finding)));
        append_paragraph(&text, "Why", finding->explanation);
        if (finding->decided_by)
            append_paragraph(&text, "Decided by", finding->decided_by);
        if (finding->question)
            append_paragraph(&text, "To be sure", finding->question);
        if (finding->cause != CAUSE_HEALTHY)
            append_paragraph(&text, "Fix", finding->fix);
        append_paragraph(&text, "With eft", finding->with_eft);
    }
    for (int i = 0; i < diagnosis->evidence.count; i++)
        append_format(&text, "%s  - %s\n", i ? "" : "\nEvidence\n", diagnosis->evidence.items[i]);
    return text.bytes;
}

/* A path need not be UTF-8, and JSON must be, so only ASCII is kept. */
static void append_string(Text *text, const char *string) {
    append(text, string ? "\"" : "null");
    for (const unsigned char *next = (const unsigned char *)string; next && *next; next++)
        if (*next < ' ' || *next > '~')
            append_format(text, "\\u%04x", *next > 0x7f ? 0xfffd : *next);
        else
            append_format(text, "%s%c", *next == '"' || *next == '\\' ? "\\" : "", *next);
    append(text, string ? "\"" : "");
}

static void append_members(Text *text, const Finding *finding, const char *indent) {
    const char *members[][2] = {{"cause", cause_names[finding->cause]}, {"certainty", certainty_of(finding)},
                                {"explanation", finding->explanation},  {"decided_by", finding->decided_by},
                                {"question", finding->question},        {"fix", finding->fix},
                                {"with_eft", finding->with_eft}};
    for (int i = 0; i < COUNT_OF(members); i++) {
        append_format(text, "%s\n%s\"%s\": ", i ? "," : "", indent, members[i][0]);
        append_string(text, members[i][1]);
    }
}

const char *report_in_json(Compiler *compiler, const Diagnosis *diagnosis) {
    Text text = {.compiler = compiler};
    append_format(&text, "{\n  \"format\": %d,", JSON_FORMAT);
    append_members(&text, &diagnosis->findings.items[0], "  ");
    append(&text, ",\n  \"evidence\": [");
    for (int i = 0; i < diagnosis->evidence.count; i++) {
        append(&text, i ? ",\n    " : "\n    ");
        append_string(&text, diagnosis->evidence.items[i]);
    }
    append(&text, diagnosis->evidence.count ? "\n  ],\n  \"also\": [" : "],\n  \"also\": [");
    for (int i = 1; i < diagnosis->findings.count; i++) {
        append(&text, i > 1 ? ", {" : "{");
        append_members(&text, &diagnosis->findings.items[i], "    ");
        append(&text, "\n  }");
    }
    append(&text, "]\n}\n");
    return text.bytes;
}
