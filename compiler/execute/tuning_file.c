/* Reads and rewrites a tuning file. Lines that are not replaced stay as they are, in their order,
 * so a file can serve several models and CPUs, hold comments, and be merged like source code. */
#include "execute/tuning_file.h"

#include "cost/tuning.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define HEADING "ingot tuning "

enum { VERSION = 1, LARGEST_BYTES = 64 << 20, MOST_WARNINGS = 5, HASH_DIGITS = 12 };

/* What comes before any comment, with single spaces between its words. */
static char *words_of(Context *context, const char *line)
{
    char *words = format_string(context, "%s", line), *end = words;
    for (const char *at = line; *at && *at != '#'; at++) {
        if (*at != ' ' && *at != '\t')
            *end++ = *at;
        else if (end > words && end[-1] != ' ')
            *end++ = ' ';
    }
    end[end > words && end[-1] == ' ' ? -1 : 0] = '\0';
    return words;
}

/* CPU KIND HASH ANSWER... */
static bool parse_entry(char *words, TuningLine *line)
{
    const char *kind = strchr(words, ' ');
    for (int i = 0; kind && i < TUNE_KIND_COUNT; i++) {
        size_t length = strlen(question_words[i]);
        if (strncmp(kind + 1, question_words[i], length) != 0 || kind[1 + length] != ' ')
            continue;
        char *hash = words + (kind - words) + length + 2;
        if (strspn(hash, "0123456789abcdef") != HASH_DIGITS || hash[HASH_DIGITS] != ' ')
            return false;
        hash[HASH_DIGITS] = '\0';
        line->key = words;
        line->answer = hash + HASH_DIGITS + 1;
        return true;
    }
    return false;
}

static void check_heading(const TuningFile *file, const char *words)
{
    if (strncmp(words, HEADING, strlen(HEADING)) != 0)
        fail(file->context,
             "%s is not a tuning file, which starts with the line '" HEADING
             "%d'. Name another file for --tune, or one that does not exist yet",
             file->path, VERSION);
    if (strcmp(words + strlen(HEADING), format_string(file->context, "%d", VERSION)) != 0)
        fail(file->context,
             "%s is a tuning file of version '%.20s', but this release reads version %d. Use a "
             "later release, or measure again into a new file",
             file->path, words + strlen(HEADING), VERSION);
}

static char *read_text(TuningFile *file)
{
    Context *context = file->context;
    struct stat status;
    file->exists = stat(file->path, &status) == 0;
    if (!file->exists && errno == ENOENT)
        return format_string(context, "%s", "");
    if (file->exists && status.st_size > LARGEST_BYTES)
        fail(context, "%s is not a tuning file, which has at most %d MiB", file->path,
             LARGEST_BYTES >> 20);
    Bytes bytes = file_read(context, file->path);
    char *text = duplicate(context, bytes.data, bytes.length + 1, 1);
    if (!strncmp(text, "\xff\xfe", 2) || !strncmp(text, "\xfe\xff", 2))
        fail(context, "%s is in UTF-16. Save it as UTF-8", file->path);
    for (size_t i = 0; i < bytes.length; i++) /* which damages only its own line */
        text[i] = (char)(text[i] ? text[i] : '?');
    return text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3);
}

/* Keeps the lines that mean something: the heading, comments, and the first entry of each key. */
static TuningFile *parse(Context *context, const char *path, int warnings)
{
    TuningFile *file = NEW(context, TuningFile);
    *file = (TuningFile){.context = context, .path = path, .answers = table_new(context)};
    bool has_heading = false;
    char *rest = read_text(file);
    for (int number = 1; *rest; number++) {
        TuningLine line = {.text = rest, .number = number};
        char *end = rest + strcspn(rest, "\r\n");
        rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        char *words = words_of(context, line.text);
        if (*words && !has_heading) {
            check_heading(file, words);
            has_heading = true;
        } else if (*words && !parse_entry(words, &line)) {
            if (warnings-- > 0)
                warn(context, "%s:%d is ignored, since it is not 'CPU KIND KEY CHOICE'", path,
                     number);
            continue;
        }
        const char *earlier = line.key ? table_get_string(file->answers, line.key) : NULL;
        if (earlier && strcmp(earlier, line.answer) != 0 && warnings-- > 0)
            warn(context, "%s:%d is ignored, since line %d has another choice for the same key",
                 path, number, tuning_file_line(file, line.key));
        if (line.key && !earlier)
            table_set_string(file->answers, line.key, line.answer);
        if (!earlier)
            PUSH(context, file->lines, line);
    }
    if (!has_heading)
        PUSH(context, file->lines,
             (TuningLine){.text = format_string(
                              context, HEADING "%d  # CPU KIND KEY CHOICE, from --tune", VERSION)});
    return file;
}

TuningFile *tuning_file_read(Context *context, const char *path)
{
    return parse(context, path, MOST_WARNINGS);
}

int tuning_file_line(const TuningFile *file, const char *key)
{
    for (int i = 0; i < file->lines.count; i++)
        if (file->lines.items[i].key && !strcmp(file->lines.items[i].key, key))
            return file->lines.items[i].number;
    return 0;
}

StringList tuning_file_cpus(const TuningFile *file)
{
    StringList cpus = {0};
    Table *seen = table_new(file->context);
    for (int i = 0; i < file->lines.count; i++) {
        const char *key = file->lines.items[i].key;
        size_t length = key ? strcspn(key, " ") : 0;
        if (!key || table_get(seen, key, length))
            continue;
        table_set(seen, key, length, key);
        PUSH(file->context, cpus, format_string(file->context, "%.*s", (int)length, key));
    }
    return cpus;
}

/* A link to the file stays a link. */
void tuning_file_prepare(TuningFile *file)
{
    if (file->outputs)
        return;
    char *real = realpath(file->path, NULL);
    context_defer(file->context, free, real);
    file->outputs = outputs_new(file->context);
    file->stream = outputs_open(file->outputs, real ? real : file->path);
}

void tuning_file_add(TuningFile *file, const char *key, const char *answer, const char *comment)
{
    Context *context = file->context;
    char *text = format_string(context, "%s %s  # %s", key, answer, comment);
    for (char *at = text; *at; at++) /* a comment holds names from the model */
        *at = (char)((unsigned char)*at < ' ' ? '?' : *at);
    TuningLine line = {text, format_string(context, "%s", key),
                       format_string(context, "%s", answer), 0};
    PUSH(context, file->added, line);
    table_set_string(file->answers, line.key, line.answer);
}

/* The file is read again, since a build may meanwhile have tuned another model into it. */
void tuning_file_save(TuningFile *file)
{
    if (file->exists && !file->added.count)
        return;
    tuning_file_prepare(file);
    const TuningFile *now = parse(file->context, file->path, 0);
    Table *unwritten = table_new(file->context);
    for (int i = 0; i < file->added.count; i++)
        table_set_string(unwritten, file->added.items[i].key, file->added.items[i].text);
    for (int i = 0; i < now->lines.count + file->added.count; i++) {
        bool is_old = i < now->lines.count;
        TuningLine line = is_old ? now->lines.items[i] : file->added.items[i - now->lines.count];
        const char *newer = line.key ? table_get_string(unwritten, line.key) : NULL;
        if (newer)
            table_set_string(unwritten, line.key, NULL);
        if (newer || is_old)
            fprintf(file->stream, "%s\n", newer ? newer : line.text);
    }
    outputs_commit(file->outputs);
    file->exists = true;
    file->added.count = 0;
}
