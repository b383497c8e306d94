/* What a sandbox sees of the host. Apart from the project and its git directory, each thing appears at its
 * path on the host. */
#pragma once

#include "base/buf.h"

#define SANDBOX_WORKSPACE "/workspace"
#define SANDBOX_USER "agent"
#define SANDBOX_HOME "/home/" SANDBOX_USER
#define SANDBOX_ID 1000
#define SANDBOX_ACCOUNT SANDBOX_USER ":x:1000:1000::" SANDBOX_HOME ":/bin/bash\n"
#define SANDBOX_GROUP SANDBOX_USER ":x:1000:\n"
#define SANDBOX_HOSTS "127.0.0.1 localhost cordon\n::1 localhost ip6-localhost\n"
#define SANDBOX_OUT "/out"
#define SANDBOX_IN "/in"
#define SANDBOX_NOTES "/run/cordon" /* the files that cordon writes for the sandbox */
#define SANDBOX_BRIEFING SANDBOX_NOTES "/role.md"
#define SANDBOX_GIT SANDBOX_NOTES "/git"

enum view_kind {
    VIEW_SYSTEM,
    VIEW_TOOLCHAIN,
    VIEW_GRANT,
    /* Only these can be written, and then only in a layer above the host's files. */
    VIEW_GIT, /* the project's git directory, if that lies outside it; added last, after layout_finish */
    VIEW_WORKSPACE,
};

struct view {
    char *path; /* with links resolved */
    enum view_kind kind;
    bool is_directory;
};

struct layout {
    struct view *views;
    size_t count;
    struct strv links; /* alternately a path and its target */

    const char *tree; /* a snapshot's directory, or NULL */
    bool is_setup;    /* the command is root inside, and can write all of the tree */
    bool has_home;    /* the tree has files for the home */
};

/* Starts with the project. */
void layout_init(struct layout *layout, const char *project);
void layout_add_system(struct layout *layout);
void layout_free(struct layout *layout);

/*
 * Resolves an absolute path as the host would, and notes each link on the way, so that the same path
 * leads to the same place inside. Returns NULL, with errno, if it leads nowhere.
 */
char *layout_follow(struct layout *layout, const char *path);
void layout_add_view(struct layout *layout, const char *path, enum view_kind kind, bool is_directory);
void layout_add_link(struct layout *layout, const char *path, const char *target);
bool layout_has_git(const struct layout *layout);
/* Where the sandbox has it. */
const char *view_place(const struct view *view);
/* Whether `path` is inside a view that appears at its own path. */
bool layout_covers(const struct layout *layout, const char *path);
/* Whether something mounted at `path` would collide with the sandbox's own directories. */
bool layout_is_reserved(const char *path);
/* Whether `path` is in one of the parts of the host's /etc that every sandbox has. */
bool layout_borrows(const char *path);
/* Adds those parts' names. */
void layout_list_borrowed(struct strv *names);
/* Drops what is redundant, and puts the workspace first and parents before children. */
void layout_finish(struct layout *layout);
