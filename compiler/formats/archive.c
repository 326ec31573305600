/* Writes the static archive, with a symbol index and with no dates or owners. Apple's linker reads
 * the BSD format, and all others the GNU one. */
#include "formats/archive.h"

#include <string.h>

enum { MEMBER_HEADER_BYTES = 60, BSD_ALIGNMENT = 8 };
#define LARGEST_MEMBER_BYTES 9999999999 /* a header has ten digits for the size */

static const char magic[] = "!<arch>\n";

static Image whole(Context *context, const void *data, size_t bytes)
{
    Image image = {0};
    image_append(context, &image, data, bytes);
    return image;
}

/* In the BSD format a name comes before the contents, and is padded so that they are aligned. */
static void append_member(Context *context, Image *archive, const char *name, Image contents,
                          bool is_bsd)
{
    int64_t name_bytes = 0, length = (int64_t)strlen(name);
    if (is_bsd) {
        name_bytes =
            round_up(MEMBER_HEADER_BYTES + length + 1, BSD_ALIGNMENT) - MEMBER_HEADER_BYTES;
        image_align(&contents, BSD_ALIGNMENT);
    }
    if (contents.bytes > LARGEST_MEMBER_BYTES - name_bytes)
        fail(context, "the weights are too large for an archive; add --weights-file");
    const char *field = is_bsd ? format_string(context, "#1/%d", (int)name_bytes) : name;
    const char *header = format_string(context, "%-16s%-12d%-6d%-6d%-8d%-10lld`\n", field, 0, 0, 0,
                                       644, (long long)name_bytes + contents.bytes);
    image_append(context, archive, header, MEMBER_HEADER_BYTES);
    if (is_bsd)
        image_append_segments(context, archive, whole(context, name, (size_t)length).segments,
                              name_bytes);
    image_append_segments(context, archive, contents.segments, contents.bytes);
    if (archive->bytes % 2)
        image_append(context, archive, "\n", 1);
}

static void append_word(Text *text, int64_t value, bool is_big_endian)
{
    if (value > UINT32_MAX)
        fail(text->context, "the archive would be over 4 GB; compile for fewer targets");
    uint32_t word = is_big_endian ? __builtin_bswap32((uint32_t)value) : (uint32_t)value;
    text_append(text, &word, sizeof word);
}

static Text symbol_index(Context *context, ArchiveMemberList list, const int64_t *offsets,
                         int64_t start, bool is_bsd)
{
    Text entries = text_new(context), names = text_new(context);
    int count = 0;
    for (int m = 0; m < list.count; m++) {
        const StringList *exports = &list.items[m].exports;
        for (int i = 0; i < exports->count; i++, count++) {
            if (is_bsd)
                append_word(&entries, (int64_t)names.length, false);
            append_word(&entries, start + offsets[m], !is_bsd);
            text_print(&names, "%s%s", is_bsd ? "_" : "", exports->items[i]);
            text_append(&names, "", 1);
        }
    }
    while (names.length % BSD_ALIGNMENT)
        text_append(&names, "", 1);
    Text index = text_new(context);
    append_word(&index, is_bsd ? (int64_t)entries.length : count, !is_bsd);
    text_append(&index, entries.data, entries.length);
    if (is_bsd)
        append_word(&index, (int64_t)names.length, false);
    text_append(&index, names.data, names.length);
    return index;
}

/* The magic, the index and the GNU format's long names. Its size does not depend on `start`. */
static Image front_matter(Context *context, ArchiveMemberList list, const int64_t *offsets,
                          int64_t start, const Text *long_names, bool is_bsd)
{
    Image front = whole(context, magic, strlen(magic));
    Text index = symbol_index(context, list, offsets, start, is_bsd);
    append_member(context, &front, is_bsd ? "__.SYMDEF" : "/",
                  whole(context, index.data, index.length), is_bsd);
    if (!is_bsd)
        append_member(context, &front, "//", whole(context, long_names->data, long_names->length),
                      false);
    return front;
}

Image archive_of(Context *context, ArchiveMemberList list, bool is_bsd)
{
    int64_t *offsets = NEW_ARRAY(context, int64_t, list.count);
    Text long_names = text_new(context);
    Image members = {0};
    for (int i = 0; i < list.count; i++) {
        const ArchiveMember *member = &list.items[i];
        const char *name =
            is_bsd ? member->name : format_string(context, "/%zu", long_names.length);
        text_print(&long_names, "%s/\n%s", member->name, strlen(member->name) % 2 ? "\n" : "");
        offsets[i] = members.bytes;
        append_member(context, &members, name, member->contents, is_bsd);
    }
    int64_t start = front_matter(context, list, offsets, 0, &long_names, is_bsd).bytes;
    Image archive = front_matter(context, list, offsets, start, &long_names, is_bsd);
    image_append_segments(context, &archive, members.segments, members.bytes);
    return archive;
}
