//! Shares a thread between writing large requests and reading tokens.
//!
//! Hundreds of replies can end in one engine step, and writing all of their next turns takes many steps. So
//! after a budget of bytes has been written, writes wait until every readable socket has been read.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// The bytes that may be written between two rounds of reads. Writing them takes about 0.1 ms. The write that
/// exceeds the budget is not cut short.
const WRITE_BUDGET: usize = 256 << 10;

#[derive(Default)]
pub struct Uploads {
    /// The bytes written since the budget was last renewed.
    written: Cell<usize>,
    waiting: RefCell<VecDeque<(Waker, Progress)>>,
    /// Whether the current budget is reserved for a request that is partly written.
    is_reserved: Cell<bool>,
    is_throttling: Cell<bool>,
}

/// Whether a request's first byte has been written. A wait before the first byte counts as send lag, but a
/// later wait would be counted as server latency. So requests that have begun go first.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Unsent,
    Begun,
}

impl Uploads {
    pub fn poll_turn(&self, cx: &mut Context, progress: Progress) -> Poll<()> {
        let must_yield = progress == Progress::Unsent && self.is_reserved.get();
        if self.written.get() < WRITE_BUDGET && !must_yield {
            return Poll::Ready(());
        }
        let mut waiting = self.waiting.borrow_mut();
        match progress {
            Progress::Unsent => waiting.push_back((cx.waker().clone(), progress)),
            Progress::Begun => waiting.push_front((cx.waker().clone(), progress)),
        }
        Poll::Pending
    }

    pub fn note_write(self: &Rc<Self>, bytes: usize) {
        self.written.update(|written| written + bytes);
        if self.written.get() >= WRITE_BUDGET && !self.is_throttling.replace(true) {
            tokio::task::spawn_local(self.clone().renew_budget());
        }
    }

    async fn renew_budget(self: Rc<Self>) {
        loop {
            // This returns after the runtime has polled for I/O, and after the tasks that the I/O woke.
            tokio::task::yield_now().await;
            self.written.set(0);
            let Some((next, progress)) = self.waiting.borrow_mut().pop_front() else { break };
            self.is_reserved.set(progress == Progress::Begun);
            next.wake();
        }
        self.is_reserved.set(false);
        self.is_throttling.set(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys;
    use std::future::poll_fn;
    use tokio::net::UdpSocket;
    use tokio::task::JoinSet;

    #[test]
    fn what_arrives_during_a_burst_of_long_requests_is_read_before_the_next_few() {
        let log = Rc::new(RefCell::new(String::new()));
        sys::runtime().unwrap().block_on(async {
            let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            let address = socket.local_addr().unwrap();
            let mut tasks = JoinSet::new();
            let reader_log = log.clone();
            tasks.spawn_local(async move {
                socket.recv(&mut [0]).await.unwrap();
                reader_log.borrow_mut().push('!');
            });
            let uploads = Rc::<Uploads>::default();
            for name in 'a'..='e' {
                let (uploads, log) = (uploads.clone(), log.clone());
                tasks.spawn_local(async move {
                    for progress in [Progress::Unsent, Progress::Begun] {
                        poll_fn(|cx| uploads.poll_turn(cx, progress)).await;
                        uploads.note_write(WRITE_BUDGET);
                        log.borrow_mut().push(name);
                    }
                    if name == 'b' {
                        let server = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
                        server.send_to(b"t", address).unwrap();
                    }
                });
            }
            tasks.join_all().await;
        });
        assert_eq!(log.borrow().replace('!', ""), "aabbccddee");
        assert!(log.borrow().ends_with("ee"), "{log:?}");
    }
}
