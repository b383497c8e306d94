#include "workspace/secrets.h"

#include "base/dir.h"
#include "base/path.h"

#include <errno.h>
#include <strings.h>

static bool is_one_of(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static bool is_example(const char *name)
{
    static const char *const endings[] = {".example", ".examples", ".sample", ".template",
                                          ".tmpl",    ".tpl",      ".dist"};
    return is_one_of(strrchr(name, '.'), endings, COUNT(endings));
}

bool is_secret_name(const char *name)
{
    static const char *const dotted[] = {".env",    ".envrc",           ".netrc", ".npmrc",
                                         ".pypirc", ".git-credentials", ".aws",   ".ssh"};
    static const char *const keys[] = {"id_rsa",      "id_dsa",     "id_ecdsa",
                                       "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"};
    if (name[0] == '.')
        return is_one_of(name, dotted, COUNT(dotted)) ||
               (strncasecmp(name, ".env.", 5) == 0 && !is_example(name));
    return name[0] == 'i' && name[1] == 'd' && is_one_of(name, keys, COUNT(keys));
}

bool is_secret_path(const char *path)
{
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, path, "/");
    STRV_FOR_EACH (part, &parts)
        if (is_secret_name(*part) && !(streq(*part, ".env") && part[1])) /* as a directory, a Python one */
            return true;
    return false;
}

enum suspicion {
    NOT_A_KEY,
    SOME_KEY, /* perhaps for SSH, perhaps a test's TLS key */
    SSH_KEY,
};

static enum suspicion suspicion_of(const char *name)
{
    static const char *const key_endings[] = {".pem", ".key", ".ppk", ".priv", ".private"};
    static const char *const copy_endings[] = {".bak", ".old", ".orig", ".txt", ".backup"};
    static const char *const ssh_words[] = {"id_", "ssh", "_rsa", "_dsa", "ecdsa", "ed25519", "deploy"};
    static const char *const key_words[] = {"key", "identity", "private", "rsa"};

    const char *ending = strrchr(name + 1, '.');
    /* This runs for every file in the project, so the common endings get out at once. */
    if (ending && (!ending[1] || !ending[2] || !strchr("pkbotPKBOT", ending[1])))
        return NOT_A_KEY;
    bool key_ending = ending && is_one_of(ending, key_endings, COUNT(key_endings));
    if (ending && !key_ending && !is_one_of(ending, copy_endings, COUNT(copy_endings)))
        return NOT_A_KEY;

    char lower[256];
    size_t length = 0;
    for (; name[length] && length < sizeof lower - 1; length++)
        lower[length] =
            (char)(name[length] >= 'A' && name[length] <= 'Z' ? name[length] + 'a' - 'A' : name[length]);
    lower[length] = '\0';
    if (strpbrk(lower, "_sdyv")) { /* each of the words has one of these */
        FOR_EACH (word, ssh_words)
            if (strstr(lower, *word))
                return key_ending && !after_prefix(lower, "id_") && !strstr(lower, "ssh") ? SOME_KEY
                                                                                          : SSH_KEY;
        FOR_EACH (word, key_words)
            if (strstr(lower, *word))
                return SOME_KEY;
    }
    return key_ending ? SOME_KEY : NOT_A_KEY;
}

static bool holds_ssh_key(int dir, const char *name, enum suspicion suspicion)
{
    struct stat status;
    char start[256] = "";
    AUTO_CLOSE int fd = open_regular(dir, name, &status);
    if (fd < 0 || read(fd, start, sizeof start - 1) < 0)
        return false; /* then the sandbox cannot read it either */
    const char *text = start + strspn(start, " \t\r\n");
    if (after_prefix(text, "-----BEGIN OPENSSH PRIVATE KEY") || after_prefix(text, "PuTTY-User-Key-File") ||
        after_prefix(text, "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY"))
        return true;
    /* PEM serves TLS too. But ssh refuses a key that others can read, and git checks fixtures out readable.
     */
    return after_prefix(text, "-----BEGIN ") && strstr(text, "PRIVATE KEY-----") &&
           (suspicion == SSH_KEY || (status.st_mode & 077) == 0);
}

bool is_secret(int dir, const char *name, unsigned char type)
{
    if (is_secret_name(name)) {
        /* Python's virtual environments are often called .env. */
        AUTO_FREE char *marker = path_join(name, "pyvenv.cfg");
        return type != DT_DIR || !streq(name, ".env") || faccessat(dir, marker, F_OK, 0) < 0;
    }
    enum suspicion suspicion = type == DT_REG ? suspicion_of(name) : NOT_A_KEY;
    return suspicion != NOT_A_KEY && holds_ssh_key(dir, name, suspicion);
}

bool is_private_half(int dir, const char *name)
{
    return holds_ssh_key(dir, name, SSH_KEY);
}
