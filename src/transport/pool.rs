//! A thread's connections to one server. The pool opens connections in advance, reuses them and replaces
//! them.

use super::endpoint::Endpoint;
use super::payload::Payload;
use super::sink::{Fault, Sink};
use super::socket::{Wire, WriteMark};
use super::uploads::Uploads;
use super::{http1, http2};
use crate::model::account::PoolAccount;
use crate::model::failure::Failure;
use crate::model::server::HttpVersion;
use crate::model::time::{self, Nanos, SECOND};
use crate::sys::clock;
use http::response::Parts;
use http::{Request, StatusCode};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use tokio::task::{JoinSet, spawn_local};

/// vLLM, SGLang and llama.cpp all close a connection after five idle seconds.
const LONGEST_IDLE: Nanos = 4 * SECOND;

/// How many connections are opened at once before a cell. The number is small enough for any listen backlog.
const OPENING_AT_ONCE: usize = 64;

/// A server is assumed to close after every reply when its closes outnumber its reuses by this many.
const CLOSES_TO_LEARN: i32 = 8;

/// How many connections a load needs.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// The most requests in flight. None if there is no limit.
    pub max_in_flight: Option<usize>,
    /// Unused connections to keep ready.
    pub spare: usize,
    /// Whether the server is known to close the connection after every reply, whatever its headers say.
    pub single_use: bool,
    /// How many streams one HTTP/2 connection should carry at once. None if connections are not multiplexed.
    pub multiplex: Option<u32>,
}

/// What is known about the sending of a request. It stays available even if the exchange is cancelled.
#[derive(Default)]
pub struct Attempt {
    sent: WriteMark,
    /// How long the rest of the request waited in the client after its first bytes were written.
    pub upload_wait: Nanos,
    /// The head of a response whose status is not a success.
    pub(super) rejection: Option<Box<Parts>>,
}

impl Attempt {
    pub fn sent(&self) -> Option<Nanos> {
        self.sent.get().copied()
    }
}

enum Connection {
    One(Box<http1::Connection>),
    Two(Rc<http2::Connection>),
}

/// A response's body, with the connection that it arrives on.
enum Body {
    One(Box<http1::Connection>, hyper::body::Incoming),
    Two(Rc<http2::Connection>, h2::RecvStream),
}

impl Body {
    fn wire(&self) -> &Wire {
        match self {
            Self::One(connection, _) => &connection.wire,
            Self::Two(connection, _) => &connection.wire,
        }
    }
}

impl Connection {
    fn is_open(&mut self) -> bool {
        match self {
            Self::One(connection) => connection.is_open(),
            Self::Two(connection) => connection.is_open(),
        }
    }

    async fn send(
        self,
        request: Request<Payload>,
        sent: &mut WriteMark,
    ) -> Result<(Parts, Body), Fault> {
        match self {
            Self::One(mut connection) => {
                let (head, body) = connection.send(request, sent).await?.into_parts();
                Ok((head, Body::One(connection, body)))
            }
            Self::Two(connection) => {
                let (head, body) = connection.send(request, sent).await?.into_parts();
                Ok((head, Body::Two(connection, body)))
            }
        }
    }
}

/// An open connection that carries no request.
struct Idle {
    connection: Connection,
    since: Nanos,
    history: History,
}

/// How a connection was used before the current request.
#[derive(Clone, Copy, PartialEq)]
enum History {
    /// The connection was opened for this request.
    JustOpened,
    /// In the pool, and not known to have carried a request.
    Spare,
    /// In the pool, after carrying a request.
    Used,
}

pub struct Pool {
    endpoint: Arc<Endpoint>,
    demand: Demand,
    /// The idle connections, oldest first. A thread-per-connection server serves them in the same order.
    idle: RefCell<VecDeque<Idle>>,
    /// The multiplexed connections. They are never in `idle`.
    shared: RefCell<Vec<Rc<http2::Connection>>>,
    /// Held while a multiplexed connection is opened. That one connection then serves every waiting request.
    opening_shared: tokio::sync::Mutex<()>,
    opening: Cell<usize>,
    /// Counts the exchanges in progress. Each exchange holds a clone, so the count also falls when an
    /// exchange is cancelled.
    busy: Rc<()>,
    /// The number of connections found closed after a reply, minus the number that were reused.
    closes: Cell<i32>,
    uploads: Rc<Uploads>,
    account: RefCell<PoolAccount>,
}

impl Pool {
    pub fn new(endpoint: Arc<Endpoint>, demand: Demand) -> Rc<Self> {
        Rc::new(Self {
            endpoint,
            demand,
            idle: RefCell::default(),
            shared: RefCell::default(),
            opening_shared: tokio::sync::Mutex::new(()),
            opening: Cell::new(0),
            busy: Rc::new(()),
            closes: Cell::new(0),
            uploads: Rc::default(),
            account: RefCell::default(),
        })
    }

    pub fn account(&self) -> PoolAccount {
        self.account.borrow().clone()
    }

    /// Opens enough connections for `streams` requests. Stops at the first failure. The requests themselves
    /// will then meet the same failure and record it.
    pub async fn fill(self: &Rc<Self>, streams: usize) {
        let at_once = if self.is_multiplexed() { 1 } else { OPENING_AT_ONCE };
        for _ in 0..streams {
            let missing = streams.saturating_sub(self.free_capacity());
            let mut batch = JoinSet::new();
            for _ in 0..missing.min(at_once) {
                batch.spawn_local(self.open_spare());
            }
            if missing == 0 || batch.join_all().await.contains(&false) {
                break;
            }
        }
        // Reset the idle times: however long the opening took, even the oldest connections are about to be
        // used.
        let now = clock::now();
        for idle in self.idle.borrow_mut().iter_mut() {
            idle.since = now;
        }
    }

    /// Retires connections that the server is about to close, and tops up the spare ones.
    pub fn maintain(self: &Rc<Self>) {
        self.retire_idle();
        let busy = Rc::strong_count(&self.busy) - 1;
        let wanted = match self.demand.max_in_flight {
            Some(max_in_flight) if !self.is_single_use() => {
                self.demand.spare.min(max_in_flight.saturating_sub(busy))
            }
            _ => self.demand.spare,
        };
        let missing = wanted.saturating_sub(self.free_capacity());
        let connections = if self.is_multiplexed() { missing.min(1) } else { missing };
        for _ in self.opening.get()..connections {
            spawn_local(self.open_spare());
        }
    }

    fn retire_idle(&self) {
        let now = clock::now();
        let mut idle = self.idle.borrow_mut();
        while idle.front().is_some_and(|oldest| now - oldest.since > LONGEST_IDLE) {
            idle.pop_front();
        }
    }

    /// Sends the request and feeds the response to `sink`.
    pub async fn exchange(
        &self,
        request: Box<Request<Payload>>,
        attempt: &mut Attempt,
        sink: &mut impl Sink,
    ) -> Result<(), Failure> {
        let _busy = self.busy.clone();
        // The sending future needs far more memory than reading, and it finishes before the first token.
        let (status, body) = Box::pin(self.send(request, attempt)).await?;
        sink.head(status.as_u16());
        match body {
            Body::One(mut connection, body) => {
                connection.read(body, sink).await?;
                self.put_back(Connection::One(connection));
                Ok(())
            }
            Body::Two(connection, body) => {
                let _open = self.endpoint.headway.reply_begins(clock::now());
                connection.read(body, sink).await?;
                if !self.is_multiplexed() {
                    self.put_back(Connection::Two(connection));
                }
                Ok(())
            }
        }
    }

    /// Sends the request, and retries until the server accepts it or no retry is allowed.
    async fn send(
        &self,
        request: Box<Request<Payload>>,
        attempt: &mut Attempt,
    ) -> Result<(StatusCode, Body), Failure> {
        let (mut connection, mut history) = match self.take() {
            Some(waiting) => waiting,
            None => (Box::pin(self.open_needed()).await?, History::JustOpened),
        };
        let mut refusals = 0;
        loop {
            // The server causes a refusal, so the time that a refusal costs stays in the latency.
            let sent = match attempt.sent() {
                Some(_) => &mut WriteMark::default(),
                None => &mut attempt.sent,
            };
            let fault = match connection.send((*request).clone(), sent).await {
                Ok((head, body)) => {
                    if history == History::Used {
                        self.note_connection_reused();
                    }
                    attempt.upload_wait = body.wire().upload_wait();
                    self.account.borrow_mut().note_round_trip(body.wire().round_trip_us());
                    let status = head.status;
                    if !status.is_success() {
                        attempt.rejection = Some(Box::new(head));
                    }
                    return Ok((status, body));
                }
                Err(fault) => fault,
            };
            match fault {
                Fault::Refused(failure) => {
                    refusals += 1;
                    let pause = self.endpoint.headway.pause_after(refusals, clock::now());
                    let pause = pause.ok_or(failure)?;
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                }
                // Only a connection that was waiting in the pool can have gone stale.
                Fault::Stale(_) | Fault::Reset(_) if history != History::JustOpened => {
                    if matches!(fault, Fault::Reset(_)) {
                        self.account.borrow_mut().unsafe_retries += 1;
                    }
                    if history == History::Used {
                        self.note_close();
                    }
                    history = History::JustOpened;
                    *attempt = Attempt::default();
                }
                Fault::Stale(failure) | Fault::Reset(failure) | Fault::Failed(failure) => {
                    return Err(failure);
                }
            }
            self.account.borrow_mut().stale_retries += 1;
            connection = Box::pin(self.open_needed()).await?;
        }
    }

    /// How many more requests could be sent without opening a connection.
    fn free_capacity(&self) -> usize {
        self.shared.borrow_mut().retain(|connection| connection.is_open());
        self.idle.borrow().len()
            + self.shared.borrow().iter().map(|shared| self.free_streams(shared)).sum::<usize>()
    }

    fn is_multiplexed(&self) -> bool {
        self.demand.multiplex.is_some()
    }

    fn free_streams(&self, shared: &Rc<http2::Connection>) -> usize {
        shared.free_streams(self.demand.multiplex.unwrap_or(1) as usize)
    }

    fn is_single_use(&self) -> bool {
        self.demand.single_use || self.closes.get() >= CLOSES_TO_LEARN
    }

    /// Counts a close, to detect a server that closes after every reply. The pool then stops reusing
    /// connections, which would race with the server's close.
    fn note_close(&self) {
        if !self.is_single_use() {
            self.closes.update(|closes| closes + 1);
        }
    }

    fn note_connection_reused(&self) {
        if !self.is_single_use() {
            self.closes.update(|closes| (closes - 1).max(0));
        }
    }

    /// Takes an open connection that can carry a request. None if there is no such connection.
    fn take(&self) -> Option<(Connection, History)> {
        let mut idle = self.idle.borrow_mut();
        while let Some(Idle { mut connection, history, .. }) = idle.pop_front() {
            if connection.is_open() {
                return Some((connection, history));
            }
        }
        let shared = self.shared.borrow();
        let free = shared
            .iter()
            .find(|connection| self.free_streams(connection) > 0 && connection.is_open())?;
        Some((Connection::Two(free.clone()), History::Spare))
    }

    fn put_back(&self, mut connection: Connection) {
        if !connection.is_open() {
            self.note_close();
        } else if !self.is_single_use() {
            self.keep(connection, History::Used);
        }
    }

    fn keep(&self, connection: Connection, history: History) {
        self.idle.borrow_mut().push_back(Idle { connection, since: clock::now(), history });
    }

    /// Gets a connection for a request that is already waiting.
    async fn open_needed(&self) -> Result<Connection, Failure> {
        if !self.is_multiplexed() {
            return self.open().await;
        }
        let _turn = self.opening_shared.lock().await;
        match self.take() {
            Some((connection, _)) => Ok(connection),
            None => self.open().await,
        }
    }

    /// Opens a spare connection. It counts in `opening` from this call, not from the first poll. The future
    /// returns whether the connection opened.
    fn open_spare(self: &Rc<Self>) -> impl Future<Output = bool> + use<> {
        let pool = self.clone();
        pool.opening.set(pool.opening.get() + 1);
        async move {
            let opened = pool.open().await;
            pool.opening.set(pool.opening.get() - 1);
            let Ok(connection) = opened else { return false };
            if !pool.is_multiplexed() {
                pool.keep(connection, History::Spare);
            }
            true
        }
    }

    async fn open(&self) -> Result<Connection, Failure> {
        let start = clock::now();
        let (wire, stream) = self.endpoint.connect(self.uploads.clone()).await?;
        let connection = match self.endpoint.version {
            HttpVersion::One => {
                Connection::One(Box::new(http1::Connection::new(wire, stream).await?))
            }
            HttpVersion::Two => {
                // The handshake is boxed, so that opening an HTTP/1.1 connection does not hold its state.
                let connection = Box::pin(http2::Connection::new(wire, stream)).await?;
                if self.is_multiplexed() {
                    self.shared.borrow_mut().push(connection.clone());
                }
                Connection::Two(connection)
            }
        };
        let took = time::micros(clock::now() - start);
        let this_connection = PoolAccount {
            opened: 1,
            connect_us_total: took,
            connect_us_worst: took,
            ..PoolAccount::default()
        };
        self.account.borrow_mut().add(&this_connection);
        Ok(connection)
    }
}
