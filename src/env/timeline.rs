//! Writes an environment's timeline to a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use super::Env;
use crate::error::{Result, Status};
use crate::mbox::MboxHeader;
use crate::mchain::Chain;
use crate::sync::context::address_of;

impl Env {
    pub fn write_timeline(&self, path: &Path) -> Result {
        let timeline = self.shared.timeline.get();
        let timeline = timeline.ok_or_else(|| Status::WrongContext.because("the timeline has not been started"))?;
        let waiting = if self.shared.active_timeline().is_some() {
            self.waiting()
        } else {
            timeline.waiting_at_stop.lock().clone()
        };
        let recording = timeline.recording();
        let write = || {
            let mut out = BufWriter::with_capacity(1 << 16, File::create(path)?);
            recording.write(&waiting, &mut out)?;
            out.flush()
        };
        write().map_err(|error| {
            Status::NoResources.because(format_args!("cannot write the timeline to {path:?}: {error}"))
        })
    }

    /// What has been recorded stays.
    pub fn stop_timeline(&self) {
        if let Some(timeline) = self.shared.active_timeline() {
            *timeline.waiting_at_stop.lock() = self.waiting();
            self.shared.stop_timeline();
        }
    }

    /// The address, the name and the depth of each queue that holds messages.
    fn waiting(&self) -> Vec<(usize, String, u64)> {
        let mut waiting = Vec::new();
        let mut note = |header: &MboxHeader, depth| {
            if depth != 0 {
                waiting.push((address_of(header), header.name().to_string_lossy().into(), depth));
            }
        };
        if let Some(root) = self.root.get() {
            root.visit_agents(|agent, _| note(&agent.header, agent.depth().0));
        }
        for chain in self.mboxes.live().iter().filter_map(|mbox| mbox.downcast::<Chain>()) {
            note(&chain.header, chain.len() as u64);
        }
        waiting
    }
}
