/*
 * What crosses the one channel between a guest and its host. Both ends have the same architecture, so
 * structures go as they are. The host believes nothing in them; see confined/bridge/from_guest.c.
 */
#pragma once

#include "common/base/message.h"

#include <sys/resource.h>

#define FRAME_MAX_BYTES ((size_t)32 << 10)

enum frame_type {
    /* About a stream, either way. */
    FRAME_DATA,
    FRAME_END,     /* no more data will come */
    FRAME_CREDIT,  /* a uint32_t: so many bytes have been passed on, and as many more may come */
    FRAME_CLOSE,   /* the sender is done with it. The number is free once both ends are */
    FRAME_CONNECT, /* opens it. A uint16_t: the port on the receiver's loopback */
    FRAME_MESSAGE, /* a struct message_header, and the body of a message of common/protocol/init.h */

    /* To the guest. */
    FRAME_SETUP,      /* first: a struct guest_setup, and then the places; see enum place_kind */
    FRAME_ATTACHMENT, /* part of the file that is attached to the next message */
    FRAME_SIZE,       /* a terminal's struct winsize */
    FRAME_FINISH,     /* kill everything, and write out the disk */

    /* To the host. */
    FRAME_HELLO, /* it has booted, and can be saved; or, after FRAME_SETUP, its sandbox is built */
    FRAME_MODES, /* a terminal's struct terminal_modes */
    FRAME_USAGE, /* a struct guest_usage; also the sign of life */
};

struct frame {
    uint16_t type, stream;
    uint32_t length;
};

/* A place is one of these, followed by a path and a detail, each with a NUL. Parents come first. */
enum place_kind {
    PLACE_HOME = 'h',
    PLACE_SHARED = 's',  /* the same path in the host's share */
    PLACE_LAYERED = 'o', /* likewise, and it can be written. The detail is the name of its layer */
    PLACE_WORKSPACE = 'w',
    PLACE_LINK = 'l', /* the detail is its target */
};

#define MAIN_STREAM 0 /* the channel of the sandbox's init */

/* What one end does with a stream's descriptor. */
enum mux_kind {
    MUX_FREE,
    MUX_SOURCE,
    MUX_SINK,
    /*
     * a source that takes from its pipe only what the far reader has read, so that input which the command
     * leaves unread is still there for the caller
     */
    MUX_LAZY_SOURCE,
    MUX_LAZY_SINK, /* the other end of a lazy source */
    MUX_SOCKET,
    MUX_TERMINAL,
    MUX_CHANNEL,
    MUX_ATTACHMENT, /* only in a message header: a file that was sent whole */
};

/* The start of a FRAME_MESSAGE. A stream stands in for each of the message's `count` descriptors. */
struct message_header {
    uint32_t type;
    int32_t value;
    uint32_t count;
    struct {
        uint16_t stream, kind; /* for the receiver */
    } fds[MESSAGE_MAX_FDS];
};

struct terminal_modes {
    uint8_t makes_signals, interrupt_key;
};

struct guest_usage {
    uint64_t memory, peak_memory, processes, peak_processes, disk;
    uint32_t out_of_memory, out_of_processes, wrote_to_grant;
};

#define GUEST_MAX_PORTS 33

struct guest_setup {
    uint8_t seed[64];
    uint64_t time;              /* since 1970 */
    uint64_t memory, processes; /* limits */
    uint64_t ignored_signals;   /* the caller's, as are these; bit 0 is signal 1 */
    struct rlimit files, stack, core;
    uint16_t ports[GUEST_MAX_PORTS]; /* to listen on; 0 for none */
    bool has_share;                  /* the host's directories */
    bool has_system;                 /* a snapshot's root */
    bool has_changes;                /* see VM_CHANGES */
    bool rehearses;                  /* see confined/guest/rehearse.c */
    bool is_pinned, is_setup, has_home, has_git, has_inputs, is_copy, read_only, has_earlier_changes;
};

/* The serial numbers of its disks, and the tag of its share. */
#define DRIVE_DISK "disk"
#define DRIVE_WORKSPACE "workspace" /* tree/ and git/ */
#define DRIVE_EXTRAS                                                                      \
    "extras" /* home/, out/, in/, notes/ and skeleton/, which lies over a snapshot's root \
              */
#define DRIVE_SYSTEM "system"
#define SHARE_TAG "share"
#define CHANNEL_PORT "1"

/*
 * Firecracker's disks have no serial numbers, and it has no serial port. This variable, from the kernel's
 * command line, lists the disks in order, and says that the host will connect over vsock.
 */
#define DRIVES_VARIABLE "drives"
#define VSOCK_PORT 1024
