/* How messages and reports word amounts, places in the model and buffers. */
#ifndef INGOT_LIBRARY_DESCRIBE_H
#define INGOT_LIBRARY_DESCRIBE_H

#include "lower/lower.h"

/* Such as "4.8 MB". */
const char *bytes_text(Context *context, int64_t bytes);
/* Such as "encoder.fc (model.py:41)", or empty. A file's folder is left out. */
const char *location_text(Context *context, const Location *location);
/* `what`, and where it is from if that is known. */
const char *described(Context *context, const char *what, const Location *source);
const char *allocation_text(Context *context, const Allocation *allocation);
/* Of its main operation; may be NULL. */
const Location *step_source(const Step *step);

#endif
