/* Reads the small pieces of the text form: marks, words, numbers, strings and sizes. Each function
 * skips blanks and comments first, but only scan_blank_lines() passes the end of a line. Whatever
 * does not fit is a fail() that names the line. */
#ifndef INGOT_IR_TEXT_SCANNER_H
#define INGOT_IR_TEXT_SCANNER_H

#include "ir/graph.h"
#include "support/table.h"

/* Of regions, lists and parentheses together. */
enum { MAX_NESTING = 200 };

typedef struct Scanner {
    Context *context;
    const char *what;             /* the text is, for messages */
    const char *start, *at, *end; /* `end` points at a NUL */
    int depth;
    Table *symbols;
    int slot_count; /* the indices that a size may use, and their extents */
    const Size *slots;
    int operator_count; /* in the size that is being read */
} Scanner;

Scanner scanner_new(Context *context, const char *text, size_t length);
NORETURN void scan_fail(const Scanner *s, const char *format, ...) PRINTF_LIKE(2);
void scan_enter(Scanner *s);
void scan_leave(Scanner *s);

char scan_peek(Scanner *s);
void scan_blank_lines(Scanner *s);
/* These two consume what they find. */
bool scan_accept(Scanner *s, char mark);
bool scan_accept_word(Scanner *s, const char *word);
void scan_expect(Scanner *s, char mark);
void scan_expect_word(Scanner *s, const char *word);
/* For `for (i = 0; scan_more(s, i, ']'); i++)` after an opening mark: commas and the closing one.
 */
bool scan_more(Scanner *s, int64_t index, char closing);

/* The position of the next word in a list that ends with NULL. The first gives -1 if it is absent.
 */
int scan_accept_choice(Scanner *s, const char *const *words);
int scan_choice(Scanner *s, const char *const *words, const char *what);
const char *scan_word(Scanner *s);
const char *scan_symbol_name(Scanner *s); /* a word, or as in the loop IR $ and a number */
const char *scan_string(Scanner *s);
const char *scan_string_or_none(Scanner *s);
bool scan_sees_integer(Scanner *s);
int64_t scan_integer(Scanner *s);
int scan_integer_below(Scanner *s, int limit); /* and not negative */
double scan_real(Scanner *s);
DType scan_dtype(Scanner *s);
ElementOp scan_accept_element(Scanner *s); /* or ELEMENT_COUNT */
Size scan_size(Scanner *s);
SizeList scan_sizes(Scanner *s); /* in brackets */

#endif
