//! Loopback ports that no other test has used or will use.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use parking_lot::Mutex;

/// These, and their cluster bus ports, lie below the ports given to outgoing connections.
const PORTS: Range<u16> = 12_000..22_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;
const BLOCK: u16 = 20;

struct Claims {
    unused: Range<u16>,
    /// A UDP socket on a block's first port keeps other test processes out until this one ends.
    markers: Vec<UdpSocket>,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims {
    unused: 0..0,
    markers: Vec::new(),
});

/// A port on which nothing listens, and whose cluster bus port is free too.
///
/// No port is given out twice, because a dropped cache may still replay evictions to its old one.
pub fn free_port() -> u16 {
    let mut claims = CLAIMS.lock();
    loop {
        match claims.unused.next() {
            Some(port) if is_free(port) && is_free(port + CLUSTER_BUS_OFFSET) => return port,
            Some(_) => {}
            None => claims.claim_block(),
        }
    }
}

impl Claims {
    fn claim_block(&mut self) {
        let mut starts: Vec<u16> = PORTS.step_by(BLOCK.into()).collect();
        fastrand::shuffle(&mut starts);
        let (start, marker) = starts
            .into_iter()
            .find_map(|start| Some((start, UdpSocket::bind((Ipv4Addr::LOCALHOST, start)).ok()?)))
            .expect("every block of test ports is taken");
        self.unused = start..start + BLOCK;
        self.markers.push(marker);
    }
}

fn is_free(port: u16) -> bool {
    let _no_forks = crate::process::SPAWNING.lock();
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}
