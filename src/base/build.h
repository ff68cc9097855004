/* Which eft this is. The build generates these, and eft_version. */
#ifndef EFT_BASE_BUILD_H
#define EFT_BASE_BUILD_H

/* A digest of the sources that the library was built from. */
extern const char eft_build_id[];

#endif
