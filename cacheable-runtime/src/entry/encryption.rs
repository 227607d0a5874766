//! An encrypted body, with XChaCha20-Poly1305. This is a stored format.
//!
//! ```text
//! ciphertext | authentication tag 16 | nonce 24 | the key's id 4
//! ```
//!
//! It authenticates the entry's name and header too, so it cannot be moved or given other tags.

use std::sync::Arc;

use chacha20poly1305::aead::{AeadInOut, Generate};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use sha2::{Digest, Sha256};

use super::header::{Unreadable, protected};
use super::section;

type KeyId = [u8; 4];

/// The first key writes, and all of them read.
#[derive(Clone)]
pub(crate) struct Keyring {
    ciphers: Arc<[(KeyId, XChaCha20Poly1305)]>,
    pub(super) namespace: String,
}

impl Keyring {
    pub(crate) fn new(keys: impl IntoIterator<Item = [u8; 32]>) -> Self {
        let cipher = |key: [u8; 32]| {
            let digest = Sha256::new_with_prefix("cacheable key id")
                .chain_update(key)
                .finalize();
            (
                std::array::from_fn(|at| digest[at]),
                XChaCha20Poly1305::new(&key.into()),
            )
        };
        Self {
            ciphers: keys.into_iter().map(cipher).collect(),
            namespace: String::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ciphers.is_empty()
    }

    /// Encrypts all of `entry` from `body_start` on.
    pub(super) fn encrypt(&self, key: &str, entry: &mut Vec<u8>, body_start: usize) -> Option<()> {
        let (id, cipher) = self.ciphers.first()?;
        let nonce = XNonce::try_generate().ok()?;
        let (header, body) = entry.split_at_mut(body_start);
        let tag = cipher
            .encrypt_inout_detached(&nonce, &self.associated_data(key, header), body.into())
            .ok()?;
        entry.extend([&tag[..], &nonce, id].concat());
        Some(())
    }

    pub(super) fn decrypt(
        &self,
        key: &str,
        entry: &[u8],
        body_start: usize,
    ) -> Result<Vec<u8>, Unreadable> {
        let (header, body) = entry.split_at(body_start);
        let (body, id) = body.split_last_chunk().ok_or(Unreadable::Damaged)?;
        let (body, nonce) = body.split_last_chunk::<24>().ok_or(Unreadable::Damaged)?;
        let data = self.associated_data(key, header);
        let mut failure = Unreadable::OtherKey;
        for (_, cipher) in self.ciphers.iter().filter(|(known, _)| known == id) {
            let mut plaintext = body.to_vec();
            match cipher.decrypt_in_place(nonce.into(), &data, &mut plaintext) {
                Ok(()) => return Ok(plaintext),
                Err(_) => failure = Unreadable::Altered,
            }
        }
        Err(failure)
    }

    /// The checksum is made afterwards. The format is left out too, but each has a header of another length.
    fn associated_data(&self, key: &str, header: &[u8]) -> Vec<u8> {
        let mut data = Vec::new();
        section::put(&mut data, self.namespace.as_bytes());
        section::put(&mut data, key.as_bytes());
        data.extend_from_slice(protected(header));
        data
    }
}
