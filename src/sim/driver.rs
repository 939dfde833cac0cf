//! Runs the batch on the real clock.

use super::Settings;
use super::batch::{Advance, Batch, Request};
use super::truth::Truth;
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
    batch: RefCell<Batch<Owner>>,
    submitted: Notify,
}

impl Engine {
    pub fn new(settings: Settings) -> Result<Rc<Self>> {
        let truth = settings.truth.clone().map(Truth::start).transpose()?;
        Ok(Rc::new(Self {
            batch: RefCell::new(Batch::new(settings.clone(), 0)),
            settings,
            truth,
            submitted: Notify::new(),
        }))
    }

    pub fn metrics(&self) -> String {
        super::metrics::page(&self.settings, &self.batch.borrow().totals())
    }

    pub fn is_full(&self) -> bool {
        self.batch.borrow().is_full()
    }

    pub fn submit(&self, request: Request<Owner>) {
        self.batch.borrow_mut().submit(request);
        self.submitted.notify_one();
    }

    pub async fn run(self: Rc<Self>) -> Result<()> {
        let mut timer = Timer::new()?;
        let mut now = clock::now();
        loop {
            let goes_on = self.settings.ignore_hang_ups;
            self.batch.borrow_mut().drop_unwanted(|owner| owner.is_closed() && !goes_on);
            let next = self
                .batch
                .borrow_mut()
                .advance(now, |owner, progress| owner.send(progress).is_ok() || goes_on);
            now = match next {
                Some(next) => {
                    timer.sleep_until(next).await?;
                    // Keeping to planned times avoids drift, but making up for a long delay would
                    // send steps in a burst that no real engine produces.
                    next.max(clock::now().saturating_sub(self.settings.step.0 / 2))
                }
                None => {
                    self.submitted.notified().await;
                    clock::now()
                }
            };
            tokio::task::consume_budget().await;
        }
    }
}
