//! Runs the current test again in another process.
//!
//! ```text
//! #[tokio::test]
//! async fn two_processes() {
//!     if child::is_child() {
//!         let name = child::receive().await;
//!         return child::send(format!("hello {name}"));
//!     }
//!     let mut child = Child::spawn(&[("CACHEABLE_URL", &server.url())]);
//!     child.send("Ada");
//!     assert_eq!(child.receive().await, "hello Ada");
//!     child.finish().await;
//! }
//! ```

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::{env, thread};

use tokio::sync::mpsc;

use crate::{Process, eventually, soon};

const MARKER_VARIABLE: &str = "TEST_SUPPORT_CHILD";
/// Sets messages apart from the test harness's own output.
const MESSAGE_PREFIX: &str = "\u{1}message:";

/// Whether this process was started by [`Child::spawn`].
pub fn is_child() -> bool {
    env::var_os(MARKER_VARIABLE).is_some()
}

/// Runs `test` in a process of its own, with these environment variables.
pub async fn isolated(variables: &[(&str, &str)], test: impl AsyncFnOnce()) {
    if is_child() {
        test().await;
    } else {
        Child::spawn(variables).finish().await;
    }
}

/// In the child: sends one line to the parent.
pub fn send(message: impl Display) {
    println!("{MESSAGE_PREFIX}{message}");
}

/// In the child: waits for the parent's next line.
pub async fn receive() -> String {
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    let line = line.ok().flatten().and_then(Result::ok);
    line.expect("the parent sends a line")
}

/// The parent's handle. The child is killed on drop, and its panics go to the parent's stderr.
#[derive(Debug)]
pub struct Child {
    process: Process,
    input: ChildStdin,
    messages: mpsc::UnboundedReceiver<String>,
}

impl Child {
    /// Runs the calling test again, with `variables` in place of any `CACHEABLE_*` of this process.
    ///
    /// Call it on the test's own thread, which the harness names after the test.
    pub fn spawn(variables: &[(&str, &str)]) -> Self {
        let test = thread::current().name().expect("a test thread").to_owned();
        let mut command = Command::new(env::current_exe().expect("the test binary has a path"));
        command
            .args([&test, "--exact", "--nocapture", "--include-ignored"])
            .env_remove("CACHEABLE_URL")
            .env_remove("CACHEABLE_NAMESPACE")
            .env(MARKER_VARIABLE, "1")
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command).expect("the test binary starts");
        let (input, output) = process.take_pipes().expect("both are piped");
        let (sender, messages) = mpsc::unbounded_channel();
        thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                assert_ne!(line, "running 0 tests", "no test is named {test}");
                if let Some((_, message)) = line.split_once(MESSAGE_PREFIX) {
                    // The parent may have stopped listening.
                    let _ = sender.send(message.to_owned());
                }
            }
        });
        Self {
            process,
            input,
            messages,
        }
    }

    pub fn send(&mut self, message: impl Display) {
        writeln!(self.input, "{message}").expect("the child is running");
    }

    pub async fn receive(&mut self) -> String {
        let message = soon("the child sends a line", self.messages.recv()).await;
        message.expect("the child ended without sending a line")
    }

    /// Waits for the child to end, and panics unless its test passed.
    pub async fn finish(mut self) {
        self.until_gone().await;
        let status = self.process.exit_status().expect("it has ended");
        assert!(status.success(), "the child failed: {status}");
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn terminate(&mut self) {
        self.process.signal("TERM");
    }

    /// Waits for the child to end, however it does.
    pub async fn until_gone(&mut self) {
        eventually("the child ends", async || {
            self.process.exit_status().is_some()
        })
        .await;
    }

    pub fn freeze(&mut self) {
        self.process.signal("STOP");
    }

    pub fn thaw(&mut self) {
        self.process.signal("CONT");
    }
}
