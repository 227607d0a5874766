//! The fields of `INFO` that the library reads, as Redis 7 gives them. `tests/operations` has real restarts and failovers.

use std::time::Duration;

use super::commands::unix_time;

pub(super) struct Info {
    /// How many masters there have been before.
    pub(super) run: u32,
    started: Duration,
    keys_loaded: usize,
    was_promoted: bool,
}

impl Info {
    pub(super) fn first() -> Self {
        Self {
            run: 0,
            started: unix_time(),
            keys_loaded: 0,
            was_promoted: false,
        }
    }

    pub(super) fn restart(&mut self, keys_loaded: usize) {
        *self = Self {
            run: self.run + 1,
            keys_loaded,
            ..Self::first()
        };
    }

    /// The replica has only just started, and has had its keys from the master.
    pub(super) fn promote(&mut self) {
        self.restart(1);
        self.was_promoted = true;
    }

    /// For a connection to the server of this run.
    pub(super) fn text_for(&self, run: u32) -> String {
        let now = unix_time();
        let role = if run == self.run { "master" } else { "slave" };
        let promoted = u8::from(self.was_promoted);
        format!(
            "run_id:{run}\r\nserver_time_usec:{}\r\nuptime_in_seconds:{}\r\nrdb_last_load_keys_loaded:{}\r\naof_enabled:0\r\n\
             total_net_repl_input_bytes:{promoted}\r\nrole:{role}\r\nmaster_replid:{run}\r\nmaster_replid2:{promoted}\r\n",
            now.as_micros(),
            now.as_secs() - self.started.as_secs(),
            self.keys_loaded,
        )
    }
}
