/* The file of `--tune`: a line for each measured choice. docs/tuning.md has the format. */
#ifndef INGOT_EXECUTE_TUNING_FILE_H
#define INGOT_EXECUTE_TUNING_FILE_H

#include "support/files.h"
#include "support/table.h"
#include "support/text.h"

typedef struct {
    const char *text;         /* without its end of line */
    const char *key, *answer; /* NULL unless it is an entry */
    int number;
} TuningLine;

typedef LIST(TuningLine) TuningLines;

typedef struct TuningFile {
    Context *context;
    const char *path;
    bool exists;
    TuningLines lines, added;
    Table *answers;   /* of both, by key */
    Outputs *outputs; /* once it is going to be written */
    FILE *stream;
} TuningFile;

/* A file that does not exist is empty. Warns of lines that cannot be read, and fails if the whole
 * is not a tuning file. */
TuningFile *tuning_file_read(Context *context, const char *path);

/* The line that gave this key's answer, or 0. */
int tuning_file_line(const TuningFile *file, const char *key);
/* The CPUs that have entries, each once. */
StringList tuning_file_cpus(const TuningFile *file);

/* Fails unless the file can be replaced, which is better known before measuring than after. */
void tuning_file_prepare(TuningFile *file);
void tuning_file_add(TuningFile *file, const char *key, const char *answer, const char *comment);
/* Replaces the file, if it is new or something was added. */
void tuning_file_save(TuningFile *file);

#endif
