#include "proxy/question.h"

#include "base/fd.h"

#include <stdio.h>

/* A place is kept until its verdict comes, even if nobody waits for that. So the supervisor's writes never
 * block. */
static struct place {
    int32_t number; /* 0 if it is free */
    struct inquiry *inquiry;
} places[PROXY_MOST_QUESTIONS];

static struct place *place_of(int32_t number)
{
    FOR_EACH (place, places)
        if (place->number == number)
            return place;
    return NULL;
}

static int send_question(int32_t number, const struct subject *subject)
{
    struct proxy_question question = {.kind = subject->kind, .needs_approval = subject->needs_approval};
    AUTO_BUF struct buf text = {0};
    if (subject->input)
        json_add(&text, subject->input, JSON_ENSURE_ASCII | JSON_SORT_KEYS);
    /* A name that does not fit could not be matched against the policy. */
    question.is_malformed = !subject->input || text.length > PROXY_MOST_INPUT || !*subject->name ||
                            strlen(subject->name) >= sizeof question.name;
    snprintf(question.name, sizeof question.name, "%s", subject->name);
    snprintf(question.id, sizeof question.id, "%s", subject->id);
    AUTO_CLOSE int input =
        question.is_malformed ? message_attachment("{}", 2) : message_attachment(text.data, text.length);
    if (input < 0 || message_send_attached(PROXY_CHANNEL_FD, PROXY_QUESTION, number, &question,
                                           sizeof question, input) < 0)
        return fail_errno("the supervisor cannot be asked");
    return 0;
}

static void close_inquiry(struct inquiry *inquiry)
{
    free(inquiry->refusal);
    *inquiry = (struct inquiry){0};
}

enum progress question_ask(struct inquiry *inquiry, const struct subject *subject, struct task *task)
{
    static int32_t last_number;
    if (inquiry->is_answered) {
        enum progress verdict = inquiry->refusal ? fail("%s", inquiry->refusal) : PROGRESS_DONE;
        close_inquiry(inquiry);
        return verdict;
    }
    struct place *place = inquiry->number ? NULL : place_of(0);
    if (!inquiry->number && !place)
        task->awaited |= NEWS_ANSWER;
    if (!place)
        return PROGRESS_WAITING;
    last_number = last_number % INT32_MAX + 1;
    if (send_question(last_number, subject) < 0)
        return PROGRESS_FAILED;
    *inquiry = (struct inquiry){.number = last_number, .task = task};
    *place = (struct place){last_number, inquiry};
    return PROGRESS_WAITING;
}

void question_withdraw(struct inquiry *inquiry)
{
    if (inquiry->number && !inquiry->is_answered) {
        place_of(inquiry->number)->inquiry = NULL;
        message_send(PROXY_CHANNEL_FD, PROXY_WITHDRAWAL, inquiry->number);
    }
    close_inquiry(inquiry);
}

void question_on_verdict(const struct message *message)
{
    struct place *place = place_of(message->value);
    if (!place)
        return;
    if (!place_of(0))
        tasks_announce(NEWS_ANSWER);
    if (place->inquiry) {
        place->inquiry->is_answered = true;
        place->inquiry->refusal = message->length ? xstrdup(message->body) : NULL;
        task_wake(place->inquiry->task);
    }
    *place = (struct place){0};
}
