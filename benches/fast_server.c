// A minimal streaming server: one write for each token, and no engine. One core can send more
// events with it than with the simulator. scripts/highest_rate.py builds and runs it.
//
//   fast_server STEP_MICROSECONDS
//
// It prints its port. It answers a chat request with `max_tokens` events, one in each step, and
// counts each space in the request as an input token. Any other request gets the status 404.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MAX_SOCKETS = 8192, LARGEST_REQUEST = 1 << 16 };

// The state of the socket whose descriptor is the index.
static struct stream {
    char *request;
    int received, input_tokens, output_tokens, tokens_left;
} streams[MAX_SOCKETS];

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void send_text(int socket, const char *text) {
    send(socket, text, strlen(text), MSG_NOSIGNAL);
}

static long number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    return found ? atol(found + strlen(label)) : 0;
}

// Reads part of a request. Starts the reply if the request is complete.
static void receive(int socket) {
    struct stream *stream = &streams[socket];
    char *request = stream->request;
    ssize_t size = read(socket, request + stream->received, LARGEST_REQUEST - 1 - stream->received);
    if (size <= 0) {
        close(socket);
        free(request);
        *stream = (struct stream){0};
        return;
    }
    request[stream->received += size] = '\0';
    const char *head_end = strstr(request, "\r\n\r\n");
    if (!head_end || (long)strlen(head_end + 4) < number_after(request, "content-length: ")) return;
    stream->received = 0;
    if (!strstr(request, "POST /v1/chat/completions ")) {
        send_text(socket, "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n");
        return;
    }
    stream->input_tokens = 0;
    for (const char *byte = head_end; *byte; byte++) stream->input_tokens += *byte == ' ';
    stream->output_tokens = stream->tokens_left = number_after(head_end, "\"max_tokens\":");
    send_text(socket, "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n");
}

// Sends a token as one chunk. The event has the fields and the length of vLLM's event.
static void send_token(int socket) {
    static char chunk[] =
        "xx\r\ndata: {\"id\":\"chatcmpl-bfcf1594f90f8631\",\"object\":\"chat.completion.chunk\","
        "\"created\":1798170410,\"model\":\"fast\",\"choices\":[{\"index\":0,\"delta\":{\"content\":"
        "\" word\"},\"logprobs\":null,\"finish_reason\":null,\"token_ids\":null}]}\n\n\r\n";
    static char *word;
    if (!word) {
        word = strstr(chunk, "word");
        sprintf(chunk, "%02x", (unsigned char)(strlen(chunk) - 6));
        chunk[2] = '\r';
    }
    // The text varies, because inferload treats a reply that repeats itself as invalid.
    for (int letter = 0; letter < 4; letter++) word[letter] = 'a' + rand() % 26;
    send(socket, chunk, sizeof chunk - 1, MSG_NOSIGNAL);
}

static void send_ending(int socket) {
    char events[256], chunks[300];
    int size = sprintf(events,
                       "data: {\"choices\":[{\"finish_reason\":\"length\"}],\"usage\":{"
                       "\"prompt_tokens\":%d,\"completion_tokens\":%d}}\n\ndata: [DONE]\n\n",
                       streams[socket].input_tokens, streams[socket].output_tokens);
    sprintf(chunks, "%x\r\n%s\r\n0\r\n\r\n", size, events);
    send_text(socket, chunks);
}

static void watch(int poller, int socket) {
    struct epoll_event interest = {EPOLLIN, {.fd = socket}};
    require(epoll_ctl(poller, EPOLL_CTL_ADD, socket, &interest) == 0, "epoll_ctl");
}

static int listen_on_loopback(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t size = sizeof address;
    int on = 1, listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "TCP_NODELAY");
    require(bind(listener, (struct sockaddr *)&address, size) == 0, "bind");
    require(listen(listener, MAX_SOCKETS) == 0, "listen");
    require(getsockname(listener, (struct sockaddr *)&address, &size) == 0, "getsockname");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return listener;
}

static int64_t micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

int main(int count, char **words) {
    require(count == 2, "usage: fast_server STEP_MICROSECONDS");
    int step = atoi(words[1]), listener = listen_on_loopback(), poller = epoll_create1(0);
    watch(poller, listener);
    for (;;) {
        int64_t next_step = micros() + step;
        struct epoll_event ready[1024];
        int found = epoll_wait(poller, ready, 1024, 0);
        for (int i = 0; i < found; i++) {
            if (ready[i].data.fd != listener) receive(ready[i].data.fd);
        }
        for (int socket; (socket = accept(listener, NULL, NULL)) >= 0;) {
            require(socket < MAX_SOCKETS, "too many sockets");
            streams[socket].request = malloc(LARGEST_REQUEST);
            watch(poller, socket);
        }
        for (int socket = 0; socket < MAX_SOCKETS; socket++) {
            if (streams[socket].tokens_left == 0) continue;
            send_token(socket);
            if (--streams[socket].tokens_left == 0) send_ending(socket);
        }
        // A sleep would end too late for steps of a millisecond.
        while (micros() < next_step) {}
    }
}
