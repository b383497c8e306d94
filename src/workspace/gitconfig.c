#include "workspace/gitconfig.h"

#include "base/fd.h"
#include "base/path.h"

#include <ctype.h>

/* A walk over the settings in one file. Section and key are in lower case. */
struct cursor {
    const char *at, *end;
    struct buf section, subsection, key, value, comments;
    bool has_value;
    bool malformed;
};

static void cursor_free(struct cursor *cursor)
{
    buf_free(&cursor->section);
    buf_free(&cursor->subsection);
    buf_free(&cursor->key);
    buf_free(&cursor->value);
    buf_free(&cursor->comments);
}

static struct cursor cursor_over(const char *text, size_t length)
{
    size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return (struct cursor){.at = text + mark, .end = text + length};
}

/* The end of the text reads as a newline. */
static char peek(const struct cursor *cursor)
{
    if (cursor->at == cursor->end)
        return '\n';
    return *cursor->at;
}

static char take(struct cursor *cursor)
{
    if (cursor->end - cursor->at >= 2 && cursor->at[0] == '\r' && cursor->at[1] == '\n')
        cursor->at++;
    char c = peek(cursor);
    cursor->at += cursor->at < cursor->end;
    return c;
}

static void skip_blanks(struct cursor *cursor)
{
    while (peek(cursor) == ' ' || peek(cursor) == '\t' || peek(cursor) == '\r')
        cursor->at++;
}

static void read_comment(struct cursor *cursor)
{
    char c;
    do {
        c = take(cursor);
        buf_putc(&cursor->comments, (char)(c ?: ' '));
    } while (c != '\n');
}

static void read_word(struct cursor *cursor, struct buf *word)
{
    buf_resize(word, 0);
    while (isalnum((unsigned char)peek(cursor)) || peek(cursor) == '-' || peek(cursor) == '.')
        buf_putc(word, (char)tolower((unsigned char)take(cursor)));
}

static bool read_header(struct cursor *cursor)
{
    read_word(cursor, &cursor->section);
    buf_resize(&cursor->subsection, 0);
    skip_blanks(cursor);
    if (peek(cursor) == '"') {
        cursor->at++;
        for (char c; (c = take(cursor)) != '"';) {
            if (c == '\\')
                c = take(cursor);
            if (c == '\n')
                return false;
            buf_putc(&cursor->subsection, c);
        }
    }
    return take(cursor) == ']';
}

static bool read_value(struct cursor *cursor)
{
    size_t kept = 0; /* without trailing blanks */
    bool quoted = false;
    skip_blanks(cursor);
    for (char c; (c = take(cursor)) != '\n';) {
        if (!quoted && (c == '#' || c == ';')) {
            read_comment(cursor);
            break;
        }
        bool blank = !quoted && isspace((unsigned char)c);
        if (c == '"') {
            quoted = !quoted;
        } else if (c != '\\') {
            buf_putc(&cursor->value, c);
        } else if ((c = take(cursor)) != '\n') {
            buf_putc(&cursor->value, (char)(c == 'n' ? '\n' : c == 't' ? '\t' : c == 'b' ? '\b' : c));
        }
        kept = blank ? kept : cursor->value.length;
    }
    buf_resize(&cursor->value, kept);
    return !quoted;
}

static bool next_setting(struct cursor *cursor)
{
    while (cursor->at < cursor->end && !cursor->malformed) {
        char c = peek(cursor);
        if (isalpha((unsigned char)c)) {
            read_word(cursor, &cursor->key);
            skip_blanks(cursor);
            buf_resize(&cursor->value, 0);
            c = take(cursor);
            cursor->has_value = c == '=';
            cursor->malformed = cursor->has_value ? !read_value(cursor) : c != '\n';
            buf_text(&cursor->section);
            buf_text(&cursor->subsection);
            return !cursor->malformed;
        }
        cursor->at++;
        if (c == '#' || c == ';')
            read_comment(cursor);
        else
            cursor->malformed = c == '[' ? !read_header(cursor) : !isspace((unsigned char)c);
    }
    return false;
}

static void add_quoted(struct buf *out, const char *text)
{
    buf_putc(out, '"');
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || *text == '\n')
            buf_putc(out, '\\');
        buf_putc(out, (char)(*text == '\n' ? 'n' : *text));
    }
    buf_putc(out, '"');
}

/* Whether a word speaks of a secret, or a text holds something shaped like one. */
static bool contains_any(const char *text, const char *const *needles, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcasestr(text, needles[i]))
            return true;
    return false;
}

static bool names_a_secret(const char *word)
{
    static const char *const words[] = {"token",  "secret", "pass",       "apikey",    "api-key",
                                        "cookie", "auth",   "credential", "accesskey", "extraheader"};
    return (contains_any(word, words, COUNT(words)) && !strstr(word, "author")) || streq(word, "key");
}

static bool holds_a_token(const char *text)
{
    static const char *const shapes[] = {"ghp_",      "gho_",           "ghs_",    "ghu_",   "github_pat_",
                                         "glpat-",    "authorization:", "bearer ", "token=", "token:",
                                         "password=", "secret=",        "sshpass"};
    return contains_any(text, shapes, COUNT(shapes));
}

/* Removes the credentials from every URL in `text`. An SSH user's name is no secret. */
static bool strip_userinfo(struct buf *text)
{
    bool stripped = false;
    for (char *at = buf_text(text); (at = strstr(at, "://"));) {
        bool ssh = at - text->data >= 3 && strncmp(at - 3, "ssh", 3) == 0;
        at += 3;
        /* People paste passwords unescaped, so after "user:" even a slash does not end the credentials. */
        size_t first = strcspn(at, ":/@ \t\n");
        bool has_password = at[first] == ':' && at[first + 1 + strspn(at + first + 1, "0123456789")] != '/';
        char *sign = memrchr(at, '@', strcspn(at, has_password ? " \t\n" : "/ \t\n"));
        if (sign && (!ssh || has_password)) {
            memmove(at, sign + 1, strlen(sign + 1) + 1);
            stripped = true;
        }
    }
    buf_resize(text, strlen(text->data));
    return stripped;
}

/* A proxy may be written without a scheme. */
static bool is_proxy_with_password(const struct cursor *cursor)
{
    return streq(cursor->key.data, "proxy") && strchr(cursor->value.data, '@');
}

static bool is_include(const struct cursor *cursor)
{
    return streq(cursor->key.data, "path") &&
           (streq(cursor->section.data, "include") || streq(cursor->section.data, "includeif"));
}

bool gitconfig_scrub(const char *text, size_t length, struct buf *clean, struct strv *includes)
{
    AUTO(cursor_free) struct cursor cursor = cursor_over(text, length);
    AUTO_BUF struct buf previous = {0};
    bool dropped = false;
    while (next_setting(&cursor)) {
        dropped |= strip_userinfo(&cursor.subsection);
        dropped |= strip_userinfo(&cursor.value);
        if (names_a_secret(cursor.section.data) || names_a_secret(cursor.key.data) ||
            holds_a_token(cursor.subsection.data) || holds_a_token(cursor.value.data) ||
            is_proxy_with_password(&cursor)) {
            dropped = true;
            continue;
        }
        if (is_include(&cursor))
            strv_add(includes, cursor.value.data);

        AUTO_BUF struct buf header = {0};
        buf_printf(&header, "[%s%s", cursor.section.data, cursor.subsection.length ? " " : "");
        if (cursor.subsection.length)
            add_quoted(&header, cursor.subsection.data);
        if (!streq(header.data, buf_text(&previous)))
            buf_printf(clean, "%s]\n", header.data);
        buf_resize(&previous, 0);
        buf_puts(&previous, header.data);

        buf_printf(clean, "\t%s%s", cursor.key.data, cursor.has_value ? " = " : "");
        if (cursor.has_value)
            add_quoted(clean, cursor.value.data);
        buf_putc(clean, '\n');
    }
    /* A section with no settings, and a remote that was commented out, can hold a token too. */
    AUTO_BUF struct buf whole = {0};
    buf_add(&whole, text, length);
    return dropped || cursor.malformed || strip_userinfo(&whole) || holds_a_token(whole.data) ||
           names_a_secret(buf_text(&cursor.comments));
}

char *gitconfig_get(const char *text, size_t length, const char *section, const char *key)
{
    AUTO(cursor_free) struct cursor cursor = cursor_over(text, length);
    char *value = NULL;
    while (next_setting(&cursor)) {
        if (streq(cursor.section.data, section) && !cursor.subsection.length && streq(cursor.key.data, key)) {
            free(value);
            value = xstrdup(buf_text(&cursor.value));
        }
    }
    return value;
}

struct identity {
    char *git_dir;
    char *name, *email;
    unsigned files_read;
};

static bool condition_holds(const char *condition, const char *dir, const char *git_dir)
{
    const char *exact = after_prefix(condition, "gitdir:");
    const char *given = exact ?: after_prefix(condition, "gitdir/i:");
    if (!given)
        return false;
    bool anchored = *given == '/' || after_prefix(given, "~/") || after_prefix(given, "./");
    AUTO_FREE char *start = anchored ? path_absolute(given, dir) : path_join("**", given);
    AUTO_FREE char *pattern = path_join(start, has_suffix(given, "/") ? "**" : "");
    AUTO_FREE char *path = xstrdup(git_dir);
    for (char *at = pattern; !exact && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    for (char *at = path; !exact && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return path_matches(pattern, path);
}

static void read_identity(struct identity *identity, const char *file)
{
    AUTO_BUF struct buf text = {0};
    if (!file || identity->files_read++ > 64 || read_file(AT_FDCWD, file, &text, GITCONFIG_MOST_BYTES) < 0)
        return;
    AUTO_FREE char *dir = path_parent(file);
    AUTO(cursor_free) struct cursor cursor = cursor_over(buf_text(&text), text.length);
    while (next_setting(&cursor)) {
        char **field = streq(cursor.key.data, "name")    ? &identity->name
                       : streq(cursor.key.data, "email") ? &identity->email
                                                         : NULL;
        if (field && streq(cursor.section.data, "user") && cursor.subsection.length == 0) {
            free(*field);
            *field = xstrdup(cursor.value.data);
        } else if (is_include(&cursor) && (streq(cursor.section.data, "include") ||
                                           condition_holds(cursor.subsection.data, dir, identity->git_dir))) {
            AUTO_FREE char *included = path_absolute(cursor.value.data, dir);
            read_identity(identity, included);
        }
    }
}

static void add_setting(struct buf *out, const char *key, const char *value)
{
    buf_printf(out, "\t%s = ", key);
    add_quoted(out, value);
    buf_putc(out, '\n');
}

void gitconfig_add(struct buf *out, const char *section, const char *key, const char *value)
{
    buf_printf(out, "[%s]\n", section);
    add_setting(out, key, value);
}

void gitconfig_add_identity(struct buf *out, const char *project, const char *principal)
{
    struct identity identity = {.git_dir = path_join(project, ".git")};
    AUTO_FREE char *in_xdg = xdg_path("XDG_CONFIG_HOME", ".config", "git/config");
    AUTO_FREE char *in_home = home_directory() ? path_join(home_directory(), ".gitconfig") : NULL;
    const char *chosen = env_value("GIT_CONFIG_GLOBAL");
    read_identity(&identity, env_value("GIT_CONFIG_SYSTEM") ?: "/etc/gitconfig");
    read_identity(&identity, chosen ? NULL : in_xdg);
    read_identity(&identity, chosen ?: in_home);

    AUTO_FREE char *email = xformat("%s@cordon.invalid", path_name(principal));
    buf_puts(out, "[user]\n");
    add_setting(out, "name", identity.name ?: principal);
    add_setting(out, "email", identity.email ?: email);
    buf_puts(out, "[committer]\n");
    add_setting(out, "name", principal);
    add_setting(out, "email", email);
    free(identity.git_dir);
    free(identity.name);
    free(identity.email);
}
