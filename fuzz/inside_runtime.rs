//! Gives the fuzz targets the runtime's private parsers. It is a module of that crate under `--cfg fuzzing`.

use bytes::{Bytes, BytesMut};
use redis::InfoDict;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::Decoder;

use crate::client::address::Address;
use crate::client::fault::Fault;
use crate::client::frames::{Frame, Frames};
use crate::client::lineage::{Lineage, Place};
use crate::entry::{Absence, Coder, Envelope, Packing};
use crate::inspection::{EntryInfo, Payload};
use crate::store::redis::protocol::replies;

/// Reads stored bytes as a hit and as `inspect` do.
pub fn entry<T: Serialize + DeserializeOwned>(bytes: Vec<u8>) {
    let packing = Packing::default().within("", 16 << 20);
    let entry =
        Envelope::parse(Bytes::from(bytes)).and_then(|envelope| packing.unpack("key", envelope));
    let Ok(entry) = entry else { return };
    std::hint::black_box((
        entry.depends_on().count(),
        entry.facts().count(),
        entry.birth().age(),
    ));
    for absence in [Absence::Outside, Absence::Hidden] {
        Coder::<T>::serde(absence).decode(&entry, &mut None);
    }
    let info = EntryInfo {
        codec: entry.codec(),
        version: entry.version(),
        stale: entry.stale(),
        is_compressed: entry.is_compressed(),
        is_encrypted: entry.is_encrypted(),
        tags: Vec::new(),
        parts: None,
        payload: Payload(Some(entry.payload().to_vec())),
    };
    _ = info.json();
}

/// Reads what a server sends in these packets, as the answer to every kind of request.
pub fn replies<'a>(packets: impl Iterator<Item = &'a [u8]>, expects_strings: bool) {
    let mut frames = Frames::default();
    frames.expects_strings = expects_strings;
    let mut buffer = BytesMut::new();
    for packet in packets {
        buffer.extend_from_slice(packet);
        loop {
            match frames.decode(&mut buffer) {
                Ok(Some(Frame::Value(value))) => reply(value),
                Ok(Some(Frame::Strings(_))) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
    }
}

fn reply(value: redis::Value) {
    let address = Address::Tcp("redis".into(), 6379);
    let Ok(mut value) = Fault::check(value, &address) else {
        return;
    };
    replies::take_unsent(&mut value);
    _ = replies::acquired(value.clone());
    _ = replies::committed(value.clone());
    _ = replies::seized(value.clone());
    _ = replies::witness(value.clone());
    _ = replies::life_if_any(value.clone());
    _ = replies::inspected(value.clone());
    _ = replies::head(value.clone());
    if let Ok(info) = redis::from_redis_value::<InfoDict>(value) {
        Lineage::default().note(Place::At(address), &info, 0);
    }
}

pub fn url(text: &str) {
    _ = crate::client::url::Location::parse(text);
}
