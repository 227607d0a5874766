//! Parks a function body until the test lets it go on.

use tokio::sync::watch;

use crate::soon;

/// Bodies call [`pass`](Self::pass). The test awaits [`reached`](Self::reached), does what must
/// happen meanwhile, and calls [`open`](Self::open). A new gate is closed, and clones are one gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    open: bool,
    arrivals: usize,
    /// Arrivals up to this one may leave even if the gate is closed.
    admitted: usize,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    /// A gate that only counts, until it is closed.
    pub fn opened() -> Self {
        let gate = Self::new();
        gate.open();
        gate
    }

    /// Waits to be let through, and returns the number of this arrival, counted from 1.
    pub async fn pass(&self) -> usize {
        let mut ticket = 0;
        self.0.send_modify(|state| {
            state.arrivals += 1;
            ticket = state.arrivals;
            if state.open {
                state.admitted = ticket;
            }
        });
        self.until(|state| state.admitted >= ticket).await;
        ticket
    }

    /// Waits for the first arrival.
    #[track_caller]
    pub fn reached(&self) -> impl Future<Output = ()> {
        self.reached_by(1)
    }

    /// Waits until there have been `arrivals` in all.
    #[track_caller]
    pub fn reached_by(&self, arrivals: usize) -> impl Future<Output = ()> {
        let arrived = self.until(move |state| state.arrivals >= arrivals);
        soon("a body reaches the gate", arrived)
    }

    pub fn arrivals(&self) -> usize {
        self.0.borrow().arrivals
    }

    /// Lets everyone through, now and later.
    pub fn open(&self) {
        self.0.send_modify(|state| {
            state.open = true;
            state.admitted = state.arrivals;
        });
    }

    /// Parks later arrivals.
    pub fn close(&self) {
        self.0.send_modify(|state| state.open = false);
    }

    /// Lets one more through a closed gate, in order of arrival.
    pub fn admit_one(&self) {
        self.0.send_modify(|state| state.admitted += 1);
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let mut changes = self.0.subscribe();
        changes.wait_for(condition).await.expect("self is a sender");
    }
}
