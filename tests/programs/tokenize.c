/* Prints the chat example's tokens for each text on standard input, which a 0 byte ends. */
#include "tokenizer.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    Tokenizer *tokenizer =
        argc == 3 ? tokenizer_open(argv[1], (int32_t)strtol(argv[2], NULL, 10)) : NULL;
    if (!tokenizer)
        return 1;
    char *text = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getdelim(&text, &capacity, '\0', stdin)) > 0;) {
        int64_t *tokens = malloc((size_t)length * sizeof *tokens);
        size_t count = tokenizer_encode(tokenizer, text, (size_t)length - 1, tokens);
        for (size_t i = 0; i < count; i++)
            printf("%d ", (int)tokens[i]);
        putchar('\n');
        free(tokens);
    }
    free(text);
    tokenizer_close(tokenizer);
    return 0;
}
