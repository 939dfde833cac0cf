// A minimal streaming client: epoll_wait, and one recvmsg for each event.
// It parses nothing and does not batch its wake-ups. scripts/side_by_side.py builds and runs it.
//
//   floor PORT STREAMS REQUESTS TURNS INPUT_TOKENS OUTPUT_TOKENS FILE
//
// FILE gets one row for each turn of each request. A row has OUTPUT_TOKENS native int64 values. Each
// value is the kernel's timestamp of one read after the response headers, in nanoseconds since the
// send. The remaining values are 0 if there were fewer reads.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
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
    int socket, row, reads;
    int64_t sent;
    char head[256];
    // The bytes that are not yet written: the headers, the history and the end of the body.
    struct iovec unsent[3];
};

// The request body of the last turn. The body of an earlier turn is a prefix of this text.
struct history {
    char *text;
    size_t opening, turn;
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

static void add_words(FILE *text, int count) {
    while (count--) fputs(" word", text);
}

static struct history make_history(int turns, int input_tokens, int output_tokens) {
    struct history history = {0};
    size_t size;
    FILE *text = open_memstream(&history.text, &size);
    fprintf(text, "{\"model\":\"sim\",\"stream\":true,\"max_tokens\":%d,", output_tokens);
    fputs("\"ignore_eos\":true,\"messages\":[{\"role\":\"user\",\"content\":\"", text);
    add_words(text, input_tokens);
    history.opening = ftell(text);
    for (int turn = 1; turn < turns; turn++) {
        fputs("\"},{\"role\":\"assistant\",\"content\":\"", text);
        add_words(text, output_tokens);
        fputs("\"},{\"role\":\"user\",\"content\":\"", text);
        add_words(text, input_tokens);
        history.turn = (ftell(text) - history.opening) / turn;
    }
    fclose(text);
    return history;
}

// Writes as many bytes as the socket accepts. If bytes remain, epoll reports when to continue.
static void write_more(struct stream *stream, int poller, int was_waiting) {
    struct msghdr message = {.msg_iov = stream->unsent, .msg_iovlen = 3};
    ssize_t written = sendmsg(stream->socket, &message, MSG_DONTWAIT);
    require(written >= 0 || errno == EAGAIN, "sendmsg");
    for (struct iovec *part = stream->unsent; written > 0; part++) {
        size_t taken = (size_t)written < part->iov_len ? (size_t)written : part->iov_len;
        *part = (struct iovec){(char *)part->iov_base + taken, part->iov_len - taken};
        written -= taken;
    }
    int waits = stream->unsent[2].iov_len > 0;
    if (waits == was_waiting) return;
    struct epoll_event interest = {EPOLLIN | EPOLLET | (waits ? EPOLLOUT : 0), {.ptr = stream}};
    require(epoll_ctl(poller, EPOLL_CTL_MOD, stream->socket, &interest) == 0, "epoll_ctl");
}

static void send_turn(struct stream *stream, int turns, struct history history, int poller) {
    static char end[] = "\"}]}";
    size_t said = history.opening + stream->row % turns * history.turn;
    int size = sprintf(stream->head,
                       "POST /v1/chat/completions HTTP/1.1\r\nhost: sim\r\nx-request-id: floor-%d\r\n"
                       "content-type: application/json\r\ncontent-length: %zu\r\n\r\n",
                       stream->row, said + strlen(end));
    stream->unsent[0] = (struct iovec){stream->head, size};
    stream->unsent[1] = (struct iovec){history.text, said};
    stream->unsent[2] = (struct iovec){end, strlen(end)};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    stream->reads = 0;
    stream->sent = nanos(now);
    write_more(stream, poller, 0);
}

// Reads once. Returns true if the read reached the end of the response.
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
        require(CMSG_FIRSTHDR(&message) != NULL, "no timestamp");
        row[token] = nanos(*(struct timespec *)CMSG_DATA(CMSG_FIRSTHDR(&message))) - stream->sent;
    }
    return size >= 7 && memcmp(bytes + size - 7, "\r\n0\r\n\r\n", 7) == 0;
}

int main(int count, char **words) {
    require(count == 8, "usage: floor PORT STREAMS REQUESTS TURNS INPUT_TOKENS OUTPUT_TOKENS FILE");
    int streams = atoi(words[2]), requests = atoi(words[3]), turns = atoi(words[4]);
    int tokens = atoi(words[6]), rows = requests * turns;
    int poller = epoll_create1(0), begun = 0, queued = 0, sent = 0, ended = 0;
    struct history history = make_history(turns, atoi(words[5]), tokens);
    struct stream *all = calloc(streams, sizeof *all);
    int64_t *times = calloc((size_t)rows * tokens, sizeof *times);
    // The queue of streams that have a turn to send. One turn is sent between two calls of epoll_wait.
    struct stream **due = calloc(rows, sizeof *due);
    require(poller >= 0 && all && times && due, "setting up");
    for (int i = 0; i < streams; i++) {
        all[i].socket = open_socket(atoi(words[1]));
        struct epoll_event interest = {EPOLLIN | EPOLLET, {.ptr = &all[i]}};
        require(epoll_ctl(poller, EPOLL_CTL_ADD, all[i].socket, &interest) == 0, "epoll_ctl");
    }
    for (; begun < streams && begun < requests; begun++) {
        all[begun].row = begun * turns;
        due[queued++] = &all[begun];
    }
    while (ended < rows) {
        if (sent < queued) send_turn(due[sent++], turns, history, poller);
        struct epoll_event ready[1024];
        int found = epoll_wait(poller, ready, 1024, sent < queued ? 0 : 60000);
        require(found > 0 || (found == 0 && sent < queued), "epoll_wait");
        for (int i = 0; i < found; i++) {
            struct stream *stream = ready[i].data.ptr;
            if (ready[i].events & EPOLLOUT) write_more(stream, poller, 1);
            if (!(ready[i].events & EPOLLIN)) continue;
            if (!receive(stream, times + (size_t)stream->row * tokens, tokens)) continue;
            ended++;
            if (++stream->row % turns == 0) {
                if (begun == requests) continue;
                stream->row = begun++ * turns;
            }
            due[queued++] = stream;
        }
    }
    FILE *out = fopen(words[7], "wb");
    require(out && fwrite(times, sizeof *times * tokens, rows, out) && !fclose(out), words[7]);
}
