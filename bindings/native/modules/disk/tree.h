// Blocking work on folders. Calls return 0 or an errno.
#pragma once

#include <dirent.h>

// The name of the next entry but "." and "..". NULL at the end, with errno 0, or on failure.
const char *tree_next_name(DIR *folder);

// Makes the folder and any that are missing above it. `path` is changed meanwhile.
int tree_make(char *path);

// Removes `path`, which must not end in a slash, and all under it. It follows no link, even
// one that takes a folder's place meanwhile.
int tree_remove(const char *path);
