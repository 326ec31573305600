/* The words of the text form that the printer and the parser share, in their enums' order. */
#ifndef INGOT_IR_TEXT_WORDS_H
#define INGOT_IR_TEXT_WORDS_H

/* Each list ends with NULL. */
extern const char *const stage_words[];
extern const char *const port_words[];
extern const char *const check_words[];
extern const char *const format_words[];
extern const char *const fft_words[];
extern const char *const factor_words[];
extern const char *const algorithm_words[];
extern const char *const storage_words[];
extern const char *const space_words[];

#endif
