//! Describes one key for a person.

use std::time::Duration;

use crate::engine::Engine;
use crate::engine::lookup::heads::{self, Head, Heads};
use crate::entry::{Envelope, Part, Unreadable};
use crate::error::Error;
use crate::inspection::{Dependency, EntryInfo, EntryState, Inspection, Payload};
use crate::key::Key;
use crate::store::{Life, Name, Stored, is_stand_in};

pub(crate) async fn inspect(engine: &Engine, key: &Key) -> Result<Inspection, Error> {
    let (stored, lock) = engine.store.inspect(key.text()).await?;
    let record = match stored {
        Stored::Ours(record) if !is_stand_in(&record.bytes) => record,
        Stored::Ours(_) | Stored::Nothing => {
            return Ok(Inspection {
                lock,
                ..Inspection::default()
            });
        }
        Stored::Foreign => {
            return Ok(Inspection {
                lock,
                state: EntryState::Foreign,
                ..Inspection::default()
            });
        }
    };
    let size = Some(record.bytes.len());
    let life = record.life.filter(|life| *life != Duration::MAX);
    let (state, entry) = match Envelope::parse(record.bytes) {
        Ok(envelope) => {
            let unpacked = engine.packing.unpack(key.text(), envelope.clone());
            let payload = unpacked.as_ref().ok().map(|entry| entry.payload().to_vec());
            let entry = describe(engine, &envelope, payload).await?;
            engine.clears.read().await?;
            let state = match engine.end_of(&envelope) {
                Some(_) => EntryState::Outdated,
                None => judge(&entry, life),
            };
            (unpacked.map_or_else(state_of, |_| state), Some(entry))
        }
        Err(reason) => (state_of(reason), None),
    };
    Ok(Inspection {
        state,
        size,
        life,
        entry,
        lock,
    })
}

async fn describe(
    engine: &Engine,
    envelope: &Envelope,
    payload: Option<Vec<u8>>,
) -> Result<EntryInfo, Error> {
    let mut heads = Heads::default();
    heads::read(
        engine,
        envelope.depends_on().map(Part::name).collect(),
        Life::Unread,
        &mut heads,
    )
    .await;
    let dependency = |part: Part<'_>| {
        let is_valid = match heads.get(part) {
            Some(Head::Failed(error)) => return Err(error.clone()),
            head => matches!(head, Some(Head::Read(Some(head))) if part.is(head)),
        };
        let name = part.name();
        Ok(Dependency {
            is_tag: matches!(name, Name::Tag(_)),
            key: Key::parsed(name.text().clone()),
            is_valid,
        })
    };
    let mut tags = envelope
        .depends_on()
        .map(dependency)
        .collect::<Result<Vec<_>, _>>()?;
    let mut parts = tags.split_off(envelope.tags().count());
    parts.sort_by(|a, b| (a.is_tag, a.key.text()).cmp(&(b.is_tag, b.key.text())));
    Ok(EntryInfo {
        codec: envelope.codec(),
        version: envelope.version(),
        stale: envelope.stale(),
        is_compressed: envelope.is_compressed(),
        is_encrypted: envelope.is_encrypted(),
        tags,
        parts: envelope.is_tracked().then_some(parts),
        payload: Payload(payload),
    })
}

fn judge(entry: &EntryInfo, life: Option<Duration>) -> EntryState {
    if entry
        .tags
        .iter()
        .chain(entry.parts.iter().flatten())
        .any(|dependency| !dependency.is_valid)
    {
        EntryState::Outdated
    } else if life.is_some_and(|life| life < entry.stale) {
        EntryState::Stale
    } else {
        EntryState::Fresh
    }
}

fn state_of(reason: Unreadable) -> EntryState {
    match reason {
        Unreadable::Damaged | Unreadable::Altered => EntryState::Damaged,
        Unreadable::UnknownFormat => EntryState::UnknownFormat,
        Unreadable::OtherKey => EntryState::OtherKey,
        Unreadable::NotEncrypted => EntryState::NotEncrypted,
        Unreadable::TooLarge => EntryState::TooLarge,
    }
}
