/* Answers each line of standard input, and prints the tokens as they come:
 *
 *     chat FOLDER [--threads N] [--temperature T] [--top-p P] [--seed N]
 *
 * FOLDER holds the tokenizer's files. */
#include "decoder.h"
#include "ingot_pool.h"
#include "slots.h"
#include "tokenizer.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_THREADS = 16, LONGEST_ANSWER = SLOTS / 4, LONGEST_LINE = 16 * SLOTS };

static const char system_turn[] =
    "system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face";

static INGOT_ALIGNED unsigned char arena[DECODER_ARENA_BYTES_FOR(MOST_THREADS)];
static INGOT_ALIGNED unsigned char state[DECODER_STATE_BYTES];
static float logits[DECODER_PREFILL_OUTPUT_COUNT];

typedef struct {
    IngotContext context;
    Tokenizer *tokenizer;
    int64_t turn_start, turn_end; /* special tokens */
    float temperature, top_p;
    size_t cached;                              /* tokens that the model has read */
    int64_t unread[LONGEST_LINE + SLOTS + 256]; /* and those that it has yet to */
    size_t unread_count;
} Chat;

static void check(const Chat *chat, IngotStatus status)
{
    if (status == INGOT_OK)
        return;
    fprintf(stderr, "chat: %s\n", decoder_error_text(&chat->context));
    exit(1);
}

static void add_token(Chat *chat, int64_t token)
{
    chat->unread[chat->unread_count++] = token;
}

static void add_text(Chat *chat, const char *text)
{
    chat->unread_count +=
        tokenizer_encode(chat->tokenizer, text, strlen(text), chat->unread + chat->unread_count);
}

static void end_turn(Chat *chat)
{
    add_token(chat, chat->turn_end);
    add_text(chat, "\n");
}

/* A turn's text starts with its role and a newline. */
static void begin_turn(Chat *chat, const char *text)
{
    add_token(chat, chat->turn_start);
    add_text(chat, text);
}

static void start_afresh(Chat *chat)
{
    uint64_t seed = chat->context.seed;
    check(chat, decoder_reset(&chat->context));
    chat->context.seed = seed;
    chat->cached = chat->unread_count = 0;
    begin_turn(chat, system_turn);
    end_turn(chat);
}

/* False if that leaves no room for an answer. */
static bool ask(Chat *chat, const char *turn)
{
    begin_turn(chat, turn);
    end_turn(chat);
    begin_turn(chat, "assistant\n");
    return chat->cached + chat->unread_count + LONGEST_ANSWER <= SLOTS;
}

/* Runs the model on the unread tokens, which leaves the logits of the next one. */
static void read_tokens(Chat *chat)
{
    for (size_t at = 0, count; at < chat->unread_count; at += count) {
        count = chat->unread_count - at;
        count = count < DECODER_PREFILL_TOKENS_MAX ? count : DECODER_PREFILL_TOKENS_MAX;
        const int64_t *ids = chat->unread + at;
        check(chat, count == 1 ? decoder_run_step(&chat->context, ids, logits)
                               : decoder_run_prefill(&chat->context, (int64_t)count, ids, logits));
    }
    chat->cached += chat->unread_count;
    chat->unread_count = 0;
}

static void answer(Chat *chat)
{
    for (int i = 0; i < LONGEST_ANSWER; i++) {
        read_tokens(chat);
        int64_t token;
        check(chat,
              decoder_run_sample(&chat->context, logits, &chat->temperature, &chat->top_p, &token));
        if (token == chat->turn_end)
            break;
        size_t length;
        const char *bytes = tokenizer_bytes(chat->tokenizer, token, &length);
        fwrite(bytes, 1, length, stdout);
        fflush(stdout);
        add_token(chat, token);
    }
    end_turn(chat);
    putchar('\n');
    fflush(stdout);
}

static void converse(Chat *chat)
{
    static char turn[LONGEST_LINE] = "user\n";
    size_t role = strlen(turn), capacity = 0;
    char *line = NULL;
    start_afresh(chat);
    while (fputs(isatty(STDIN_FILENO) ? "> " : "", stderr), getline(&line, &capacity, stdin) >= 0) {
        size_t length = strlen(line);
        while (length && strchr("\r\n", line[length - 1]))
            length--;
        if (!length)
            continue;
        bool fits = role + length < sizeof turn;
        if (fits) {
            snprintf(turn + role, length + 1, "%s", line);
            fits = ask(chat, turn);
        }
        if (!fits && chat->cached && role + length < sizeof turn) {
            fputs("chat: the conversation is full, and starts afresh\n", stderr);
            start_afresh(chat);
            fits = ask(chat, turn);
        }
        if (fits) {
            answer(chat);
        } else {
            fputs("chat: that is too long, and the conversation starts afresh\n", stderr);
            start_afresh(chat);
        }
    }
    free(line);
}

static _Noreturn void usage(void)
{
    fprintf(stderr,
            "usage: chat FOLDER [--threads 1..%d] [--temperature 0..100] [--top-p 0..1] "
            "[--seed N]\n",
            MOST_THREADS);
    exit(2);
}

static double number_within(const char *text, double low, double high)
{
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || !(number >= low && number <= high))
        usage();
    return number;
}

int main(int argc, char **argv)
{
    static Chat chat = {.temperature = 0.3F, .top_p = 0.9F};
    if (!decoder_cpu_supported()) {
        fputs("chat: this CPU lacks instructions that the model was compiled for\n", stderr);
        return 1;
    }
    check(&chat, decoder_init(&chat.context, arena, sizeof arena));
    chat.context.state = state;
    chat.context.state_bytes = sizeof state;
    chat.context.seed = (uint64_t)time(NULL);
    int threads = 1;
    if (argc % 2 || argv[1][0] == '-')
        usage();
    for (int i = 2; i < argc; i += 2) {
        if (!strcmp(argv[i], "--threads"))
            threads = (int)number_within(argv[i + 1], 1, MOST_THREADS);
        else if (!strcmp(argv[i], "--temperature"))
            chat.temperature = (float)number_within(argv[i + 1], 0, 100);
        else if (!strcmp(argv[i], "--top-p"))
            chat.top_p = (float)number_within(argv[i + 1], 0, 1);
        else if (!strcmp(argv[i], "--seed"))
            chat.context.seed = (uint64_t)number_within(argv[i + 1], 0, 0x1p53);
        else
            usage();
    }
    chat.tokenizer = tokenizer_open(argv[1], sizeof logits / sizeof *logits);
    if (!chat.tokenizer)
        return 1;
    chat.turn_start = tokenizer_find(chat.tokenizer, "<|im_start|>", strlen("<|im_start|>"));
    chat.turn_end = tokenizer_find(chat.tokenizer, "<|im_end|>", strlen("<|im_end|>"));
    if (chat.turn_start < 0 || chat.turn_end < 0) {
        fputs("chat: the vocabulary lacks <|im_start|> or <|im_end|>\n", stderr);
        return 1;
    }
    IngotPool *pool = ingot_pool_create(&chat.context, threads); /* or else one thread */
    converse(&chat);
    ingot_pool_destroy(pool);
    tokenizer_close(chat.tokenizer);
    return 0;
}
