//! The copies of one node that run on this worker.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub struct Siblings {
    pub copies: Range<usize>,
    /// The number of copies on all workers.
    of: usize,
    shared: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl Siblings {
    pub(crate) fn new(copies: Range<usize>, of: usize) -> Arc<Self> {
        Arc::new(Self {
            copies,
            of,
            shared: OnceLock::new(),
        })
    }

    pub(crate) fn are_all_here(&self) -> bool {
        self.copies.len() == self.of
    }

    /// The one value that they share. An operator asks for one type only.
    pub(crate) fn shared<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let shared = self.shared.get_or_init(|| Arc::new(T::default()));
        shared.clone().downcast().unwrap_or_default()
    }
}
