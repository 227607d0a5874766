//! The commands that the library and its scripts send. Any other is a panic, and so is a key with no expiry.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;

use super::Reply;
use crate::simulation::executor::now;
use crate::simulation::host;
use crate::simulation::network::Sender;
use crate::table::HashMap;

/// Each key with its value, and the last millisecond of its life.
#[derive(Clone, Default)]
pub struct Snapshot(HashMap<Bytes, (Bytes, i64)>);

#[derive(Default)]
pub(super) struct Commands {
    pub(super) keys: Snapshot,
    /// Whether the connection that is being served leads to a replica.
    pub(super) is_replica: bool,
    /// What `INFO` says on that connection, whichever section is asked for.
    pub(super) info: String,
    subscribers: Vec<Sender>,
    /// Every command that has run, also in a script, if that is wanted.
    pub(super) log: Option<Vec<Vec<Bytes>>>,
}

impl Snapshot {
    /// The keys that have not expired, in order, with their values.
    pub fn entries(&self) -> Vec<(String, Bytes)> {
        let live = self.0.iter().filter(|(_, (_, last))| millis() <= *last);
        let mut entries =
            Vec::from_iter(live.map(|(key, (value, _))| {
                (String::from_utf8_lossy(key).into_owned(), value.clone())
            }));
        entries.sort();
        entries
    }

    fn get(&mut self, key: &[u8]) -> Option<&mut (Bytes, i64)> {
        self.0.get_mut(key).filter(|(_, last)| millis() <= *last)
    }

    fn value(&mut self, key: &[u8]) -> Reply {
        self.get(key)
            .map_or(Reply::Nil, |(value, _)| Reply::Text(value.clone()))
    }

    fn set(&mut self, key: &Bytes, value: &Bytes, options: &[Bytes]) -> Reply {
        let has = |option: &str| options.iter().position(|word| word == option);
        let old = self.get(key).map(|(_, last)| *last);
        if has(if old.is_some() { "NX" } else { "XX" }).is_some() {
            return Reply::Nil;
        }
        let last = match has("PX").map(|at| number(&options[at + 1])) {
            Some(life) => {
                assert!(life > 0, "Redis refuses a life of {life} ms");
                Some(millis() + life)
            }
            None => has("KEEPTTL").and(old),
        };
        let last = last.unwrap_or_else(|| panic!("{key:?} would never expire"));
        self.0.insert(key.clone(), (value.clone(), last));
        Reply::ok()
    }
}

impl Commands {
    /// Also runs those that no script may.
    pub(super) fn run_for(&mut self, client: &Sender, words: &[Bytes]) -> Reply {
        let confirm = |kind, count| {
            Reply::List(vec![
                Reply::text(kind),
                Reply::text(&words[1]),
                Reply::Number(count),
            ])
        };
        match &*words[0] {
            b"CLIENT" => Reply::ok(),
            b"PING" if self.subscribers.iter().any(|other| other.is(client)) => {
                Reply::List(vec![Reply::text("pong"), Reply::text("")])
            }
            b"PING" => Reply::Status("PONG".into()),
            b"SUBSCRIBE" => {
                self.subscribers.push(client.clone());
                confirm("subscribe", 1)
            }
            b"UNSUBSCRIBE" => {
                self.unsubscribe(client);
                confirm("unsubscribe", 0)
            }
            _ => self.run(words),
        }
    }

    pub(super) fn unsubscribe(&mut self, client: &Sender) {
        self.subscribers.retain(|other| !other.is(client));
    }

    pub(super) fn run(&mut self, words: &[Bytes]) -> Reply {
        if words[0] == "INFO" {
            return Reply::text(&self.info);
        }
        if let Some(log) = &mut self.log {
            log.push(words.to_vec());
        }
        let keys = &mut self.keys;
        match (&*words[0], &words[1..]) {
            (b"SET" | b"DEL" | b"PEXPIRE", _) if self.is_replica => {
                Reply::Error("READONLY You can't write against a read only replica.".into())
            }
            (b"GET", [key]) => keys.value(key),
            (b"MGET", names) => Reply::List(names.iter().map(|key| keys.value(key)).collect()),
            (b"GETRANGE", [key, first, last]) => {
                let value = keys
                    .get(key)
                    .map(|(value, _)| value.clone())
                    .unwrap_or_default();
                let end = usize::try_from(number(last))
                    .map_or(value.len(), |last| value.len().min(last + 1));
                Reply::Text(value.slice(end.min(number(first) as usize)..end))
            }
            (b"EXISTS", names) => count(names.iter().filter(|key| keys.get(key).is_some())),
            (b"PTTL", [key]) => {
                Reply::Number(keys.get(key).map_or(-2, |(_, last)| *last - millis()))
            }
            (b"SET", [key, value, options @ ..]) => keys.set(key, value, options),
            (b"DEL", names) => count(
                names
                    .iter()
                    .filter_map(|key| keys.0.remove(key))
                    .filter(|(_, last)| millis() <= *last),
            ),
            (b"PEXPIRE", [key, life]) => count(
                keys.get(key)
                    .map(|(_, last)| *last = millis() + number(life)),
            ),
            (b"TIME", []) => {
                let time = unix_time();
                let parts = [time.as_secs(), time.subsec_micros().into()];
                Reply::List(parts.map(|part| Reply::text(part.to_string())).into())
            }
            (b"PUBLISH", [channel, message]) => {
                let parts = [
                    Reply::text("message"),
                    Reply::text(channel),
                    Reply::text(message),
                ];
                let packet = Reply::List(parts.into()).to_bytes();
                self.subscribers
                    .iter()
                    .for_each(|subscriber| subscriber.send(packet.clone()));
                count(&self.subscribers)
            }
            _ => panic!("the simulated Redis lacks {words:?}"),
        }
    }
}

pub(super) fn number(word: &[u8]) -> i64 {
    let number = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    number.unwrap_or_else(|| panic!("Redis takes {} for no integer", word.escape_ascii()))
}

fn count(items: impl IntoIterator) -> Reply {
    Reply::Number(items.into_iter().count() as i64)
}

pub(super) fn unix_time() -> Duration {
    host::wall().duration_since(UNIX_EPOCH).unwrap()
}

fn millis() -> i64 {
    now().as_millis() as i64
}
