//! Runs the batch on the real clock.

use super::batch::{Advance, Request};
use super::replicas::Replicas;
use super::settings::Settings;
use super::truth::Truth;
use crate::model::time::Nanos;
use crate::sys::clock;
use crate::sys::timer::Timer;
use anyhow::Result;
use std::cell::RefCell;
use std::rc::Rc;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

pub type Owner = UnboundedSender<Advance>;

pub struct Engine {
    pub settings: Settings,
    pub truth: Option<Truth>,
    replicas: RefCell<Replicas<Owner>>,
    submitted: Notify,
}

impl Engine {
    pub fn new(settings: Settings) -> Result<Rc<Self>> {
        let truth = settings.truth.clone().map(Truth::start).transpose()?;
        Ok(Rc::new(Self {
            replicas: RefCell::new(Replicas::new(&settings, 0, 0)),
            settings,
            truth,
            submitted: Notify::new(),
        }))
    }

    pub fn metrics(&self) -> String {
        super::metrics::page(&self.settings, &self.replicas.borrow().totals())
    }

    pub fn is_full(&self) -> bool {
        self.replicas.borrow().is_full()
    }

    pub fn submit(&self, request: Request<Owner>) {
        self.replicas.borrow_mut().submit(request, clock::now());
        self.submitted.notify_one();
    }

    pub async fn run(self: Rc<Self>) -> Result<()> {
        let mut timer = Timer::new()?;
        loop {
            let wake = self.replicas.borrow().wake();
            let Some(wake) = wake else {
                self.submitted.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                outcome = timer.sleep_until(wake) => outcome?,
                // The request may have gone to an idle replica.
                () = self.submitted.notified(), if self.settings.replicas > 1 => continue,
            }
            // Using the planned times avoids drift. But catching up after a long delay would send a burst of
            // steps that no real engine produces.
            self.advance(wake.max(clock::now().saturating_sub(self.settings.step.0 / 2)));
            tokio::task::consume_budget().await;
        }
    }

    fn advance(&self, now: Nanos) {
        let ignores_cancellations = self.settings.ignore_cancellations;
        let mut replicas = self.replicas.borrow_mut();
        replicas.drop_unwanted(|owner| owner.is_closed() && !ignores_cancellations);
        replicas
            .advance(now, |owner, progress| owner.send(progress).is_ok() || ignores_cancellations);
    }
}
