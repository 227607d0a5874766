//! Calls a cached function twice, and tells whether it stored its value.

use tracing::Level;

pub const SECRET: &str = "s3cr3t";

/// What two calls have returned, and what the cache made of them.
pub struct Twice<T> {
    pub answers: [T; 2],
    pub loads: u64,
    pub complaints: Vec<(Level, String)>,
}

/// A macro, because only a function that names its type can be asked for its `PartialEq`.
macro_rules! twice {
    ($ty:ty = $value:expr $(, $($option:tt)+)?) => {{
        #[cacheable(key = "value", ttl = 60 $(, $($option)+)?)]
        async fn load() -> Option<$ty> {
            Some($value)
        }
        let (logs, cache) = (Logs::capture(), Cache::memory());
        let answers = cache.scope(async { [load().await.unwrap(), load().await.unwrap()] }).await;
        let lines = logs.on_this_thread().into_iter().inspect(|line| assert!(!line.text.contains(SECRET), "{line:?}"));
        let complaints = lines.filter(|line| line.level <= Level::WARN).map(|line| (line.level, line.text));
        Twice { answers, loads: cache.stats().loads, complaints: complaints.collect() }
    }};
}

impl<T> Twice<T> {
    #[track_caller]
    pub fn refused(self, words: &[&str]) -> [T; 2] {
        let [(logged, text)] = &self.complaints[..] else {
            panic!("{:#?}", self.complaints)
        };
        assert_eq!((self.loads, *logged), (2, Level::ERROR), "{text}");
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
        self.answers
    }

    #[track_caller]
    pub fn cached(self) -> [T; 2] {
        assert_eq!((self.loads, self.complaints), (1, Vec::new()));
        self.answers
    }
}

pub(crate) use twice;
