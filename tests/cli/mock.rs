//! A scriptable server that imitates the faults of real servers. It uses one thread per connection.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub bytes: Vec<u8>,
    pub body: Value,
}

impl Request {
    /// The request's ID. None if the request does not belong to a cell.
    pub fn id(&self) -> Option<&str> {
        self.headers.get("x-request-id").map(String::as_str)
    }

    /// The request's index among the measured requests. None if the request is not measured.
    pub fn index(&self) -> Option<u64> {
        self.id()?.split('-').nth(1)?.parse().ok()
    }

    pub fn is_measured(&self) -> bool {
        self.index().is_some()
    }

    pub fn prompt(&self) -> String {
        let messages = self.body["messages"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|message| &message["content"]);
        messages
            .chain([&self.body["prompt"]])
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Counts one token per word and per punctuation mark, plus 30 tokens for the chat template.
    pub fn prompt_tokens(&self) -> usize {
        let text = self.prompt();
        let template = if self.path.contains("chat") { 30 } else { 0 };
        template
            + text.split_whitespace().count()
            + text.matches(|c: char| c.is_ascii_punctuation()).count()
    }
}

pub struct Response<'a> {
    pub socket: &'a TcpStream,
    request: &'a Request,
    streaming: bool,
    closed: bool,
    tokens: u64,
}

/// One of the model-written streams in `fixtures/streams`.
pub fn stream(name: &str) -> String {
    let path = format!("{}/tests/fixtures/streams/{name}.sse", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

pub fn sleep(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

/// Waits up to about 30 s for a condition. Returns false if the condition never holds.
pub fn wait_until(condition: impl Fn() -> bool) -> bool {
    for _ in 0..6000 {
        if condition() {
            return true;
        }
        sleep(5);
    }
    false
}

/// Waits until `count` has risen by `more` from its current value.
pub fn wait_for_more(more: usize, count: impl Fn() -> usize) -> bool {
    let target = count() + more;
    wait_until(|| count() >= target)
}

impl Response<'_> {
    /// Returns false if the client has closed the connection.
    fn write(&mut self, text: &str) -> bool {
        self.socket.write_all(text.as_bytes()).is_ok()
    }

    pub fn page(&mut self, status: u16, body: impl ToString) {
        let body = body.to_string();
        self.write(&format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    }

    pub fn chunk(&mut self, text: &str) -> bool {
        if !std::mem::replace(&mut self.streaming, true) {
            self.write(
                "HTTP/1.1 200 OK\r\nkeep-alive: timeout=5\r\ntransfer-encoding: chunked\r\n\r\n",
            );
        }
        self.write(&format!("{:x}\r\n{text}\r\n", text.len()))
    }

    pub fn event(&mut self, data: impl ToString) -> bool {
        self.chunk(&format!("data: {}\n\n", data.to_string()))
    }

    pub fn token(&mut self, text: &str) -> bool {
        self.tokens += 1;
        self.event(json!({ "choices": [{ "delta": { "content": text } }] }))
    }

    pub fn tokens(&mut self, count: u64, gap_ms: u64) {
        for _ in 0..count {
            sleep(gap_ms);
            if !self.token(&format!(" word{}", self.tokens)) {
                return;
            }
        }
    }

    /// Sends a finish reason, the usage and `[DONE]`.
    pub fn finish(&mut self) {
        self.finish_for("length");
    }

    pub fn finish_for(&mut self, reason: &str) {
        let usage = json!({ "prompt_tokens": self.request.prompt_tokens(), "completion_tokens": self.tokens });
        self.event(
            json!({ "choices": [{ "delta": {}, "finish_reason": reason }], "usage": usage }),
        );
        self.event("[DONE]");
        self.end();
    }

    /// Sends a complete reply of the requested length.
    pub fn complete(&mut self, gap_ms: u64) {
        self.tokens(self.request.body["max_tokens"].as_u64().unwrap_or(4), gap_ms);
        self.finish();
    }

    /// Sends a whole stream, one event at a time. A line `: wait N ms` before an event adds a delay.
    pub fn replay(&mut self, stream: &str, gap_ms: u64) {
        for event in stream.split_inclusive("\n\n") {
            let delayed = event.strip_prefix(": wait ").and_then(|rest| rest.split_once(" ms\n"));
            let (wait_ms, event) = delayed.unwrap_or(("0", event));
            sleep(gap_ms + wait_ms.parse::<u64>().unwrap());
            self.chunk(event);
        }
        self.end();
    }

    pub fn end(&mut self) {
        self.chunk("");
    }

    /// Sends nothing more. Returns when the client closes the connection or sends another request on
    /// it.
    pub fn fall_silent(&mut self) {
        let _ = self.socket.peek(&mut [0]);
    }

    pub fn close_connection(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        self.closed = true;
    }

    /// Answers like a healthy server with one model.
    pub fn usual(&mut self) {
        match self.request.path.split('?').next().unwrap() {
            "/v1/models" => self.page(200, json!({ "data": [{ "id": "mock" }] })),
            "/v1/chat/completions" | "/v1/completions" => self.complete(0),
            _ => self.page(404, "Not Found"),
        }
    }
}

#[derive(Default)]
pub struct Seen {
    pub requests: Mutex<Vec<Request>>,
    pub connections: AtomicUsize,
}

pub struct Mock {
    pub url: String,
    pub seen: Arc<Seen>,
}

impl Mock {
    /// Starts a server that passes the check before the load. `script` answers the requests of cells.
    pub fn start(script: impl Fn(&Request, &mut Response) + Send + Sync + 'static) -> Self {
        Self::scripted(move |request, response| {
            if request.id().is_some() { script(request, response) } else { response.usual() }
        })
    }

    pub fn healthy() -> Self {
        Self::scripted(|_, response| response.usual())
    }

    /// Starts a server on which `script` answers every request.
    pub fn scripted(script: impl Fn(&Request, &mut Response) + Send + Sync + 'static) -> Self {
        // Raise the limit on open files, because each connection uses a file of the test process.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 4096).unwrap();
        let mock = Self { url: listener.local_addr().unwrap().to_string(), seen: Arc::default() };
        let (seen, script) = (mock.seen.clone(), Arc::new(script));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (seen, script) = (seen.clone(), script.clone());
                seen.connections.fetch_add(1, SeqCst);
                std::thread::spawn(move || serve(&socket, &seen, &*script));
            }
        });
        mock
    }

    /// The requests that belonged to cells, in order of arrival.
    pub fn load(&self) -> Vec<Request> {
        self.seen
            .requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.id().is_some())
            .cloned()
            .collect()
    }

    /// The measured requests, in order of arrival.
    pub fn measured(&self) -> Vec<Request> {
        let mut requests = self.load();
        requests.retain(Request::is_measured);
        requests
    }
}

fn serve(socket: &TcpStream, seen: &Seen, script: &dyn Fn(&Request, &mut Response)) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(socket);
    loop {
        let mut lines = (&mut reader).lines().map_while(Result::ok);
        let path = lines.next()?.split(' ').nth(1)?.to_owned();
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let headers: HashMap<String, String> = lines.map_while(header).collect();
        let mut bytes =
            vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut bytes).ok()?;
        let request = Request {
            path,
            headers,
            body: serde_json::from_slice(&bytes).unwrap_or_default(),
            bytes,
        };
        seen.requests.lock().unwrap().push(request.clone());
        let mut response =
            Response { socket, request: &request, streaming: false, closed: false, tokens: 0 };
        script(&request, &mut response);
        if response.closed {
            return None;
        }
    }
}
