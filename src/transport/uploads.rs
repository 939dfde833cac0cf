//! Sharing a thread between writing large requests and reading tokens.
//!
//! Hundreds of replies can end in one engine step, and writing all the next turns takes many steps.
//! So after a ration of bytes, writes wait until every socket that has something has been read.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// Writing this takes about a tenth of a millisecond. The write that passes it is not cut short.
const RATION: usize = 256 << 10;

#[derive(Default)]
pub struct Uploads {
    /// Since the sockets were last looked at on their behalf.
    written: Cell<usize>,
    waiting: RefCell<VecDeque<(Waker, Progress)>>,
    /// The present ration is for a request that has begun.
    is_reserved: Cell<bool>,
    is_rationing: Cell<bool>,
}

/// A wait before a request's first byte is send lag, but a later one would pass for the server's
/// time. So requests that have begun go first.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Unsent,
    Begun,
}

impl Uploads {
    pub fn poll_turn(&self, cx: &mut Context, progress: Progress) -> Poll<()> {
        let must_evict = progress == Progress::Unsent && self.is_reserved.get();
        if self.written.get() < RATION && !must_evict {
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
        if self.written.get() >= RATION && !self.is_rationing.replace(true) {
            tokio::task::spawn_local(self.clone().ration());
        }
    }

    async fn ration(self: Rc<Self>) {
        loop {
            // This returns once the runtime has looked for I/O, behind the tasks which that woke.
            tokio::task::yield_now().await;
            self.written.set(0);
            let Some((next, progress)) = self.waiting.borrow_mut().pop_front() else { break };
            self.is_reserved.set(progress == Progress::Begun);
            next.wake();
        }
        self.is_reserved.set(false);
        self.is_rationing.set(false);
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
                        uploads.note_write(RATION);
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
