//! How background writes give way to clients: the journal waits behind whatever the disk is doing.

use std::cell::RefCell;

use futures::future::{LocalBoxFuture, OptionFuture};

type Source = Box<dyn Fn() -> Option<LocalBoxFuture<'static, ()>>>;

/// Storage has no timers, so the owner supplies the pauses.
#[derive(Default)]
pub(crate) struct Pauses(RefCell<Option<Source>>);

impl Pauses {
    pub fn come_from(&self, source: Source) {
        self.0.replace(Some(source));
    }

    /// A short pause, if clients are writing.
    pub fn next(&self) -> Option<LocalBoxFuture<'static, ()>> {
        self.0.borrow().as_ref()?()
    }

    pub async fn take_unless(&self, is_urgent: bool) {
        if !is_urgent {
            OptionFuture::from(self.next()).await;
        }
    }
}
