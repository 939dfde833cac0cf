//! A thread's connections to one server: opened ahead of need, reused, and replaced.

use super::endpoint::Endpoint;
use super::payload::Payload;
use super::sink::{Fault, Sink};
use super::socket::WriteMark;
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

/// Connections opened at once before a cell, few enough for any listen backlog.
const OPENING_AT_ONCE: usize = 64;

/// A server is taken to close after every reply once it has done so this many times more than not.
const CLOSES_TO_LEARN: i32 = 8;

/// How many connections a load needs.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// The most requests in flight, where that is bounded.
    pub most: Option<usize>,
    /// Unused connections to keep ready.
    pub spare: usize,
    /// The server is known to close after every reply, whatever its headers say.
    pub single_use: bool,
    /// The streams that one HTTP/2 connection is to carry at once, if more than one.
    pub multiplex: Option<u32>,
}

/// What is known of a request's sending, even if the exchange is cancelled.
#[derive(Default)]
pub struct Attempt {
    sent: WriteMark,
    /// How long the rest of it was kept waiting here, once its first bytes had gone.
    pub upload_wait: Nanos,
    /// The head of a response that is no success.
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

/// A response's body, with the connection that it comes on.
enum Body {
    One(Box<http1::Connection>, hyper::body::Incoming),
    Two(Rc<http2::Connection>, h2::RecvStream),
}

impl Body {
    fn upload_wait(&self) -> Nanos {
        match self {
            Self::One(connection, _) => connection.wire.upload_wait(),
            Self::Two(connection, _) => connection.wire.upload_wait(),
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

struct Idle {
    connection: Connection,
    since: Nanos,
    history: History,
}

/// Where a connection was before the request at hand.
#[derive(Clone, Copy, PartialEq)]
enum History {
    /// Nowhere: it was opened for this request.
    JustOpened,
    /// In the pool, and not known to have carried a request.
    Spare,
    /// In the pool, after carrying a request.
    Used,
}

pub struct Pool {
    endpoint: Arc<Endpoint>,
    demand: Demand,
    /// Oldest first, which is also the order in which a thread-per-connection server serves them.
    idle: RefCell<VecDeque<Idle>>,
    /// Multiplexed connections, which are never among the idle ones.
    shared: RefCell<Vec<Rc<http2::Connection>>>,
    /// Held while opening one of them, which will serve all who are waiting for one.
    opening_shared: tokio::sync::Mutex<()>,
    opening: Cell<usize>,
    /// Each exchange in progress holds a clone, so cancelled ones are counted out too.
    busy: Rc<()>,
    /// Connections found closed after a reply, less those that were reused.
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

    /// Opens room for `streams` requests. It gives up at the first failure, which the requests
    /// themselves will then meet and record.
    pub async fn fill(self: &Rc<Self>, streams: usize) {
        let at_once = if self.is_multiplexed() { 1 } else { OPENING_AT_ONCE };
        for _ in 0..streams {
            let missing = streams.saturating_sub(self.room());
            let mut batch = JoinSet::new();
            for _ in 0..missing.min(at_once) {
                batch.spawn_local(self.open_spare());
            }
            if missing == 0 || batch.join_all().await.contains(&false) {
                break;
            }
        }
        // However long that took, the first ones opened are about to be used.
        let now = clock::now();
        for idle in self.idle.borrow_mut().iter_mut() {
            idle.since = now;
        }
    }

    /// Retires connections that the server is about to close, and tops up the spare ones.
    pub fn maintain(self: &Rc<Self>) {
        self.retire_idle();
        let busy = Rc::strong_count(&self.busy) - 1;
        let wanted = match self.demand.most {
            Some(most) if !self.is_single_use() => self.demand.spare.min(most.saturating_sub(busy)),
            _ => self.demand.spare,
        };
        let missing = wanted.saturating_sub(self.room());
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
        // Sending takes far more room than reading, and is over before the first token.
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

    /// Sends the request until the server takes it, or it may not be sent again.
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
            // A refusal is the server's doing, so the time that it costs stays in the latency.
            let sent = match attempt.sent() {
                Some(_) => &mut WriteMark::default(),
                None => &mut attempt.sent,
            };
            let fault = match connection.send((*request).clone(), sent).await {
                Ok((head, body)) => {
                    if history == History::Used {
                        self.note_reuse();
                    }
                    attempt.upload_wait = body.upload_wait();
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
    fn room(&self) -> usize {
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

    /// Learns that a server closes after every reply, so as to stop racing it.
    fn note_close(&self) {
        if !self.is_single_use() {
            self.closes.update(|closes| closes + 1);
        }
    }

    fn note_reuse(&self) {
        if !self.is_single_use() {
            self.closes.update(|closes| (closes - 1).max(0));
        }
    }

    /// A waiting connection, if there is one.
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

    /// A connection for a request that is waiting for one.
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

    /// Counts as opening from the call, not from the first poll. Yields whether it opened.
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
                let connection = http2::Connection::new(wire, stream).await?;
                if self.is_multiplexed() {
                    self.shared.borrow_mut().push(connection.clone());
                }
                Connection::Two(connection)
            }
        };
        let took = time::micros(clock::now() - start);
        let one = PoolAccount {
            opened: 1,
            connect_us_total: took,
            connect_us_worst: took,
            ..PoolAccount::default()
        };
        self.account.borrow_mut().add(&one);
        Ok(connection)
    }
}
