/* The reader of each kind of model file. import_model() chooses one, and verifies its program. */
#ifndef INGOT_IMPORT_FORMATS_H
#define INGOT_IMPORT_FORMATS_H

#include "formats/zip_file.h"
#include "import/import.h"

enum { INGOT_FILE_VERSION = 1 }; /* the newest format of .ingot files */

/* `folder` is the archive's top folder, with its slash, or is empty. */
Model import_pt2(Context *context, ZipFile *archive, const char *folder, const char *path,
                 ImportOptions options);
Model import_ingot_file(Context *context, ZipFile *archive);
Model import_onnx(Context *context, const char *path, ImportOptions options);
Model import_tflite(Context *context, const char *path, ImportOptions options);

/* Refuses a file, and gives the command that converts it. */
NORETURN void fail_and_suggest_conversion(Context *context, const char *path, const char *what);

#endif
