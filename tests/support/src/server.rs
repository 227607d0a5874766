//! A real Redis or Valkey server.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use parking_lot::Mutex;
use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use crate::{PATIENCE, Process, eventually_blocking, free_port};

/// What a server and a sentinel log once they listen.
const READY: [&str; 2] = ["eady to accept connections", "Sentinel ID is"];

/// A server on a loopback port and in a directory of its own, killed on drop.
///
/// The program is `$REDIS_SERVER`, else `redis-server` or `valkey-server` on the `PATH`.
#[derive(Debug)]
pub struct Server {
    process: Mutex<Process>,
    port: u16,
    args: Vec<String>,
    login: Mutex<Vec<String>>,
    dir: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::with_args::<&str>([])
    }

    /// Starts with more arguments, such as `["--requirepass", "secret"]`.
    pub fn with_args<S: ToString>(args: impl IntoIterator<Item = S>) -> Self {
        Self::with_config("", args)
    }

    /// Starts from a configuration file that holds `config`, as `--sentinel` requires.
    pub fn with_config<S: ToString>(config: &str, args: impl IntoIterator<Item = S>) -> Self {
        let args: Vec<String> = args.into_iter().map(|arg| arg.to_string()).collect();
        let dir = TempDir::with_prefix("redis-").expect("a temporary directory");
        fs::write(dir.path().join("redis.conf"), config).expect("a writable directory");
        let (port, process) = launch_on_a_free_port(dir.path(), &args);
        let password = args.iter().skip_while(|arg| *arg != "--requirepass").nth(1);
        Self {
            process: Mutex::new(process),
            port,
            login: Mutex::new(password.cloned().into_iter().collect()),
            args,
            dir,
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `127.0.0.1:port`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// `redis://127.0.0.1:port/`, without credentials.
    pub fn url(&self) -> String {
        format!("redis://{}/", self.address())
    }

    /// The working directory, where a relative `--unixsocket` lands.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        read_log(self.dir())
    }

    /// Sets the `AUTH` arguments of the helpers below. `--requirepass` is picked up without this.
    pub fn log_in_with(&self, credentials: &[&str]) {
        *self.login.lock() = credentials.iter().map(ToString::to_string).collect();
    }

    /// A new blocking connection.
    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        let login = self.login.lock().clone();
        if !login.is_empty() {
            redis::cmd("AUTH").arg(login).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// Runs one command on a new connection.
    pub fn try_query<T: FromRedisValue>(&self, words: &[impl ToRedisArgs]) -> RedisResult<T> {
        let mut command = redis::Cmd::new();
        for word in words {
            command.arg(word);
        }
        command.query(&mut self.connect()?)
    }

    /// Runs a command that must succeed: `let life: i64 = server.query(&["PTTL", "user:1"])`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: &[impl ToRedisArgs]) -> T {
        self.try_query(words).expect("the command succeeds")
    }

    /// Runs a command that must succeed, and ignores its reply.
    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.query::<()>(words);
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.query(&["GET", key])
    }

    /// Sets `key` to any bytes, with no expiry.
    #[track_caller]
    pub fn set(&self, key: &str, value: impl AsRef<[u8]>) {
        self.query::<()>(&[b"SET", key.as_bytes(), value.as_ref()]);
    }

    /// The keys of database 0, sorted, but for the marks and traces that every write leaves for a while.
    #[track_caller]
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.retain(|key| {
            !["}:marks:{", "}:trace:{", "%unsent:"]
                .iter()
                .any(|part| key.contains(part))
        });
        keys.sort();
        keys
    }

    /// Calls per lower-case command name, counting those of scripts and of these helpers.
    pub fn command_counts(&self) -> BTreeMap<String, u64> {
        let info: String = self.query(&["INFO", "commandstats"]);
        info.lines().filter_map(parse_command_count).collect()
    }

    /// One entry of [`command_counts`](Self::command_counts).
    pub fn command_count(&self, name: &str) -> u64 {
        let count = self.command_counts().remove(&name.to_lowercase());
        count.unwrap_or(0)
    }

    pub fn reset_command_counts(&self) {
        self.run(&["CONFIG", "RESETSTAT"]);
    }

    pub fn kill(&self) {
        self.process.lock().kill();
    }

    /// Kills the server if it runs, and starts it on the same port. It keeps only what `SAVE` saved.
    pub fn restart(&self) {
        let mut process = self.process.lock();
        process.kill();
        *process = launch(self.dir(), self.port, &self.args)
            .unwrap_or_else(|log| panic!("the server did not restart:\n{log}"));
    }

    /// Stops the process with `SIGSTOP`: connections stay open and get no answer.
    pub fn freeze(&self) {
        self.process.lock().signal("STOP");
    }

    pub fn thaw(&self) {
        self.process.lock().signal("CONT");
    }
}

/// Another program can take a port between the probe and the server's `bind`.
fn launch_on_a_free_port(dir: &Path, args: &[String]) -> (u16, Process) {
    let mut retries = 0..5;
    loop {
        let port = free_port();
        match launch(dir, port, args) {
            Ok(process) => return (port, process),
            Err(log) if log.contains("already in use") && retries.next().is_some() => {}
            Err(log) => panic!("the server did not start:\n{log}"),
        }
    }
}

/// Readiness is read from the log, since an answer on the port could be another program's.
fn launch(dir: &Path, port: u16, args: &[String]) -> Result<Process, String> {
    let log = File::create(dir.join("log")).expect("a writable directory");
    let program = program();
    let mut command = Command::new(&program);
    command
        .arg(dir.join("redis.conf"))
        .args(["--port", &port.to_string(), "--bind", "127.0.0.1"])
        .args(if is_sentinel(args) {
            &[][..]
        } else {
            &["--save", ""]
        })
        .args(args)
        .current_dir(dir)
        .stdin(Stdio::null())
        .stderr(log.try_clone().expect("a second handle to the log"))
        .stdout(log);
    let mut process = Process::spawn_with_scratch(&mut command, dir)
        .unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"));
    let is_ready = || READY.iter().any(|line| read_log(dir).contains(line));
    eventually_blocking("the server starts", || {
        is_ready() || process.exit_status().is_some()
    });
    match process.exit_status() {
        None => Ok(process),
        Some(_) => Err(read_log(dir)),
    }
}

fn is_sentinel(args: &[String]) -> bool {
    args.iter().any(|arg| arg == "--sentinel")
}

fn program() -> OsString {
    let on_path = |name: &&str| {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .any(|dir| dir.join(name).is_file())
    };
    env::var_os("REDIS_SERVER")
        .filter(|program| !program.is_empty())
        .or_else(|| {
            ["redis-server", "valkey-server"]
                .into_iter()
                .find(on_path)
                .map(Into::into)
        })
        .expect(
            "no redis-server or valkey-server on the PATH: run scripts/test, or set REDIS_SERVER",
        )
}

fn read_log(dir: &Path) -> String {
    let bytes = fs::read(dir.join("log")).expect("the log exists");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Reads `cmdstat_get:calls=3,usec=…`.
fn parse_command_count(line: &str) -> Option<(String, u64)> {
    let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
    Some((name.to_owned(), rest.split(',').next()?.parse().ok()?))
}
