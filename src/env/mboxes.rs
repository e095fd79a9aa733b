//! Makes the topics and mchains of an environment.

use std::ffi::CString;
use std::sync::Arc;

use super::Env;
use crate::error::{Result, Status};
use crate::mbox::{Mbox, Topic, TopicKind};
use crate::mchain::{Chain, ChainOptions};

impl Env {
    /// A name that is not empty gives the same topic for as long as anything refers to it.
    pub fn topic(&self, name: CString, kind: TopicKind) -> Result<Mbox> {
        let mut unused = Some(kind);
        let make = || Topic::new(&self.shared, name.clone(), unused.take().expect("it is called once")) as Mbox;
        let topic = self.mboxes.find_or_add(&name, make)?;
        if unused.is_some_and(|kind| !topic.downcast::<Topic>().is_some_and(|known| known.same_kind(&kind))) {
            return Err(Status::Exists.because(format_args!("mbox {name:?} exists, and is not the one described")));
        }
        Ok(topic)
    }

    pub fn chain(&self, options: ChainOptions) -> Result<Arc<Chain>> {
        let chain = Chain::new(&self.shared, options)?;
        self.mboxes.find_or_add(c"", || chain.clone())?;
        Ok(chain)
    }
}
