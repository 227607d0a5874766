//! Puts an entry's body into its envelope and takes it out: as it is, compressed, encrypted, or both.

use std::borrow::Cow;

use super::body::{Content, Entry, take_up_to_payload};
#[cfg(feature = "compression")]
use super::compression;
#[cfg(feature = "encryption")]
use super::encryption::Keyring;
use super::header::{COMPRESSED, ENCRYPTED, Envelope, Header, Unreadable};

/// A cache's settings for that.
#[derive(Clone, Default)]
pub(crate) struct Packing {
    #[cfg(feature = "compression")]
    max_value_size: usize,
    #[cfg(feature = "compression")]
    pub(crate) compress_above: Option<usize>,
    #[cfg(feature = "encryption")]
    pub(crate) keyring: Option<Keyring>,
}

impl Packing {
    /// Adds the cache's other settings.
    #[cfg_attr(
        not(all(feature = "compression", feature = "encryption")),
        allow(unused_mut, unused_variables)
    )]
    pub(crate) fn within(mut self, namespace: &str, max_value_size: usize) -> Self {
        #[cfg(feature = "compression")]
        {
            self.max_value_size = max_value_size;
        }
        #[cfg(feature = "encryption")]
        if let Some(keyring) = &mut self.keyring {
            namespace.clone_into(&mut keyring.namespace);
        }
        self
    }

    /// `None` if it cannot be encrypted, for want of random numbers.
    pub(crate) fn pack(&self, key: &str, content: &Content, header: &Header<'_>) -> Option<Entry> {
        let compressed = self.compress(&content.payload);
        let flags = compressed.as_ref().map_or(0, |_| COMPRESSED)
            | if self.encrypts() { ENCRYPTED } else { 0 };
        if flags == 0 {
            return Some(Entry::plain(content, header));
        }
        let payload = compressed.as_ref().unwrap_or(&content.payload);
        let mut unsealed = Envelope::begin(content.kind.clone(), header, flags, payload.len());
        let body_start = unsealed.bytes.len();
        let mut unpacked = Vec::new();
        content.write_body(header, payload, &mut unsealed.bytes);
        content.write_body(header, &content.payload, &mut unpacked);
        self.encrypt(key, &mut unsealed.bytes, body_start)?;
        Entry::new(unsealed.seal(), Some(unpacked))
    }

    #[inline]
    pub(crate) fn unpack(&self, key: &str, envelope: Envelope) -> Result<Entry, Unreadable> {
        let is_plain = !(envelope.is_compressed() || envelope.is_encrypted() || self.encrypts());
        let unpacked = if is_plain {
            None
        } else {
            Some(self.unpack_body(key, &envelope)?)
        };
        Entry::new(envelope, unpacked).ok_or(Unreadable::Damaged)
    }

    fn unpack_body(&self, key: &str, envelope: &Envelope) -> Result<Vec<u8>, Unreadable> {
        let body = match (envelope.is_encrypted(), self.encrypts()) {
            (true, _) => Cow::Owned(self.decrypt(key, envelope)?),
            // Or whoever can write to the store could choose what a function returns.
            (false, true) => return Err(Unreadable::NotEncrypted),
            (false, false) => Cow::Borrowed(&envelope.bytes[envelope.body_start()..]),
        };
        if !envelope.is_compressed() {
            return Ok(body.into_owned());
        }
        let mut payload = &*body;
        take_up_to_payload(envelope, &mut payload).ok_or(Unreadable::Damaged)?;
        self.decompress(&body[..body.len() - payload.len()], payload)
    }
}

#[cfg(feature = "compression")]
impl Packing {
    fn compress(&self, payload: &[u8]) -> Option<Vec<u8>> {
        (payload.len() > self.compress_above?).then(|| compression::compress(payload))?
    }

    fn decompress(&self, before: &[u8], payload: &[u8]) -> Result<Vec<u8>, Unreadable> {
        compression::decompress_after(before, payload, self.max_value_size)
    }
}

#[cfg(not(feature = "compression"))]
impl Packing {
    fn compress(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn decompress(&self, _: &[u8], _: &[u8]) -> Result<Vec<u8>, Unreadable> {
        Err(Unreadable::UnknownFormat)
    }
}

#[cfg(feature = "encryption")]
impl Packing {
    #[inline]
    fn encrypts(&self) -> bool {
        self.keyring.is_some()
    }

    fn encrypt(&self, key: &str, bytes: &mut Vec<u8>, body_start: usize) -> Option<()> {
        self.keyring
            .as_ref()
            .map_or(Some(()), |keyring| keyring.encrypt(key, bytes, body_start))
    }

    fn decrypt(&self, key: &str, envelope: &Envelope) -> Result<Vec<u8>, Unreadable> {
        self.keyring.as_ref().ok_or(Unreadable::OtherKey)?.decrypt(
            key,
            &envelope.bytes,
            envelope.body_start(),
        )
    }
}

#[cfg(not(feature = "encryption"))]
impl Packing {
    fn encrypts(&self) -> bool {
        false
    }

    fn encrypt(&self, _: &str, _: &mut [u8], _: usize) -> Option<()> {
        Some(())
    }

    fn decrypt(&self, _: &str, _: &Envelope) -> Result<Vec<u8>, Unreadable> {
        Err(Unreadable::OtherKey)
    }
}
