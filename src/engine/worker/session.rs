//! Playing an agent's actions, and those of the sub-agents that it launches.

use super::Worker;
use crate::engine::lanes::Sessions;
use crate::model::record::Status;
use crate::model::time::Nanos;
use crate::schedule::Ticket;
use crate::workload::sessions::agent::{Action, Agent, Purpose, Request};
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

/// An agent while it plays.
struct Player {
    worker: Rc<Worker>,
    /// That of its whole session. In a lane there is none, and each request takes its own.
    ticket: Option<Ticket>,
    /// When its next action is due.
    due: Nanos,
    /// The tokens of its last prompt that the server took.
    last_input: Option<u32>,
    /// By their chains. Each gives the time at which it ended.
    sub_agents: HashMap<usize, JoinHandle<Nanos>>,
}

/// Holds a slot for a session, from the time that it is `ready`.
pub async fn occupy_slot(
    worker: Rc<Worker>,
    ticket: Option<Ticket>,
    agent: Box<Agent>,
    ready: Nanos,
    free: mpsc::UnboundedSender<Nanos>,
) {
    let ended = Player::new(worker.clone(), ticket, ready).play(agent).await;
    sessions(&worker).note_ending();
    if worker.assignment.slots.is_some() {
        let _ = free.send(ended);
    }
}

fn sessions(worker: &Worker) -> &Sessions {
    worker.assignment.shared.sessions.as_ref().expect("the workload has sessions")
}

impl Player {
    fn new(worker: Rc<Worker>, ticket: Option<Ticket>, due: Nanos) -> Self {
        Self { worker, ticket, due, last_input: None, sub_agents: HashMap::new() }
    }

    /// Returns when the agent and all its sub-agents had ended.
    async fn play(mut self, agent: Box<Agent>) -> Nanos {
        let _ = self.act(agent).await;
        for chain in Vec::from_iter(self.sub_agents.keys().copied()) {
            self.join(chain).await;
        }
        self.due
    }

    /// Breaks off if the cell stops first.
    async fn act(&mut self, mut agent: Box<Agent>) -> ControlFlow<()> {
        loop {
            let actions = agent.take_actions();
            if actions.is_empty() {
                return ControlFlow::Continue(());
            }
            let prepared = sessions(&self.worker).prepare(agent);
            for action in actions {
                match action {
                    Action::Send(request) => self.send(*request).await?,
                    Action::Pause(time) => self.due += time,
                    Action::Launch(sub_agent) => self.launch(sub_agent),
                    Action::Join(chain) => self.join(chain).await,
                    Action::AwaitOthers => {
                        sessions(&self.worker).await_others().await;
                        self.due = self.worker.assignment.shared.elapsed();
                    }
                }
            }
            agent = prepared.await.expect("the thread that writes requests outlives the workers");
        }
    }

    fn launch(&mut self, sub_agent: Box<Agent>) {
        let player = Self::new(self.worker.clone(), self.ticket, self.due);
        self.sub_agents.insert(sub_agent.chain, spawn_local(Box::pin(player.play(sub_agent))));
    }

    async fn join(&mut self, chain: usize) {
        if let Some(sub_agent) = self.sub_agents.remove(&chain) {
            self.due = self.due.max(sub_agent.await.expect("sub-agents are never cancelled"));
        }
    }

    /// In a lane an agent goes on after a failure, as the load would otherwise depend on the server.
    async fn send(&mut self, request: Request) -> ControlFlow<()> {
        let Request { mut job, purpose, extends_the_last } = request;
        let worker = &*self.worker;
        let shared = &worker.assignment.shared;
        let mut _turn = None;
        if purpose == Purpose::Priming {
            _turn = sessions(worker).turn_to_prime().await;
            self.due = shared.elapsed();
        }
        let opens_a_job = self.ticket.is_some() && job.asked.opens_a_job();
        if !opens_a_job && !worker.wait_until(self.due).await {
            self.due = shared.elapsed();
            return ControlFlow::Break(());
        }
        let ticket = match self.ticket {
            Some(ticket) => ticket,
            None => {
                job.asked.lanes = Some(sessions(worker).state());
                let Some(ticket) = shared.take_in_lane(purpose).await else {
                    return ControlFlow::Break(());
                };
                ticket
            }
        };
        if extends_the_last {
            job.asked.reusable_tokens = self.last_input;
        }
        let exchange = worker.exchange(ticket, Box::new(job), self.due).await;
        let has_succeeded = exchange.status == Status::Ok;
        self.due = exchange.released();
        if has_succeeded {
            self.last_input = exchange.reply.input_tokens.or(exchange.asked.input_tokens);
        }
        // The receiver is gone only when the cell has already failed.
        let _ = worker.assignment.finished.send(exchange);
        if has_succeeded || self.ticket.is_none() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
