/* A WAV file is a list of chunks, of which "fmt " describes the samples and "data" holds them. */
#include "formats/wav.h"

#include <string.h>

enum { FORMAT_PCM = 1, FORMAT_FLOAT = 3, FORMAT_EXTENSIBLE = 0xfffe };
enum { RIFF_BYTES = 12, CHUNK_HEADER_BYTES = 8 };

bool is_wav(Bytes file)
{
    return file.length >= RIFF_BYTES && !memcmp(file.data + 8, "WAVE", 4) &&
           (!memcmp(file.data, "RIFF", 4) || !memcmp(file.data, "RF64", 4) ||
            !memcmp(file.data, "RIFX", 4));
}

/* Whether a few whole chunks, such as tags, fill the file from `at` to its end. */
static bool ends_in_chunks(Bytes file, size_t at)
{
    enum { MOST_CHUNKS = 16 };
    for (int i = 0; i < MOST_CHUNKS && at + CHUNK_HEADER_BYTES <= file.length; i++) {
        for (int k = 0; k < 4; k++)
            if (file.data[at + k] < ' ' || file.data[at + k] > '~')
                return false;
        size_t length = load_little(file.data + at + 4, 4);
        at += CHUNK_HEADER_BYTES + length;
        if (at == file.length || (at += length % 2) == file.length)
            return length > 0; /* loud samples can look like a name, and silence like a length */
    }
    return false;
}

/* A program that writes to a pipe, or is stopped, cannot go back to fill in the length, and leaves
 * 0 or a number from near 2^31 up. Its samples reach to the end, or to the chunks that follow. */
static bool is_open_ended(size_t length, size_t left)
{
    return length == 0 || (length > left && length >= 0x7fff0000);
}

static Bytes find_chunk(Context *context, Bytes file, const char *name)
{
    for (size_t at = RIFF_BYTES; at + CHUNK_HEADER_BYTES <= file.length;) {
        const uint8_t *chunk = file.data + at;
        at += CHUNK_HEADER_BYTES;
        size_t length = load_little(chunk + 4, 4), left = file.length - at;
        if (memcmp(chunk, name, 4) != 0) {
            at += length + length % 2;
            continue;
        }
        if (is_open_ended(length, left))
            for (length = 0; length < left && !ends_in_chunks(file, at + length);)
                length++;
        if (length > left)
            fail(context, "the file is cut short: its '%s' chunk needs %zu bytes, but has %zu",
                 name, length, left);
        return (Bytes){file.data + at, length};
    }
    fail(context, "the WAV file has no '%s' chunk", name);
}

/* A writer that states the length of its first block, and is stopped, leaves the rest uncounted. */
static void check_remainder(Context *context, Bytes file, Bytes data)
{
    size_t end = (size_t)(data.data - file.data) + data.length, left = file.length - end;
    if (left > CHUNK_HEADER_BYTES && !ends_in_chunks(file, end) && !ends_in_chunks(file, end + 1) &&
        memcmp(file.data + end, "ID3", 3) != 0 && memcmp(file.data + end, "TAG", 3) != 0)
        warn(context,
             "the WAV header counts %zu bytes of samples, and %zu more follow that are not read. "
             "If they are sound, repair the file with `sox --ignore-length IN.wav OUT.wav`",
             data.length, left);
}

static double load_sample(const uint8_t *at, int bytes, bool is_float)
{
    uint64_t bits = load_little(at, bytes);
    if (is_float)
        return scalar_load(bytes == 4 ? DTYPE_F32 : DTYPE_F64, &bits, 0).real;
    /* 8-bit samples are offset by half their range, and wider ones are in two's complement. */
    uint64_t half = (uint64_t)1 << (8 * bytes - 1);
    return (double)(bytes == 1 ? bits : bits ^ half) / (double)half - 1;
}

/* The format has a sample fill the top of a wider slot, with zeros below. ALSA's S24_LE fills the
 * bottom instead, with zeros or the sign above. */
static bool fills_bottom_of_slots(Bytes data, int bytes, int slot_bytes)
{
    int spare = slot_bytes - bytes;
    uint64_t ones = ((uint64_t)1 << 8 * spare) - 1;
    bool uses_bottom = false;
    for (size_t at = 0; spare && at + (size_t)slot_bytes <= data.length; at += (size_t)slot_bytes) {
        const uint8_t *slot = data.data + at;
        uint64_t above = load_little(slot + bytes, spare);
        if (above && (above != ones || slot[bytes - 1] < 0x80))
            return false;
        uses_bottom |= load_little(slot, spare) != 0;
    }
    return uses_bottom;
}

Array wav_parse(Context *context, Bytes file)
{
    if (!memcmp(file.data, "RIFX", 4))
        fail(context, "the WAV file is big-endian; convert it, as with `sox IN.wav -L OUT.wav`");
    Bytes format = find_chunk(context, file, "fmt "), data = find_chunk(context, file, "data");
    if (format.length < 16)
        fail(context, "the WAV file's format chunk is cut short");
    int tag = (int)load_little(format.data, 2), channels = (int)load_little(format.data + 2, 2);
    int block_bytes = (int)load_little(format.data + 12, 2);
    int bits = (int)load_little(format.data + 14, 2), bytes = (bits + 7) / 8;
    if (tag == FORMAT_EXTENSIBLE && format.length >= 26)
        tag = (int)load_little(format.data + 24, 2);
    if (tag != FORMAT_PCM && tag != FORMAT_FLOAT)
        fail(context, "the samples are compressed (format %d); save them as PCM or float", tag);
    if (channels == 0 || (tag == FORMAT_PCM ? bytes < 1 || bytes > 4 : bits != 32 && bits != 64))
        fail(context, "cannot read %d channels of %d-bit samples", channels, bits);
    int slot_bytes = block_bytes / channels;
    bool may_be_padded = tag == FORMAT_PCM && bytes > 1;
    if (block_bytes % channels || slot_bytes < bytes || slot_bytes > (may_be_padded ? 4 : bytes))
        fail(context,
             "the WAV header contradicts itself: its block size is %d bytes, but %d channel%s of "
             "%d bits take %d. Save the clip again, as with `sox IN.wav OUT.wav`",
             block_bytes, channels, channels == 1 ? "" : "s", bits, channels * bytes);
    check_remainder(context, file, data);
    if (!fills_bottom_of_slots(data, bytes, slot_bytes))
        bytes = slot_bytes;

    int64_t frames = (int64_t)data.length / block_bytes;
    Array array = array_new(context, DTYPE_F64, 2, (int64_t[]){channels, frames});
    double *samples = array.data;
    for (int64_t i = 0; i < frames * channels; i++)
        samples[i % channels * frames + i / channels] =
            load_sample(data.data + i * slot_bytes, bytes, tag == FORMAT_FLOAT);
    return array;
}
