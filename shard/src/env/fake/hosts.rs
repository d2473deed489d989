//! The simulated machines, each known by its IP address, and the links between them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

const SOUND_DELAY: Duration = Duration::from_micros(500);

/// What becomes of the bytes that one host sends to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Sound,
    /// They take up to this long.
    Slow(Duration),
    /// They wait until the link is mended, as TCP would go on sending them.
    Cut,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Host {
    pub is_off: bool,
    /// Counts its power losses. It knows no connection from before the last.
    pub boot: u64,
    pub clock_error_ms: i64,
    pub disk_latency: Duration,
}

#[derive(Default)]
pub(super) struct Hosts {
    hosts: RefCell<BTreeMap<IpAddr, Host>>,
    /// Those that are not sound, by sender and receiver.
    links: RefCell<BTreeMap<(IpAddr, IpAddr), Link>>,
}

impl Hosts {
    pub fn get(&self, host: IpAddr) -> Host {
        self.hosts.borrow().get(&host).copied().unwrap_or_default()
    }

    pub fn change(&self, host: IpAddr, change: impl FnOnce(&mut Host)) {
        change(self.hosts.borrow_mut().entry(host).or_default());
    }

    pub fn set_link(&self, from: IpAddr, to: IpAddr, link: Link) {
        let mut links = self.links.borrow_mut();
        match link {
            Link::Sound => links.remove(&(from, to)),
            _ => links.insert((from, to), link),
        };
    }

    pub fn is_cut(&self, from: IpAddr, to: IpAddr) -> bool {
        self.links.borrow().get(&(from, to)) == Some(&Link::Cut)
    }

    pub fn longest_delay(&self, from: IpAddr, to: IpAddr) -> Duration {
        match self.links.borrow().get(&(from, to)) {
            Some(&Link::Slow(longest)) => longest,
            _ => SOUND_DELAY,
        }
    }
}
