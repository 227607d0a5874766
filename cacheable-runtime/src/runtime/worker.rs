use super::tasks;

/// A task on the library's thread that runs only while there is work.
///
/// Keep it under the same lock as that work. Then the task cannot end just as more is added.
#[derive(Default)]
pub(crate) struct Worker {
    is_running: bool,
}

impl Worker {
    /// For whoever adds work: spawns the task, unless it is running.
    pub(crate) fn start<F>(&mut self, task: impl FnOnce() -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if !std::mem::replace(&mut self.is_running, true) {
            tasks::spawn(task());
        }
    }

    /// For the task, which must end if this returns `false`.
    pub(crate) fn goes_on_if(&mut self, has_work: bool) -> bool {
        self.is_running = has_work;
        has_work
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.is_running
    }
}
