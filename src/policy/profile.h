/* An agent profile: what one program needs in order to reach its model from inside a sandbox. */
#pragma once

#include "base/buf.h"
#include "policy/api.h"

struct profile {
    char *name; /* NULL if the command has no profile */
    const struct api *api;
    char *package;     /* npm's name for it, or NULL */
    struct strv env;   /* NAME=VALUE */
    char *briefing;    /* the file below the home that the agent shows its model; or NULL */
    struct strv files; /* alternately a path below the sandbox's home, and its contents */
};

/* Loads the profile that is named after the command: the user's own, else cordon's. Describes its error. */
int profile_find(struct profile *profile, const char *command);
/* Replaces each ${NAME} with that variable of `env`. NULL if one is not set. */
char *profile_expand(const char *text, const struct strv *env);
void profile_free(struct profile *profile);
