/* During `cordon prepare`: keeping each reply for the cache, or serving it from there. */
#pragma once

#include "proxy/client.h"

struct download;

/* Whether a header of the request would make the server send less than, or other than, the whole file. */
bool download_refuses_header(const char *name);
/* These two take a request that has been read whole. */
struct download *download_open(const struct http_message *request, const char *url);
enum step download_replay(struct client *client, const char *url);

/* With NULL these do nothing. A failure ends the run. */
int download_on_head(struct download *download, const struct http_message *reply, const struct strv *secrets);
int download_on_body(const struct download *download, const struct buf *piece, bool is_last);
void download_close(struct download *download);
