/*
 * Rules about `read`. A place counts whether or not it exists here, since a policy is often linted on one
 * machine and used on another.
 */
#include "lint/rules.h"

#include "base/path.h"
#include "workspace/mask.h"
#include "workspace/secrets.h"

#include <fnmatch.h>

/* Those without a slash first are in a home directory. */
static const char *const credential_places[] = {
    ".ssh",
    ".aws",
    ".azure",
    ".gnupg",
    ".kube",
    ".password-store",
    ".vault-token",
    ".docker/config.json",
    ".config/gh",
    ".config/hub",
    ".config/glab-cli",
    ".config/gcloud",
    ".config/git/credentials",
    ".config/containers/auth.json",
    ".local/share/keyrings",
    ".cargo/credentials.toml",
    ".cargo/credentials",
    ".gem/credentials",
    ".m2/settings.xml",
    ".gradle/gradle.properties",
    ".terraform.d/credentials.tfrc.json",
    ".cache/huggingface/token",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    "/etc/shadow",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/kubernetes",
    "/run/secrets",
    "/var/run/secrets",
};

static bool is_hidden(const struct role *role, const char *below)
{
    STRV_FOR_EACH (pattern, &role->hide)
        if (mask_pattern_covers(*pattern, below))
            return true;
    return false;
}

static bool shows(const struct role *role, const char *grant, const char *place)
{
    const char *below = path_below(place, grant);
    return path_below(grant, place) || (below && !is_hidden(role, below));
}

/* The home that the path is in, by the look of it, or else the user's. */
static char *home_around(const char *path)
{
    const char *own = home_directory(), *user = path_below(path, "/home");
    if (own && path_below(path, own))
        return xstrdup(own);
    if (user && *user)
        return xstrndup(path, (size_t)(strchrnul(user, '/') - path));
    return xstrdup(own && !path_below(path, "/root") ? own : "/root");
}

/* The place for credentials that the grant covers, to be freed; or NULL. */
static char *credentials_in(const struct subject *subject, const char *grant)
{
    const struct policy *policy = subject->policy;
    /* Within a directory, `run` hides these. */
    if (is_secret_path(grant) || strv_contains(&policy->key_files, grant) ||
        streq(policy->audit.signing_key ?: "", grant))
        return xstrdup(grant);
    AUTO_FREE char *home = home_around(grant);
    FOR_EACH (name, credential_places) {
        AUTO_FREE char *place = **name == '/' ? xstrdup(*name) : path_join(home, *name);
        if (shows(subject->role, grant, place))
            return TAKE(place);
    }
    return NULL;
}

static bool covers_engine_socket(const char *grant)
{
    static const char *const patterns[] = {
        "*/docker.sock", "*/podman.sock", "*/containerd.sock", "*/crio.sock",       "*/buildkitd.sock",
        "*/run/docker",  "*/run/podman",  "*/run/containerd",  "*/run/crio",        "/run",
        "/var/run",      "/run/user",     "*/.docker/run",     "*/.docker/desktop",
    };
    FOR_EACH (pattern, patterns)
        if (fnmatch(*pattern, grant, 0) == 0)
            return true;
    return fnmatch("/run/user/*", grant, FNM_PATHNAME) == 0 ||
           fnmatch("/run/user/*/podman", grant, FNM_PATHNAME) == 0;
}

static bool overlap(const char *one, const char *other)
{
    return one && other && (path_below(one, other) || path_below(other, one));
}

void lint_grants(const struct subject *subject)
{
    AUTO_FREE char *real_state = subject->state ? realpath(subject->state, NULL) : NULL;
    STRV_FOR_EACH (grant, &subject->role->read) {
        const char *origin = role_origin(subject->role, "read", *grant);
        AUTO_FREE char *real = realpath(*grant, NULL);
        AUTO_FREE char *place = credentials_in(subject, *grant)
                                    ?: real ? credentials_in(subject, real)
                                            : NULL;
        AUTO_FREE char *home = home_around(*grant);
        AUTO_FREE char *usual_state = path_join(home, ".local/state/cordon");
        if (place)
            flag(subject, FLAW_GRANT_CREDENTIALS, origin, "the grant of %s reaches credentials, in %s",
                 *grant, place);
        if (overlap(*grant, subject->state) || overlap(real, real_state) || overlap(*grant, usual_state))
            flag(subject, FLAW_GRANT_STATE, origin,
                 "the grant of %s overlaps cordon's state, which has other runs' work, logs and approvals",
                 *grant);
        if (covers_engine_socket(*grant) || (real && covers_engine_socket(real)))
            flag(subject, FLAW_GRANT_SOCKET, origin,
                 "the grant of %s covers a container engine's socket, which would give the agent the host if "
                 "it worked inside",
                 *grant);
    }
}
