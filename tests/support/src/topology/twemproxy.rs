//! A real twemproxy in front of three servers.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{Process, Server, eventually_blocking, free_port};

#[derive(Debug)]
pub struct Twemproxy {
    _process: Process,
    port: u16,
    backends: [Server; 3],
    _dir: TempDir,
}

impl Twemproxy {
    pub fn start() -> Self {
        Self::with_pool_setting(r#"hash_tag: "{}""#)
    }

    /// It hashes whole keys, as it does by default.
    pub fn without_hash_tag() -> Self {
        Self::with_pool_setting("")
    }

    /// It gives a backend up after 100 ms. By default it waits for ever.
    pub fn with_timeout() -> Self {
        Self::with_pool_setting("hash_tag: \"{}\"\n  timeout: 100")
    }

    fn with_pool_setting(setting: &str) -> Self {
        let (port, backends) = (free_port(), [(); 3].map(|()| Server::start()));
        let dir = TempDir::with_prefix("twemproxy-").expect("a temporary directory");
        let servers = backends
            .each_ref()
            .map(|server| format!("    - {}:1\n", server.address()))
            .concat();
        let pool = format!(
            "cache:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: murmur\n  {setting}\n  servers:\n{servers}"
        );
        fs::write(dir.path().join("pool.yml"), pool).expect("a writable directory");
        let mut command = Command::new("nutcracker");
        command
            .args([
                "-c",
                "pool.yml",
                "-o",
                "log",
                "-p",
                "pid",
                "-a",
                "127.0.0.1",
                "-s",
                &free_port().to_string(),
            ])
            .current_dir(dir.path())
            .stdin(Stdio::null());
        let process = Process::spawn_with_scratch(&mut command, dir.path())
            .expect("nutcracker is on the PATH: run scripts/test");
        eventually_blocking("twemproxy listens", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
        });
        Self {
            _process: process,
            port,
            backends,
            _dir: dir,
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}/", self.address())
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn backends(&self) -> &[Server] {
        &self.backends
    }
}
