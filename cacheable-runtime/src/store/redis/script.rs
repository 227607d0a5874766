//! The Lua scripts: how each is called, and how its replies read.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, ToRedisArgs, Value, cmd, from_redis_value, from_redis_value_ref};
use smol_str::SmolStr;

use super::fold;
use crate::error::Error;
use crate::store::{Acquired, Attempt, Committed, Holder, Token};

pub(super) struct Script {
    name: &'static str,
    source: &'static str,
    sha: LazyLock<String>,
}

macro_rules! scripts {
    ($($constant:ident = $name:literal;)*) => {$(
        pub(super) static $constant: Script = Script {
            name: $name,
            source: concat!(include_str!("scripts/prelude.lua"), include_str!(concat!("scripts/", $name, ".lua"))),
            sha: LazyLock::new(|| redis::Script::new($constant.source).get_hash().to_owned()),
        };
    )*};
}

scripts! {
    ACQUIRE = "acquire";
    SEIZE = "seize";
    TAGS = "tags";
    EXTEND = "extend";
    COMMIT = "commit";
    RELEASE = "release";
    EVICT = "evict";
}

pub(super) struct Invocation {
    script: &'static Script,
    keys: Vec<SmolStr>,
    arguments: Vec<Vec<u8>>,
}

impl Invocation {
    pub(super) fn new(script: &'static Script, channel: &str) -> Self {
        let arguments = vec![script.name.into(), channel.into()];
        Self {
            script,
            keys: Vec::new(),
            arguments,
        }
    }

    pub(super) fn key(&mut self, key: SmolStr) -> &mut Self {
        self.keys.push(key);
        self
    }

    pub(super) fn arg(&mut self, argument: impl ToRedisArgs) -> &mut Self {
        argument.write_redis_args(&mut self.arguments);
        self
    }

    /// Whole milliseconds, of which Redis wants at least one. `None` is an empty argument.
    pub(super) fn millis(&mut self, duration: impl Into<Option<Duration>>) -> &mut Self {
        match duration.into() {
            Some(duration) => self.arg((duration.as_millis() as u64).max(1)),
            None => self.arg(""),
        }
    }

    pub(super) fn by_hash(&self) -> Cmd {
        self.command("EVALSHA", &self.script.sha)
    }

    /// Unlike `SCRIPT LOAD`, this involves only the server that lacks the script.
    pub(super) fn by_source(&self) -> Cmd {
        self.command("EVAL", self.script.source)
    }

    fn command(&self, verb: &str, script: &str) -> Cmd {
        let mut command = cmd(verb);
        command.arg(script).arg(self.keys.len());
        for key in &self.keys {
            command.arg(key.as_str());
        }
        command.arg(&self.arguments).take()
    }
}

/// Reads one item's reply. `None` is a reply of an unexpected form.
pub(super) type Reader<T> = fn(Value) -> Option<Result<T, Error>>;

pub(super) fn acquired(reply: Value) -> Option<Result<Acquired, Error>> {
    let mut fields = reply.into_sequence().ok()?.into_iter();
    let outcome: String = from_redis_value(fields.next()?).ok()?;
    let number = |value: Option<Value>| from_redis_value::<i64>(value?).ok();
    let millis = |value| {
        Some(Duration::from_millis(
            number(value)?.try_into().unwrap_or(0),
        ))
    };
    let mut attempt = || {
        let token = text(&fields.next()?)?;
        Some(Attempt {
            token,
            failures: number(fields.next())?.unsigned_abs(),
        })
    };
    Some(Ok(match outcome.as_str() {
        "held" => Acquired::Held(attempt()?),
        "busy" => Acquired::Busy(Holder {
            attempt: attempt()?,
            age: millis(fields.next())?,
            lease_left: millis(fields.next())?,
        }),
        "entry" => Acquired::Entry(fold::record(fields.next()?, number(fields.next()))?),
        "skipped" => Acquired::Skipped,
        "foreign" => Acquired::Foreign,
        _ => return None,
    }))
}

pub(super) fn committed(reply: Value) -> Option<Result<Committed, Error>> {
    Some(match text(&reply)?.as_str() {
        "stored" => Ok(Committed::Stored),
        "lost" => Ok(Committed::TokenLost),
        "foreign" => Ok(Committed::Foreign),
        refusal => Err(Error::refused(format_args!(
            "Redis answered {}",
            refusal.escape_debug()
        ))),
    })
}

pub(super) fn token(reply: Value) -> Option<Result<Option<Token>, Error>> {
    Some(Ok(text(&reply)))
}

pub(super) fn flag(reply: Value) -> Option<Result<bool, Error>> {
    from_redis_value(reply).ok().map(Ok)
}

pub(super) fn done(_: Value) -> Option<Result<(), Error>> {
    Some(Ok(()))
}

fn text(value: &Value) -> Option<SmolStr> {
    from_redis_value_ref::<String>(value)
        .ok()
        .map(SmolStr::from)
}
