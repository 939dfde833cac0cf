//! The simulator's own record of each request, against which a client's error can be measured.

use crate::error::usage;
use crate::model::time::Nanos;
use crate::store::lines::LineWriter;
use crate::transport::socket::WriteMark;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::mpsc;

/// The simulator's record of one request.
pub struct Entry {
    /// The request's `x-request-id`.
    pub id: String,
    pub received: Nanos,
    /// The write time of each token event.
    pub writes: Vec<WriteMark>,
}

/// A line of the file.
#[derive(Serialize, Deserialize)]
pub struct Line {
    pub id: String,
    received_ns: Nanos,
    /// The time of each token event, relative to when the request was received.
    pub events_ns: Vec<Nanos>,
}

pub struct Truth(mpsc::UnboundedSender<Entry>);

impl Truth {
    pub fn start(path: PathBuf) -> Result<Self> {
        let mut file = LineWriter::create(path).map_err(|error| {
            usage!("--truth: {}; name a file that can be written", error.root_cause())
        })?;
        let (sender, mut entries) = mpsc::unbounded_channel::<Entry>();
        tokio::task::spawn_local(async move {
            let mut batch = Vec::new();
            while entries.recv_many(&mut batch, usize::MAX).await > 0 {
                // A reply's last bytes are written after its body has been dropped.
                tokio::time::sleep(Duration::from_millis(5)).await;
                for Entry { id, received, writes } in batch.drain(..) {
                    let events_ns: Vec<Nanos> = writes
                        .iter()
                        .filter_map(|write| Some(write.get()?.saturating_sub(received)))
                        .collect();
                    file.append(&Line { id, received_ns: received, events_ns })?;
                }
                file.flush()?;
            }
            anyhow::Ok(())
        });
        Ok(Self(sender))
    }

    pub fn add(&self, entry: Entry) {
        // If the file cannot be written, the file ends there and the simulator keeps serving.
        let _ = self.0.send(entry);
    }
}
