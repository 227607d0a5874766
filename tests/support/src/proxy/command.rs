//! What a client asked for, and how a test picks one request.

use std::fmt;

/// Connection set-up and heartbeats, which no call causes directly.
const HOUSEKEEPING: [&str; 9] = [
    "AUTH",
    "CLIENT",
    "HELLO",
    "INFO",
    "PING",
    "ROLE",
    "SELECT",
    "SUBSCRIBE",
    "UNSUBSCRIBE",
];

/// One request that reached the proxy.
#[derive(Clone)]
pub struct Command {
    /// The name and the arguments.
    pub words: Vec<Vec<u8>>,
    pub(super) starts_round_trip: bool,
}

impl Command {
    /// The name in upper case, such as `GET`.
    pub fn name(&self) -> String {
        self.word(0).unwrap_or_default().to_uppercase()
    }

    /// For `EVAL` and `EVALSHA`, the first argument after the keys, which names the script.
    pub fn script(&self) -> Option<&str> {
        if !self.name().starts_with("EVAL") {
            return None;
        }
        let keys: usize = self.word(2)?.parse().ok()?;
        self.word(3 + keys)
    }

    pub(super) fn script_keys(&self) -> impl Iterator<Item = &str> {
        let count = self
            .word(2)
            .filter(|_| self.name().starts_with("EVAL"))
            .and_then(|count| count.parse().ok());
        (0..count.unwrap_or(0)).filter_map(|at| self.word(3 + at))
    }

    /// Whether `name` is this command's name, such as `"GET"`, or its script's, such as `"commit"`.
    pub fn is(&self, name: &str) -> bool {
        !self.is_periodic() && (self.name() == name || self.script() == Some(name))
    }

    /// Whether it is the `GET` that a process sends once a second, beside any lookup. No name matches that.
    pub fn reads_last_clear(&self) -> bool {
        self.name() == "GET" && self.word(1).is_some_and(|key| key.contains("%clear:"))
    }

    /// Whether this is `GET`, `MGET` or the script `lookup`.
    pub fn is_lookup(&self) -> bool {
        self.is("GET") || self.is("MGET") || self.is("lookup")
    }

    /// Whether one of the arguments is exactly `word`.
    pub fn mentions(&self, word: &str) -> bool {
        self.words.iter().any(|own| own == word.as_bytes())
    }

    pub(super) fn is_housekeeping(&self) -> bool {
        HOUSEKEEPING.contains(&self.name().as_str()) || self.is_periodic()
    }

    /// A subscriber also looks once a second for the flag of a process that cannot publish.
    fn is_periodic(&self) -> bool {
        self.reads_last_clear()
            || self.name() == "EXISTS" && self.word(1).is_some_and(|key| key.contains("%unsent:"))
    }

    pub(super) fn word(&self, index: usize) -> Option<&str> {
        str::from_utf8(self.words.get(index)?).ok()
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |word: &Vec<u8>| word[..word.len().min(60)].escape_ascii().to_string();
        f.write_str(&self.words.iter().map(shown).collect::<Vec<_>>().join(" "))
    }
}

/// Picks commands: a name as for [`Command::is`], `Command::is_lookup`, or `|c: &Command| …`.
pub trait Matcher: Send + 'static {
    fn matches(&self, command: &Command) -> bool;
}

impl Matcher for &'static str {
    fn matches(&self, command: &Command) -> bool {
        command.is(self)
    }
}

impl<F: Fn(&Command) -> bool + Send + 'static> Matcher for F {
    fn matches(&self, command: &Command) -> bool {
        self(command)
    }
}
