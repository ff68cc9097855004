#include "compile/source_text.h"

#include "compile/signature.h"

static Datum with_natural_integers(Compiler *compiler, Datum datum) {
    if (datum.kind == DATUM_RUNTIME && !datum.type.is_pointer && is_signed(datum.type.dtype))
        datum.parameter.not_negative = !is_float(datum.type.dtype);
    Datum *items = NEW_ARRAY(compiler, Datum, datum.count);
    for (int i = 0; i < datum.count; i++)
        items[i] = with_natural_integers(compiler, datum.items[i]);
    datum.items = items;
    return datum;
}

void read_source_text(Compiler *compiler, void *context, FrontRequest *front) {
    const SourceText *text = context;
    front->host = open_file_host(compiler, &text->file, text->read_import);
    if (text->print)
        front->host->print = text->print;
    front->kernel = find_file_function(front->host, text->kernel);
    Datum entries = parse_signature(compiler, text->signature, front->host, front->kernel);
    if (text->has_natural_integers)
        entries = with_natural_integers(compiler, entries);
    front->arguments = entries.items;
    front->argument_count = entries.count;
}
