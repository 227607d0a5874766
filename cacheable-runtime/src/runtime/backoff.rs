use std::time::Duration;

/// Pauses between tries, which double from the first to the longest.
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub(crate) const fn millis(first: u64, longest: u64) -> Self {
        Self {
            first: Duration::from_millis(first),
            longest: Duration::from_millis(longest),
        }
    }

    /// The pause that follows so many earlier `pauses`, which it counts.
    pub(crate) fn next(&self, pauses: &mut u8) -> Duration {
        let factor = 2u32.saturating_pow((*pauses).into());
        *pauses = pauses.saturating_add(1);
        self.first.saturating_mul(factor).min(self.longest)
    }
}
