/* SmolLM2's tokenizer: GPT-2's byte-level BPE, with each digit a word of its own. */
#ifndef CHAT_TOKENIZER_H
#define CHAT_TOKENIZER_H

#include <stddef.h>
#include <stdint.h>

typedef struct Tokenizer Tokenizer;

/* Reads vocab.json and merges.txt, for a model of `count` tokens. On failure it says why on
 * standard error, and gives NULL. */
Tokenizer *tokenizer_open(const char *folder, int32_t count);
void tokenizer_close(Tokenizer *tokenizer);

/* Writes at most `length` tokens, and gives their number. The text is UTF-8, and nothing in it is
 * taken for a special token. A byte that the vocabulary lacks is left out. */
size_t tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t length,
                        int64_t *tokens);

/* The token with exactly these bytes, special ones included, or -1. */
int32_t tokenizer_find(const Tokenizer *tokenizer, const char *bytes, size_t length);

/* A token's bytes, which may be only a part of a character. */
const char *tokenizer_bytes(const Tokenizer *tokenizer, int64_t token, size_t *length);

#endif
