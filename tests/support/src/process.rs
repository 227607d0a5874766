//! A child process that never outlives the test binary.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use parking_lot::Mutex;

/// A child holds copies of our sockets until it has started, which would keep a probed port busy.
pub(crate) static SPAWNING: Mutex<()> = Mutex::new(());

/// Its input closes when this process ends, however it ends.
const WATCHDOG: &str = r#"trap '' INT; read -r _; kill -KILL "$1"; [ -z "$2" ] || rm -rf "$2""#;

/// Killed on drop, or by a watchdog where no destructor runs: in a `static`, or after an abort.
#[derive(Debug)]
pub struct Process {
    child: Child,
    watchdog: Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Self::watch(command, OsStr::new(""))
    }

    /// Like [`spawn`](Self::spawn), and the watchdog also removes the temporary directory `scratch`.
    pub fn spawn_with_scratch(command: &mut Command, scratch: &Path) -> io::Result<Self> {
        Self::watch(command, scratch.as_os_str())
    }

    fn watch(command: &mut Command, scratch: &OsStr) -> io::Result<Self> {
        let child = spawn(command)?;
        let watchdog = spawn(
            Command::new("sh")
                .args(["-c", WATCHDOG, "watchdog", &child.id().to_string()])
                .arg(scratch)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        )?;
        Ok(Self { child, watchdog })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("a child can be waited for")?;
        // The id may now be given to another process.
        end(&mut self.watchdog);
        Some(status)
    }

    /// Sends a signal by its name, such as `"STOP"`, `"CONT"` or `"TERM"`.
    pub fn signal(&mut self, name: &str) {
        assert_eq!(self.exit_status(), None, "the process has ended");
        let script = format!("kill -{name} {}", self.id());
        let status = spawn(Command::new("sh").args(["-c", &script])).and_then(|mut sh| sh.wait());
        assert!(status.is_ok_and(|s| s.success()), "`{script}` failed");
    }

    /// Sends `SIGKILL`, and returns once the process is gone.
    pub fn kill(&mut self) {
        end(&mut self.watchdog);
        end(&mut self.child);
    }

    pub(crate) fn take_pipes(&mut self) -> Option<(ChildStdin, ChildStdout)> {
        self.child.stdin.take().zip(self.child.stdout.take())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    let _no_probes = SPAWNING.lock();
    command.spawn()
}

fn end(child: &mut Child) {
    // These fail only if it has already ended.
    let _ = child.kill();
    let _ = child.wait();
}
