/* Chooses a launch's stream, and orders it with the streams of the libraries that own its arrays.
 *
 * The CUDA array interface asks two things of a consumer: its work follows what the producer has queued, and
 * the producer's stream waits for that work in turn. Events do both, so the host never waits. */
#include "binding.h"

static void add_stream(Streams *streams, Stream stream) {
    for (int i = 0; i < streams->other_count; i++)
        if (streams->others[i] == stream)
            return;
    if (stream != streams->chosen)
        streams->others[streams->other_count++] = stream;
}

static bool read_stream(PyObject *handle, Stream *stream) {
    *stream = PyLong_AsVoidPtr(handle);
    if (!*stream && PyErr_Occurred())
        return PyErr_Format(PyExc_TypeError, "stream must be a stream's handle, an integer, but it is %R",
                            handle);
    if ((uintptr_t)*stream == LEGACY_STREAM)
        *stream = NULL;
    return true;
}

/* A launch among arrays whose stream is being captured belongs in that graph. */
static void move_into_capture(Streams *streams) {
    for (int i = 0; i < streams->other_count; i++) {
        Stream other = streams->others[i];
        if (is_capturing(streams->device, other)) {
            streams->others[i] = streams->chosen;
            streams->chosen = other;
            return;
        }
    }
}

/* A captured launch does not run now, and the driver forbids it any tie to work outside its graph. */
static void drop_uncaptured(Streams *streams) {
    int kept = 0;
    for (int i = 0; i < streams->other_count; i++)
        if (is_capturing(streams->device, streams->others[i]))
            streams->others[kept++] = streams->others[i];
    streams->other_count = kept;
}

static void gather_streams(const Arguments *arguments, Streams *streams) {
    Stream current = streams->chosen;
    bool is_chosen = current || arguments->stream;
    bool uses_current = false;
    for (int i = 0; i < arguments->count; i++) {
        const Origin *origin = &arguments->origins[i];
        if (!origin->has_stream) {
            uses_current |= origin->object != NULL;
            continue;
        }
        if (!is_chosen)
            streams->chosen = origin->stream;
        is_chosen = true;
        add_stream(streams, origin->stream);
    }
    /* An array that names no stream, such as torch's, lives on the current one. */
    if (uses_current)
        add_stream(streams, current);
}

bool choose_streams(const Arguments *arguments, Device *device, Streams *streams) {
    streams->device = device;
    streams->chosen = NULL;
    streams->other_count = 0;
    if (!device->has_streams)
        return true;
    bool is_found = arguments->stream ? read_stream(arguments->stream, &streams->chosen)
                                      : find_current_stream(device, &streams->chosen);
    if (!is_found)
        return false;
    gather_streams(arguments, streams);
    if (!streams->other_count)
        return true;
    if (!arguments->stream && !is_capturing(device, streams->chosen))
        move_into_capture(streams);
    if (is_capturing(device, streams->chosen))
        drop_uncaptured(streams);
    return true;
}

eft_status follow_other_streams(const Streams *streams) {
    for (int i = 0; i < streams->other_count; i++)
        TRY(streams->device->backend->order_streams(streams->device, streams->others[i], streams->chosen));
    return EFT_OK;
}

eft_status lead_other_streams(const Streams *streams) {
    for (int i = 0; i < streams->other_count; i++)
        TRY(streams->device->backend->order_streams(streams->device, streams->chosen, streams->others[i]));
    return EFT_OK;
}
