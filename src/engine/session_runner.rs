//! Runs a session: its requests, its pauses and its branches. This one loop sends every type of load.

use super::exchange::Exchange;
use super::sender::Sender;
use super::slots::NextActions;
use crate::model::record::{Phase, Status};
use crate::model::time::Nanos;
use crate::schedule::Ticket;
use crate::workload::session::{Action, Purpose, RealHistory, Request, Session};
use std::rc::Rc;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};

/// The text that goes into a real history for a reply that was cancelled or failed before it had any text.
const NO_REPLY: &str = "…";

struct SessionRunner {
    sender: Rc<Sender>,
    /// The ticket of the whole session. None if each request takes its own ticket.
    ticket: Option<Ticket>,
    actions: std::vec::IntoIter<Action>,
    /// The actions that follow `actions`. The builder thread is building them.
    pending_actions: Option<oneshot::Receiver<NextActions>>,
    history: RealHistory,
    has_sent: bool,
    /// When the session's next action is due.
    due: Nanos,
    /// When the server ended the body of the session's latest reply.
    released: Nanos,
    /// The input tokens of the session's latest successful request.
    latest_input: Option<u32>,
    /// Each running branch with its number. A branch's task returns the time at which it ended.
    branches: Vec<(usize, JoinHandle<Nanos>)>,
}

/// Runs a session from the time `ready`. If the session has a `slot`, it frees the slot by sending its end
/// time.
///
/// This future is no longer in the CPU's caches when a token arrives, so everything that tokens do not need
/// is boxed.
pub async fn play(
    sender: Rc<Sender>,
    ticket: Option<Ticket>,
    session: Box<Session>,
    ready: Nanos,
    slot: Option<mpsc::UnboundedSender<Nanos>>,
) -> Nanos {
    let mut runner = SessionRunner::new(sender.clone(), ticket, *session, ready);
    while let Some(mut next) = Box::pin(runner.next_request()).await {
        let mut _priming_permit = None;
        if next.1.purpose == Purpose::Priming {
            let Some(permit) = Box::pin(sender.shared.slots.acquire_priming_permit()).await else {
                break;
            };
            _priming_permit = Some(permit);
            runner.due = sender.shared.elapsed();
        }
        let body = runner.history.payload(next.1.take_body());
        let exchange = sender.exchange(next, body, runner.ready()).await;
        runner.record_reply(exchange);
    }
    let ended = Box::pin(runner.end()).await;
    if let Some(slot) = slot {
        sender.shared.slots.note_session_ended();
        let _ = slot.send(ended);
    }
    ended
}

impl SessionRunner {
    fn new(
        sender: Rc<Sender>,
        ticket: Option<Ticket>,
        session: Session,
        ready: Nanos,
    ) -> Box<Self> {
        Box::new(Self {
            pending_actions: session
                .later_actions
                .map(|later_actions| sender.shared.slots.request_next_actions(later_actions)),
            actions: session.actions.into_iter(),
            sender,
            ticket,
            history: RealHistory::default(),
            has_sent: false,
            due: ready,
            released: ready,
            latest_input: None,
            branches: Vec::new(),
        })
    }

    /// The earliest time at which the session's next request may be sent.
    fn ready(&self) -> Nanos {
        self.due.max(self.released)
    }

    /// Runs the actions up to the next request, and waits until that request is due. None if the session or
    /// the cell has ended.
    async fn next_request(&mut self) -> Option<(Ticket, Box<Request>)> {
        loop {
            match self.next_action().await? {
                Action::Send(request) => return self.wait_for(request).await,
                Action::Pause(time) => self.due += time,
                Action::Launch(number, branch) => self.launch(number, branch),
                Action::Join(number) => self.join(number).await,
                Action::AwaitOthers => {
                    self.sender.shared.slots.wait_until_all_primed().await;
                    self.due = self.sender.shared.elapsed();
                }
            }
        }
    }

    async fn next_action(&mut self) -> Option<Action> {
        if self.actions.len() == 0 {
            let built = self.pending_actions.take()?.await;
            let (actions, later_actions) =
                built.expect("the builder thread outlives the workers")?;
            self.actions = actions.into_iter();
            self.pending_actions =
                Some(self.sender.shared.slots.request_next_actions(later_actions));
        }
        self.actions.next()
    }

    async fn wait_for(&mut self, mut request: Box<Request>) -> Option<(Ticket, Box<Request>)> {
        let shared = &self.sender.shared;
        // The session's ticket admits its first request.
        let is_already_admitted =
            self.ticket.is_some() && !std::mem::replace(&mut self.has_sent, true);
        if !is_already_admitted && !self.sender.wait_until(self.ready()).await {
            self.due = shared.elapsed();
            return None;
        }
        let ticket = match self.ticket {
            Some(ticket) => ticket,
            None => {
                request.requested.slot_state = Some(shared.slots.state());
                shared.take_for_request(request.purpose).await?
            }
        };
        if request.extends_previous {
            request.requested.reusable_tokens = self.latest_input;
        }
        request.cancel_point = request.cancel_point.filter(|_| ticket.phase == Phase::Measure);
        Some((ticket, request))
    }

    /// Adds a reply to the session's state, and passes the exchange to the collector.
    ///
    /// A failure ends a session that is measured as a whole. If each request is measured separately, the
    /// session continues, because the load would otherwise depend on the server.
    fn record_reply(&mut self, exchange: Box<Exchange>) {
        self.due = exchange.ended;
        self.released = exchange.released();
        let reply = &exchange.reply;
        let is_complete = exchange.status == Status::Ok;
        self.history.note_reply(if !is_complete && reply.content.is_empty() {
            NO_REPLY
        } else {
            &reply.content
        });
        if is_complete {
            self.latest_input = reply.input_tokens.or(exchange.requested.input_tokens);
        }
        if self.ticket.is_some() && !exchange.status.continues_session() {
            self.actions = Vec::new().into_iter();
            self.pending_actions = None;
        }
        self.sender.hand_over(exchange);
    }

    fn launch(&mut self, number: usize, branch: Session) {
        let branch = play(self.sender.clone(), self.ticket, Box::new(branch), self.ready(), None);
        self.branches.push((number, spawn_local(Box::pin(branch))));
    }

    async fn join(&mut self, number: usize) {
        if let Some(index) =
            self.branches.iter().position(|(branch_number, _)| *branch_number == number)
        {
            let (_, branch) = self.branches.swap_remove(index);
            self.due = self.due.max(branch.await.expect("branches are never cancelled"));
        }
    }

    /// Waits for all branches. Returns the time at which the session and all of its branches had ended.
    async fn end(&mut self) -> Nanos {
        while let Some(&(number, _)) = self.branches.last() {
            self.join(number).await;
        }
        self.ready()
    }
}
