#include "doctor/reading.h"

#include <stdlib.h>
#include <string.h>

static int compare_places(const void *a, const void *b) {
    const Mention *first = a;
    const Mention *second = b;
    if (first->at != second->at)
        return first->at - second->at;
    return (int)first->subject - (int)second->subject;
}

/* The mentions of one machine agree, but one may say more: "470.82.01" beside "470". */
static void take_version(Version *known, Version mentioned) {
    if (!known->text || strlen(mentioned.text) > strlen(known->text))
        *known = mentioned;
}

static void take_gpu(Compiler *compiler, Observations *facts, Gpu gpu) {
    for (int i = 0; i < facts->gpus.count; i++) {
        Gpu *known = &facts->gpus.items[i];
        if (known->sm != gpu.sm)
            continue;
        if (!known->name)
            known->name = gpu.name;
        return;
    }
    PUSH(compiler, facts->gpus, gpu);
}

static void take_mention(Compiler *compiler, Observations *facts, const Mention *mention) {
    switch (mention->subject) {
    case OF_DRIVER: take_version(&facts->driver, mention->version); break;
    case OF_DRIVER_CUDA: take_version(&facts->driver_cuda, mention->version); break;
    case OF_TORCH: take_version(&facts->torch, mention->version); break;
    case OF_TORCH_CUDA: take_version(&facts->torch_cuda, mention->version); break;
    case OF_TRITON: take_version(&facts->triton, mention->version); break;
    case OF_PTXAS: take_version(&facts->ptxas, mention->version); break;
    case OF_GPU: take_gpu(compiler, facts, mention->gpu); break;
    case OF_SYMPTOM: facts->symptoms[mention->symptom] = mention->evidence; break;
    case OF_ERROR: facts->has_error = true; break;
    case OF_COMPLAINT: facts->has_complaint = true; break;
    }
}

void read_pasted_facts(Compiler *compiler, const char *bytes, size_t size, Observations *facts) {
    Paste paste = read_paste(compiler, bytes, size);
    Mentions mentions = {0};
    mark_listings(&paste);
    find_symptoms(&paste, &mentions);
    find_trouble(&paste, &mentions);
    mark_asides(&paste, mentions.count > 0);
    find_versions(&paste, &mentions);
    find_gpus(&paste, &mentions);

    if (mentions.count) {
        qsort(mentions.items, (size_t)mentions.count, sizeof(Mention), compare_places);
        keep_failing_machine(&paste, &mentions, facts);
    }
    for (int i = 0; i < mentions.count; i++)
        take_mention(compiler, facts, &mentions.items[i]);
    read_circumstances(&paste, facts);
    close_paste(&paste);
}

void read_error_message(Compiler *compiler, const char *message, Observations *facts) {
    Paste paste = read_paste(compiler, message, strlen(message));
    Mentions mentions = {0};
    find_symptoms(&paste, &mentions);
    for (int i = 0; i < mentions.count; i++)
        take_mention(compiler, facts, &mentions.items[i]);
    facts->has_error = true;
    close_paste(&paste);
}
