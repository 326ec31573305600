/* Static archives, as `ar` writes them. */
#ifndef INGOT_FORMATS_ARCHIVE_H
#define INGOT_FORMATS_ARCHIVE_H

#include "formats/image.h"
#include "support/text.h"

typedef struct ArchiveMember {
    const char *name;
    Image contents;
    StringList exports; /* for the index */
} ArchiveMember;

typedef LIST(ArchiveMember) ArchiveMemberList;

Image archive_of(Context *context, ArchiveMemberList members, bool is_bsd);

#endif
