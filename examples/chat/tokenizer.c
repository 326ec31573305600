#include "tokenizer.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *bytes;
    size_t length;
    int32_t id;
} Token;

typedef struct {
    int32_t left, right, rank, joined;
} Merge;

struct Tokenizer {
    char *vocabulary; /* the file, with each token decoded where it lies */
    Token *by_id, *by_bytes;
    Merge *merges; /* by their pairs */
    size_t count, merge_count;
};

typedef enum { OTHER, LETTER, NUMBER, SPACE } Class;

static const struct Run {
    uint32_t first, last;
    Class class;
} runs[] = {
#include "unicode_classes.inc"
};

/* Takes the character at *at. A byte that starts none is taken for U+FFFD. */
static uint32_t next_character(const char **at, const char *end)
{
    uint8_t lead = (uint8_t)*(*at)++;
    int more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : lead >= 0xc2;
    if (!more || more > end - *at)
        return lead < 0x80 ? lead : 0xfffd;
    uint32_t code = lead & 0x3fU >> more;
    for (int i = 0; i < more; i++) {
        if (((*at)[i] & 0xc0) != 0x80)
            return 0xfffd;
        code = code << 6 | ((*at)[i] & 0x3f);
    }
    *at += more;
    return code;
}

static int compare_to_run(const void *code, const void *run)
{
    const struct Run *r = run;
    return *(const uint32_t *)code < r->first ? -1 : *(const uint32_t *)code > r->last;
}

static Class next_class(const char **at, const char *end)
{
    uint32_t code = next_character(at, end);
    const struct Run *run =
        bsearch(&code, runs, sizeof runs / sizeof *runs, sizeof *runs, compare_to_run);
    return run ? run->class : OTHER;
}

/* The files spell a printable Latin-1 byte as itself, and the others in turn from U+0100 on. */
static char spelled_byte(uint32_t code)
{
    uint32_t turn = code - 0x100;
    return (char)(code < 0x100 ? code : turn <= ' ' ? turn : turn < 67 ? turn - 33 + 0x7f : 0xad);
}

/* Decodes a token in place, up to the character `stop`, and moves *at past that. */
static Token take_token(char **at, const char *end, char stop)
{
    char *bytes = *at;
    const char *next = *at;
    size_t length = 0;
    while (next < end && *next != stop) {
        next += stop == '"' && *next == '\\' && next + 1 < end;
        bytes[length++] = spelled_byte(next_character(&next, end));
    }
    *at += next - *at + (next < end);
    return (Token){bytes, length, 0};
}

static int compare_tokens(const void *first, const void *second)
{
    const Token *a = first, *b = second;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(a->bytes, b->bytes, a->length);
}

static int compare_merges(const void *first, const void *second)
{
    const Merge *a = first, *b = second;
    return a->left != b->left ? a->left - b->left : a->right - b->right;
}

int32_t tokenizer_find(const Tokenizer *t, const char *bytes, size_t length)
{
    const Token *found =
        bsearch(&(Token){bytes, length, 0}, t->by_bytes, t->count, sizeof(Token), compare_tokens);
    return found ? found->id : -1;
}

const char *tokenizer_bytes(const Tokenizer *t, int64_t token, size_t *length)
{
    *length = t->by_id[token].length;
    return t->by_id[token].bytes;
}

static char *read_file(const char *folder, const char *name)
{
    char path[4096], *text = NULL;
    size_t capacity = 0;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    errno = 0;
    FILE *file = fopen(path, "rb");
    if (!file || getdelim(&text, &capacity, '\0', file) < 0) {
        fprintf(stderr, "%s: %s\n", path, errno ? strerror(errno) : "it is empty");
        free(text);
        text = NULL;
    }
    if (file)
        fclose(file);
    return text;
}

/* {"token": id, ...} */
static bool read_vocabulary(Tokenizer *t)
{
    char *at = t->vocabulary, *end = at + strlen(at);
    size_t found = 0;
    for (; (at = strchr(at, '"')); found++) {
        at++;
        Token token = take_token(&at, end, '"');
        unsigned long id = strtoul(at + strspn(at, ": "), &at, 10);
        if (id >= t->count || t->by_id[id].bytes)
            return false;
        token.id = (int32_t)id;
        t->by_id[id] = t->by_bytes[id] = token;
    }
    qsort(t->by_bytes, t->count, sizeof(Token), compare_tokens);
    return found == t->count;
}

/* A pair on each line, the first to be merged first. */
static bool read_merges(Tokenizer *t, char *at)
{
    const char *end = at + strlen(at);
    if (!strncmp(at, "#version", strlen("#version")))
        take_token(&at, end, '\n');
    for (; at < end && t->merge_count < t->count; t->merge_count++) {
        char *line = at;
        Token left = take_token(&at, end, ' '), right = take_token(&at, end, '\n');
        Merge merge = {tokenizer_find(t, left.bytes, left.length),
                       tokenizer_find(t, right.bytes, right.length), (int32_t)t->merge_count, 0};
        memmove(line + left.length, right.bytes, right.length);
        merge.joined = tokenizer_find(t, line, left.length + right.length);
        if (merge.left < 0 || merge.right < 0 || merge.joined < 0)
            return false;
        t->merges[t->merge_count] = merge;
    }
    qsort(t->merges, t->merge_count, sizeof(Merge), compare_merges);
    return at == end;
}

Tokenizer *tokenizer_open(const char *folder, int32_t count)
{
    Tokenizer *t = malloc(sizeof *t);
    if (!t)
        return NULL;
    size_t n = (size_t)count;
    *t = (Tokenizer){read_file(folder, "vocab.json"),
                     calloc(n, sizeof(Token)),
                     calloc(n, sizeof(Token)),
                     calloc(n, sizeof(Merge)),
                     n,
                     0};
    char *merges = read_file(folder, "merges.txt");
    bool is_whole = t->vocabulary && merges && t->by_id && t->by_bytes && t->merges;
    if (is_whole && !(read_vocabulary(t) && read_merges(t, merges))) {
        fprintf(stderr, "%s: vocab.json and merges.txt are not those of this model\n", folder);
        is_whole = false;
    }
    free(merges);
    if (is_whole)
        return t;
    tokenizer_close(t);
    return NULL;
}

void tokenizer_close(Tokenizer *t)
{
    free(t->vocabulary);
    free(t->by_id);
    free(t->by_bytes);
    free(t->merges);
    free(t);
}

/* A word is an English suffix, or a run of one class with the space before it, or a digit. */
static const char *end_of_word(const char *start, const char *end)
{
    static const char *const suffixes[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++) {
        size_t length = strlen(suffixes[i]);
        if (length <= (size_t)(end - start) && !memcmp(start, suffixes[i], length))
            return start + length;
    }
    const char *last = start, *at = start;
    Class class = next_class(&at, end);
    for (const char *next = at; at < end && class != NUMBER; last = at, at = next) {
        Class following = next_class(&next, end);
        if (following == class)
            continue;
        if (class != SPACE || following == NUMBER)
            break;
        if (last > start || *start != ' ') /* the last of several spaces goes with the next word */
            return last > start ? last : at;
        class = following;
    }
    return at;
}

static size_t encode_word(const Tokenizer *t, const char *at, const char *end, int64_t *tokens)
{
    size_t count = 0;
    for (; at < end; at++)
        count += (tokens[count] = tokenizer_find(t, at, 1)) >= 0;
    for (;;) {
        const Merge *best = NULL;
        for (size_t i = 1; i < count; i++) {
            Merge pair = {(int32_t)tokens[i - 1], (int32_t)tokens[i], 0, 0};
            const Merge *m = bsearch(&pair, t->merges, t->merge_count, sizeof pair, compare_merges);
            best = m && (!best || m->rank < best->rank) ? m : best;
        }
        if (!best)
            return count;
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            bool joins = i + 1 < count && tokens[i] == best->left && tokens[i + 1] == best->right;
            tokens[kept++] = joins ? best->joined : tokens[i];
            i += joins;
        }
        count = kept;
    }
}

size_t tokenizer_encode(const Tokenizer *t, const char *text, size_t length, int64_t *tokens)
{
    size_t count = 0;
    for (const char *end = text + length, *next; text < end; text = next) {
        next = end_of_word(text, end);
        count += encode_word(t, text, next, tokens + count);
    }
    return count;
}
