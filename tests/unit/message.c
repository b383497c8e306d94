#include "unit.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/message.h"

#include <pthread.h>

enum {
    STARTING = 1,
    RUNNING = 2,
};

static const struct message_rule table[] = {
    {MESSAGE_FIRST, STARTING, NO_BODY, FDS(1, 2), NULL},
    {MESSAGE_FIRST + 1, RUNNING, BODY(uint64_t), NO_FDS, NULL},
};

static const struct message_rule *find(unsigned state, uint32_t type, size_t length, size_t fds)
{
    return message_find_rule(table, COUNT(table), state,
                             &(struct message){.type = type, .length = length, .fd_count = fds});
}

TEST(a_message_needs_its_type_state_size_and_descriptors)
{
    assert_ptr_equal(find(STARTING, MESSAGE_FIRST, 0, 2), &table[0]);
    assert_ptr_equal(find(RUNNING, MESSAGE_FIRST + 1, 8, 0), &table[1]);
    assert_null(find(STARTING, MESSAGE_FIRST + 2, 0, 1));
    assert_null(find(RUNNING, MESSAGE_FIRST, 0, 1));
    assert_null(find(STARTING, MESSAGE_FIRST, 0, 0));
    assert_null(find(STARTING, MESSAGE_FIRST, 0, 3));
    assert_null(find(RUNNING, MESSAGE_FIRST + 1, 0, 0));
    assert_null(find(RUNNING, MESSAGE_FIRST + 1, 9, 0));
}

static void *send_and_leave(void *channel)
{
    usleep(20); /* so that it wakes in the middle of the other's call */
    message_send(*(int *)channel, MESSAGE_FIRST, 0);
    close_fd(channel);
    return NULL;
}

/* A single recvmsg sees the end first about once in a thousand times, if there are two processors. */
TEST(a_last_message_comes_before_the_end_of_its_channel)
{
    uint64_t deadline = clock_now() + 4 * SECOND;
    for (int round = 0; round < 40000 && clock_now() < deadline; round++) {
        AUTO_MESSAGE struct message message;
        pthread_t peer;
        int ends[2];
        assert_int_equal(message_pair(ends), 0);
        AUTO_CLOSE int ours = ends[0];
        assert_int_equal(fcntl(ours, F_SETFL, O_NONBLOCK), 0);
        assert_int_equal(pthread_create(&peer, NULL, send_and_leave, &ends[1]), 0);
        for (int tries = 1; message_receive(ours, &message) < 0; tries++) {
            assert_int_equal(errno, EAGAIN);
            if (tries % 500 == 0)
                sched_yield();
        }
        pthread_join(peer, NULL);
        assert_int_equal(message.type, MESSAGE_FIRST);
        assert_int_equal(message_receive(ours, &message), 0);
        assert_int_equal(message.type, MESSAGE_CLOSED);
    }
}

RUN_TESTS(cmocka_unit_test(a_message_needs_its_type_state_size_and_descriptors),
          cmocka_unit_test(a_last_message_comes_before_the_end_of_its_channel))
