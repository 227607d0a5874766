//! Reads what the scripts return.

use std::time::Duration;

use redis::{Value, from_redis_value};
use smol_str::SmolStr;

use crate::client::fault::cause_of;
use crate::client::lookup::life;
use crate::error::Error;
use crate::inspection::LockInfo;
use crate::store::{
    Acquired, Attempt, Committed, Fence, Generation, Handover, Holder, Identity, Owner, Record,
    Seized, Stored, Token, Witness,
};

/// Reads one item's reply. `None` is a reply of an unexpected form.
pub(crate) type Reader<T> = fn(Value) -> Option<Result<T, Error>>;

/// Unwraps a reply that has come with the line which its script could not publish, and returns that line.
pub(crate) fn take_unsent(reply: &mut Value) -> Option<Vec<u8>> {
    let Value::Array(fields) = reply else {
        return None;
    };
    let [Value::BulkString(kind), Value::BulkString(line), inner] = &mut fields[..] else {
        return None;
    };
    let line = (kind == b"unsent").then(|| std::mem::take(line))?;
    *reply = std::mem::replace(inner, Value::Nil);
    Some(line)
}

pub(crate) fn acquired(reply: Value) -> Option<Result<Acquired, Error>> {
    if let Value::BulkString(_) = reply {
        let attempt = Attempt {
            fence: text(&reply)?.into(),
            failures: 0,
            hands_over: true,
        };
        return Some(Ok(Acquired::Held(attempt)));
    }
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
        let generation = generation(&fields.next()?);
        Some(Attempt {
            fence: Fence {
                generation,
                ..token.into()
            },
            failures: number(fields.next())?.unsigned_abs(),
            hands_over: text(&fields.next()?)?
                .parse()
                .is_ok_and(|owner| Owner(owner).hands_over()),
        })
    };
    Some(Ok(match outcome.as_str() {
        "held" => Acquired::Held(attempt()?),
        "busy" => Acquired::Busy(Holder {
            attempt: attempt()?,
            age: millis(fields.next())?,
            lease_left: millis(fields.next())?,
            entry: record(fields.next()?, None).map(|entry| Identity::of(&entry.bytes)),
        }),
        "entry" => Acquired::Entry(record(fields.next()?, number(fields.next()))?),
        "handover" => Acquired::Handover(Handover {
            token: text(&fields.next()?)?,
            began: generation(&fields.next()?)?,
            entry: Some(record(fields.next()?, None)?.bytes).filter(|entry| !entry.is_empty()),
            life: number(fields.next()).and_then(life),
        }),
        "free" => Acquired::Free,
        "foreign" => Acquired::Foreign,
        _ => return None,
    }))
}

pub(crate) fn committed(reply: Value) -> Option<Result<Committed, Error>> {
    if let Value::Int(millis) = reply {
        return Some(Ok(Committed::Stored {
            cut_to: life(millis),
        }));
    }
    Some(match text(&reply)?.as_str() {
        "stored" => Ok(Committed::Stored { cut_to: None }),
        "lost" => Ok(Committed::TokenLost),
        "foreign" => Ok(Committed::Foreign),
        refusal => Err(
            Error::refused(format_args!("Redis answered {}", refusal.escape_debug()))
                .because(cause_of(refusal)),
        ),
    })
}

pub(crate) fn token(reply: Value) -> Option<Result<Option<Token>, Error>> {
    Some(Ok(text(&reply)))
}

pub(crate) fn seized(reply: Value) -> Option<Result<Option<Seized>, Error>> {
    Some(Ok(match reply.as_sequence() {
        Some([token, Value::Int(has_other_marks)]) => Some(Seized {
            token: text(token)?,
            has_other_marks: *has_other_marks != 0,
        }),
        _ => None,
    }))
}

pub(crate) fn witness(reply: Value) -> Option<Result<Option<Witness>, Error>> {
    let fields: Option<(Value, i64, u64, u64)> = from_redis_value(reply).ok()?;
    Some(Ok(fields.and_then(|(bytes, pttl, unevicted, unmarked)| {
        Some(Witness {
            head: record(bytes, Some(pttl))?,
            unevicted_for: Duration::from_micros(unevicted),
            unmarked_for: Duration::from_micros(unmarked),
        })
    })))
}

pub(crate) fn life_if_any(reply: Value) -> Option<Result<Option<Duration>, Error>> {
    let millis: Option<u64> = from_redis_value(reply).ok()?;
    Some(Ok(millis.map(Duration::from_millis)))
}

pub(crate) fn inspected(reply: Value) -> Option<Result<(Stored, Option<LockInfo>), Error>> {
    let [entry, lock] = reply.into_sequence().ok()?.try_into().ok()?;
    let stored = match entry {
        Value::Nil => Stored::Nothing,
        Value::Array(_) => Stored::Ours(timed_record(entry)?),
        _ => Stored::Foreign,
    };
    let millis = |ms: i64| Duration::from_millis(ms.try_into().unwrap_or(0));
    let lock = from_redis_value::<Option<(String, _, _, _, _)>>(lock).ok()?;
    let lock = lock.map(|(owner, age, life, failures, has_waiters)| LockInfo {
        age: millis(age),
        life: millis(life),
        failures,
        has_waiters,
        owner: Some(owner).filter(|owner| !matches!(owner.as_str(), "-" | "~")),
        holder: None,
    });
    Some(Ok((stored, lock)))
}

pub(crate) fn head(reply: Value) -> Option<Result<Option<Record>, Error>> {
    Some(Ok(match reply {
        Value::Array(_) => Some(timed_record(reply)?),
        _ => record(reply, None),
    }))
}

pub(crate) fn flag(reply: Value) -> Option<Result<bool, Error>> {
    from_redis_value(reply).ok().map(Ok)
}

pub(crate) fn done(_: Value) -> Option<Result<(), Error>> {
    Some(Ok(()))
}

fn generation(value: &Value) -> Option<Generation> {
    let words = text(value)?;
    let (series, count) = words.split_once(' ')?;
    Some(Generation {
        series: series.into(),
        count: count.parse().ok()?,
    })
}

fn text(value: &Value) -> Option<SmolStr> {
    let Value::BulkString(bytes) = value else {
        return None;
    };
    str::from_utf8(bytes).ok().map(SmolStr::from)
}

fn timed_record(pair: Value) -> Option<Record> {
    match <[Value; 2]>::try_from(pair.into_sequence().ok()?).ok()? {
        [value, Value::Int(pttl)] => record(value, Some(pttl)),
        _ => None,
    }
}

fn record(value: Value, pttl: Option<i64>) -> Option<Record> {
    let Value::BulkString(bytes) = value else {
        return None;
    };
    let life = pttl.and_then(life);
    Some(Record {
        bytes: bytes.into(),
        life,
    })
}
