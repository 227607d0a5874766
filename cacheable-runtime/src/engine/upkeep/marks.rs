//! Sets the marks of running writers, and keeps them up. `store::mark` says what they are for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::notifications::Notifications;
use crate::engine::Limits;
use crate::error::ErrorKind;
use crate::list::PerKey;
use crate::runtime::clock::{self, FOREVER};
use crate::runtime::{Worker, tasks};
use crate::store::{Mark, Name, Owner, Store};
use crate::table::{HashMap, trim};

/// A mark that Redis has not taken, or that a new master may lack, is sent again within this time.
const RETRY: Duration = Duration::from_millis(200);

pub(crate) struct Marks {
    store: Arc<dyn Store>,
    notifications: Arc<Notifications>,
    lease: Duration,
    /// How long a mark outlasts a writer that has not ended, whose commit may yet land.
    pub(crate) life: Duration,
    state: Mutex<MarksState>,
}

#[derive(Default)]
struct MarksState {
    running: HashMap<Owner, Running>,
    worker: Worker,
}

struct Running {
    names: PerKey<Name>,
    due: Instant,
    /// The count of changed masters when its marks were last sent.
    changes: u32,
}

/// The marks of one writer, which are renewed until this is dropped.
pub(crate) struct RunningMarks {
    marks: Arc<Marks>,
    pub(crate) writer: Owner,
}

impl Marks {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        notifications: Arc<Notifications>,
        limits: &Limits,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            notifications,
            lease: limits.lease,
            life: limits.takeover_after.max(limits.lease),
            state: Mutex::default(),
        })
    }

    /// A failure is not reported, as the writer's eviction will fail too.
    async fn send(&self, marks: &[Mark]) {
        let replies = self.store.mark(marks).await;
        for (mark, reply) in marks.iter().zip(replies) {
            if let Err(error) = reply {
                tracing::debug!(key = %mark.name.text(), %error, "not marked");
                if error.kind() == ErrorKind::Unavailable
                    && let Some(running) = self.state.lock().running.get_mut(&mark.writer)
                {
                    running.due = clock::now();
                }
            }
            // Others hear of it from the store.
            self.notifications.marked(&mark.name);
        }
    }

    /// The marks of `running`, which are now counted as sent.
    fn take(&self, writer: Owner, running: &mut Running) -> PerKey<Mark> {
        running.due = clock::now() + self.life / 3;
        running.changes = self.store.lineage().changes();
        // The embedded store dies with its writers, and its clock can leap.
        let life = if self.store.is_shared() {
            self.life
        } else {
            FOREVER
        };
        running
            .names
            .iter()
            .map(|name| Mark::new(name.clone(), writer, life))
            .collect()
    }

    async fn renew_until_idle(self: Arc<Self>) {
        loop {
            clock::sleep(RETRY.min(self.life / 6)).await;
            let due = {
                let MarksState { running, worker } = &mut *self.state.lock();
                if !worker.goes_on_if(!running.is_empty()) {
                    return;
                }
                let now = clock::now();
                let changes = self.store.lineage().changes();
                let due = running
                    .iter_mut()
                    .filter(|(_, running)| running.due <= now || running.changes != changes);
                let due = due.filter(|_| !self.store.is_down());
                Vec::from_iter(due.flat_map(|(writer, running)| self.take(*writer, running)))
            };
            self.send(&due).await;
        }
    }
}

impl RunningMarks {
    /// It has none so far.
    pub(crate) fn new(marks: &Arc<Marks>, writer: Owner) -> Self {
        Self {
            marks: marks.clone(),
            writer,
        }
    }

    /// Marks these in place of those so far, unless they are the same. It never fails.
    pub(crate) async fn set(&self, names: PerKey<Name>) {
        let marks = &self.marks;
        let new = {
            let MarksState { running, worker } = &mut *marks.state.lock();
            if names.is_empty()
                || running
                    .get(&self.writer)
                    .is_some_and(|running| running.names == names)
            {
                return;
            }
            if marks.store.is_shared() {
                worker.start(|| marks.clone().renew_until_idle());
            }
            let own = Running {
                names,
                due: clock::now(),
                changes: 0,
            };
            marks.take(
                self.writer,
                running.entry(self.writer).insert_entry(own).into_mut(),
            )
        };
        marks.send(&new).await;
    }

    /// For a writer that has written nothing. Its marks last one more lease, as what they have cut short does.
    pub(crate) fn withdraw(&self) {
        let Some(running) = self.remove() else { return };
        let mark = |name| Mark::new(name, self.writer, self.marks.lease);
        let brief = PerKey::from_iter(running.names.into_iter().map(mark));
        let store = self.marks.store.clone();
        match store.is_shared() {
            true => tasks::spawn(async move { _ = store.mark(&brief).await }),
            false => drop(store.mark(&brief)),
        }
    }

    /// Renews them no more, since their writer is about to end them.
    pub(crate) fn stop(&self) {
        self.remove();
    }

    fn remove(&self) -> Option<Running> {
        let running = &mut self.marks.state.lock().running;
        let own = running.remove(&self.writer);
        trim(running);
        own
    }
}

impl Drop for RunningMarks {
    fn drop(&mut self) {
        self.stop();
    }
}
