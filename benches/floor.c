// The least that a streaming client can do: epoll_wait, and one recvmsg for each event.
// It parses nothing and does not batch its wake-ups. scripts/side_by_side.py builds and runs it.
//
//   floor PORT STREAMS REQUESTS INPUT_TOKENS OUTPUT_TOKENS FILE
//
// FILE gets a row of OUTPUT_TOKENS native int64s for each request: the kernel's stamp on each read
// after the response's head, in nanoseconds from the send, and 0 where there were fewer reads.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

struct stream {
    int socket, request, reads;
    int64_t sent;
};

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static int64_t nanos(struct timespec time) { return time.tv_sec * 1000000000LL + time.tv_nsec; }

static int open_socket(int port) {
    struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int on = 1, fd = socket(AF_INET, SOCK_STREAM, 0);
    require(fd >= 0 && connect(fd, (struct sockaddr *)&to, sizeof to) == 0, "connect");
    require(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "TCP_NODELAY");
    require(setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on) == 0, "SO_TIMESTAMPNS");
    return fd;
}

static char *make_body(int input_tokens, int output_tokens) {
    char *body;
    size_t size;
    FILE *text = open_memstream(&body, &size);
    fprintf(text, "{\"model\":\"sim\",\"stream\":true,\"max_tokens\":%d,", output_tokens);
    fputs("\"ignore_eos\":true,\"messages\":[{\"role\":\"user\",\"content\":\"", text);
    while (input_tokens--) fputs(" word", text);
    fputs("\"}]}", text);
    fclose(text);
    return body;
}

static void send_request(struct stream *stream, int request, const char *body) {
    char *text;
    int size = asprintf(&text,
                        "POST /v1/chat/completions HTTP/1.1\r\nhost: sim\r\nx-request-id: floor-%d\r\n"
                        "content-type: application/json\r\ncontent-length: %zu\r\n\r\n%s",
                        request, strlen(body), body);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *stream = (struct stream){stream->socket, request, 0, nanos(now)};
    require(size > 0 && write(stream->socket, text, size) == size, "write");
    free(text);
}

// Reads once, and says whether that was the end of the response.
static int receive(struct stream *stream, int64_t *row, int tokens) {
    static char bytes[1 << 16];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec))];
    struct iovec part = {bytes, sizeof bytes};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    ssize_t size = recvmsg(stream->socket, &message, 0);
    require(size > 0, "recvmsg");
    int token = stream->reads++ - 1;
    if (token >= 0 && token < tokens) {
        require(CMSG_FIRSTHDR(&message) != NULL, "no stamp");
        row[token] = nanos(*(struct timespec *)CMSG_DATA(CMSG_FIRSTHDR(&message))) - stream->sent;
    }
    return size >= 7 && memcmp(bytes + size - 7, "\r\n0\r\n\r\n", 7) == 0;
}

int main(int count, char **words) {
    require(count == 7, "usage: floor PORT STREAMS REQUESTS INPUT_TOKENS OUTPUT_TOKENS FILE");
    int streams = atoi(words[2]), requests = atoi(words[3]), tokens = atoi(words[5]);
    int poller = epoll_create1(0), sent = 0, ended = 0;
    const char *body = make_body(atoi(words[4]), tokens);
    struct stream *all = calloc(streams, sizeof *all);
    int64_t *times = calloc((size_t)requests * tokens, sizeof *times);
    require(poller >= 0 && all && times, "setting up");
    for (int i = 0; i < streams; i++) {
        all[i].socket = open_socket(atoi(words[1]));
        struct epoll_event interest = {EPOLLIN | EPOLLET, {.ptr = &all[i]}};
        require(epoll_ctl(poller, EPOLL_CTL_ADD, all[i].socket, &interest) == 0, "epoll_ctl");
    }
    for (; sent < streams && sent < requests; sent++) send_request(&all[sent], sent, body);
    while (ended < requests) {
        struct epoll_event ready[1024];
        int found = epoll_wait(poller, ready, 1024, 60000);
        require(found > 0, "epoll_wait");
        for (int i = 0; i < found; i++) {
            struct stream *stream = ready[i].data.ptr;
            if (!receive(stream, times + (size_t)stream->request * tokens, tokens)) continue;
            ended++;
            if (sent < requests) send_request(stream, sent++, body);
        }
    }
    FILE *out = fopen(words[6], "wb");
    require(out && fwrite(times, sizeof *times * tokens, requests, out) && !fclose(out), words[6]);
}
