/* Checks an operator's tensors against its table of fields, with messages that name the argument. */
#include "ops/operator.h"

#include <stdio.h>
#include <string.h>

enum { MAX_WORDS = 24 };

typedef struct {
    const char *text, *source; /* `source` is the argument that fixed the extent. */
    int length;
    int64_t extent;
} Word;

typedef struct {
    const Field *fields;
    const char *arguments;
    Word words[MAX_WORDS];
    int word_count;
} Checker;

typedef struct {
    char text[256];
} Phrase;

static const eft_tensor *tensor_in(const Checker *checker, const Field *field) {
    return (const eft_tensor *)(checker->arguments + field->offset);
}

static Phrase spell_shape(const eft_tensor *tensor) {
    Phrase phrase = {""};
    for (int axis = 0, length = 0; axis < tensor->rank; axis++)
        length +=
            snprintf(phrase.text + length, 32, axis ? ", %lld" : "%lld", (long long)tensor->shape[axis]);
    return phrase;
}

static Phrase spell_axes(const char *axes) {
    Phrase phrase = {""};
    for (size_t length = 0; *axes && length + 8 < sizeof phrase.text; axes++) {
        const char *spelling = (char[]){*axes, '\0'};
        if (*axes == ' ')
            spelling = ", ";
        else if (*axes == '|')
            spelling = ") or (";
        length += (size_t)snprintf(phrase.text + length, 8, "%s", spelling);
    }
    return phrase;
}

/* The first word of the alternative that has this rank, or NULL. */
static const char *axes_of_rank(const char *axes, int rank) {
    for (const char *next = axes;; axes = ++next) {
        int count = 1;
        for (; *next && *next != '|'; next++)
            count += *next == ' ';
        if (count == rank || !*next)
            return count == rank ? axes : NULL;
    }
}

static const Word *find_word(Checker *checker, Word word) {
    for (const Word *known = checker->words; known < checker->words + checker->word_count; known++)
        if (known->length == word.length && !memcmp(known->text, word.text, (size_t)word.length))
            return known;
    checker->words[checker->word_count] = word;
    return &checker->words[checker->word_count++];
}

static eft_status check_shape(Checker *checker, const Field *field, const eft_tensor *tensor) {
    const char *text = axes_of_rank(field->axes, tensor->rank);
    if (!text)
        return FAIL(EFT_ERROR_ARGUMENT, "%s must have shape (%s), but has shape (%s)", field->name,
                    spell_axes(field->axes).text, spell_shape(tensor).text);
    for (int axis = 0; axis < tensor->rank; axis++) {
        int length = 0;
        while (text[length] && text[length] != ' ' && text[length] != '|')
            length++;
        const Word *word = find_word(
            checker,
            (Word){.text = text, .source = field->name, .length = length, .extent = tensor->shape[axis]});
        if (word->extent != tensor->shape[axis])
            return FAIL(EFT_ERROR_ARGUMENT,
                        "%s must have shape (%s) with %.*s = %lld as in %s, but has shape (%s)", field->name,
                        spell_axes(field->axes).text, length, text, (long long)word->extent, word->source,
                        spell_shape(tensor).text);
        text += length + 1;
    }
    return EFT_OK;
}

static eft_status check_twin(const Checker *checker, const Field *field, const eft_tensor *tensor) {
    const Field *other = checker->fields;
    while (strcmp(other->name, field->twin) != 0)
        other++;
    const eft_tensor *twin = tensor_in(checker, other);
    if (!is_present(tensor) && (!is_present(twin) || field->traits & OPTIONAL))
        return EFT_OK;
    if (is_present(tensor) != is_present(twin))
        return FAIL(EFT_ERROR_ARGUMENT, "%s and %s must be given together", field->name, other->name);
    if (tensor->rank != twin->rank ||
        memcmp(tensor->shape, twin->shape, (size_t)twin->rank * sizeof(int64_t)) != 0)
        return FAIL(EFT_ERROR_ARGUMENT, "%s must have the shape of %s, (%s), but has shape (%s)", field->name,
                    other->name, spell_shape(twin).text, spell_shape(tensor).text);
    return EFT_OK;
}

static bool takes_dtype(const Field *field, eft_dtype dtype) {
    switch (dtype) {
    case EFT_FLOAT32:
    case EFT_FLOAT16:
    case EFT_BFLOAT16: return !(field->traits & INDICES);
    case EFT_INT32:
    case EFT_INT64: return field->traits & INDICES;
    case EFT_INT8: return field->traits & MAY_BE_INT8;
    default: return false;
    }
}

static eft_status check_memory(const Field *field, const eft_tensor *tensor) {
    bool is_empty = false;
    if (!takes_dtype(field, tensor->dtype))
        return FAIL(EFT_ERROR_ARGUMENT, "%s must have dtype %s", field->name,
                    field->traits & INDICES ? "int32 or int64" : "float32, float16 or bfloat16");
    if (tensor->rank < 0 || tensor->rank > EFT_MAX_RANK)
        return FAIL(EFT_ERROR_ARGUMENT, "%s cannot have %d axes", field->name, tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0 || tensor->shape[axis] > INT32_MAX)
            return FAIL(EFT_ERROR_ARGUMENT, "%s has shape (%s), but an extent must be from 0 to 2^31 - 1",
                        field->name, spell_shape(tensor).text);
        is_empty |= !tensor->shape[axis];
    }
    if (is_empty)
        return EFT_OK;
    if (!tensor->data || (uintptr_t)tensor->data % (uintptr_t)dtype_bytes(dtype_of(tensor)))
        return FAIL(EFT_ERROR_ARGUMENT, "the address of %s is null, or not aligned for its dtype",
                    field->name);
    for (int axis = 0; axis < tensor->rank && field->traits & WRITTEN; axis++)
        if (tensor->shape[axis] > 1 && !tensor->strides[axis])
            return FAIL(EFT_ERROR_ARGUMENT, "%s is written to, so its axis %d cannot have stride 0",
                        field->name, axis);
    return EFT_OK;
}

eft_status check_fields(const Field *fields, const void *arguments) {
    Checker checker = {.fields = fields, .arguments = arguments};
    for (const Field *field = checker.fields; field->name; field++) {
        if (field->kind != FIELD_TENSOR)
            continue;
        const eft_tensor *tensor = tensor_in(&checker, field);
        if (is_present(tensor))
            TRY(check_memory(field, tensor));
        if (field->twin)
            TRY(check_twin(&checker, field, tensor));
        else if (is_present(tensor))
            TRY(check_shape(&checker, field, tensor));
        else if (!(field->traits & OPTIONAL))
            return FAIL(EFT_ERROR_ARGUMENT, "%s is required", field->name);
    }
    return EFT_OK;
}
