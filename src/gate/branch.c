#include "gate/branch.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/message.h"
#include "base/text.h"
#include "gate/checks.h"
#include "record/audit.h"

#define PACK_NAME ".cordon-commits.pack"

/* The agent chooses its commits' base, and so could choose older tests. */
static void add_protection(struct buf *script, const struct review *review, const char *tip)
{
    AUTO_SELECTION struct selection flags = {0};
    review_prepare_selection(review, &flags);
    if (flags.protected.count == 0)
        return;
    buf_puts(script, "set --");
    STRV_FOR_EACH (pattern, &flags.protected) {
        AUTO_FREE char *bare = xstrndup(*pattern, strlen(*pattern) - has_suffix(*pattern, "/"));
        for (int inside = 0; inside < 2; inside++) {
            AUTO_FREE char *word = xformat(":(glob)%s%s%s", strchr(bare, '/') ? "" : "**/",
                                           bare + (*bare == '/'), inside ? "/**" : "");
            buf_putc(script, ' ');
            text_add_shell_word(script, word);
        }
    }
    buf_printf(
        script,
        " && if ! git diff --quiet %s -- \"$@\" || git ls-files -o --exclude-standard -- \"$@\" | grep -q ^; "
        "then "
        "echo \"the commits do not have the project's protected files as they are now\"; false; fi && ",
        tip);
}

/* The checks see the last commit's files, and of the project's others only those that git ignores. */
static int try_commits(const struct commits *commits, struct review *review, enum hook_event event,
                       const char *override)
{
    AUTO_CLOSE int data = message_attachment(commits->pack.data, commits->pack.length);
    AUTO_BUF struct buf preparation = {0};
    buf_puts(&preparation, "git index-pack --stdin <" PACK_NAME " >/dev/null && rm " PACK_NAME " && ");
    add_protection(&preparation, review, commits->tip.data);
    buf_printf(&preparation, "git reset -q --hard %s && git clean -qfd", commits->tip.data);
    struct change pack = {.path = PACK_NAME,
                          .new = {ENTRY_FILE, 0644, commits->pack.length,
                                  .digest = digest_of(commits->pack.data, commits->pack.length)}};
    struct changeset given = {.changes = &pack, .count = 1, .data = data};
    if (data < 0)
        return fail_errno("cannot hand over the commits");
    return checks_pass(review, &(struct trial){event, override, &given, preparation.data, &commits->paths,
                                               commits->tip.data, commits->directory});
}

static int add_to_project(const struct commits *commits, const char *reference)
{
    if (GIT(&commits->project, &commits->pack, NULL, "index-pack", "--strict", "--stdin") < 0)
        return -1;
    return GIT(&commits->project, NULL, NULL, "update-ref", "--no-deref", "-m", "cordon apply", reference,
               commits->tip.data, "");
}

static int add_credential(struct strv *env, const struct publishing *remote)
{
    AUTO_FREE char *key = key_fetch(&remote->key);
    if (!key)
        return fail_context("no credential for %s", remote->url);
    AUTO_FREE char *login = xformat("%s:%s", remote->user ?: "x-access-token", key);
    AUTO_FREE char *encoded = base64_of(login);
    AUTO_FREE char *header = xformat("Authorization: Basic %s", encoded);
    /* In the environment, where other users cannot read it. */
    strv_set_variable(env, "GIT_CONFIG_COUNT", "1");
    strv_set_variable(env, "GIT_CONFIG_KEY_0", "http.extraHeader");
    strv_set_variable(env, "GIT_CONFIG_VALUE_0", header);
    return 0;
}

static int push(struct commits *commits, const struct publishing *remote, const char *reference)
{
    AUTO_FREE char *specification = xformat("%s:%s", commits->tip.data, reference);
    AUTO_BUF struct buf existing = {0};
    const char *ca = remote->ca ?: env_value("SSL_CERT_FILE");
    if (ca)
        strv_set_variable(&commits->own.env, "GIT_SSL_CAINFO", ca);
    if ((key_source_is_set(&remote->key) && add_credential(&commits->own.env, remote) < 0) ||
        GIT(&commits->own, NULL, &existing, "ls-remote", remote->url, reference) < 0)
        return -1;
    if (existing.length && !after_prefix(existing.data, commits->tip.data))
        return fail("%s has another %s already", remote->url, reference);
    return GIT(&commits->own, NULL, NULL, "push", "-q", remote->url, specification);
}

int branch_make(struct commits *commits, struct review *review, bool on_remote, const char *override)
{
    const char *act = on_remote ? "publish" : "branch";
    AUTO_FREE char *reference = xformat("refs/heads/cordon/%s", review->record.id.text);
    int result = review_check_gate(review, on_remote ? GATE_PROPOSE : GATE_LOCAL);
    if (result == 0 &&
        (commits_gather(commits, review) < 0 || (on_remote && commits_check_shown(commits, review) < 0) ||
         try_commits(commits, review, on_remote ? HOOK_BEFORE_PUBLISH : HOOK_BEFORE_APPLY, override) < 0))
        result = -1;
    json_auto_t *fields =
        json_pack("{s:s, s:s, s:s?, s:s?}", "digest", review->set.digest.text, "branch", reference, "commit",
                  commits->tip.data, "url", on_remote ? review->terms.publish.url : NULL);
    json_set_strv(fields, "held_back", &commits->held_back);
    if (result == 0 && audit_act(&review->record, act, json_copy(fields)) == 0 &&
        (on_remote ? push(commits, &review->terms.publish, reference) : add_to_project(commits, reference)) ==
            0)
        return audit_act(&review->record, on_remote ? "published" : "branched", json_copy(fields));
    review_log_failure(review, on_remote ? "not_published" : "not_applied");
    return fail_context("no branch was made");
}
