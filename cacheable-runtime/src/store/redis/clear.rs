//! Where the number of the last clear is kept.
//!
//! No lookup is judged without that number. So it has several copies in different slots, or one dead node would
//! stop the hits on all the others.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use smol_str::format_smolstr;

use super::dispatch::Eval;
use super::protocol::{replies, script};
use super::shards::Grouping;
use super::store::RedisStore;
use crate::client::request::Class;
use crate::client::script::Invocation;
use crate::error::{Cause, Error};
use crate::runtime::clock::FOREVER;
use crate::store::{MAGIC, Name};

const COPIES: usize = 16;

impl RedisStore {
    /// Stays with the copy that last answered.
    pub(super) async fn read_last_clear(&self) -> Result<Option<u64>, Error> {
        let first = self.copy_of_last_clear.load(Relaxed);
        let is_one_server = || matches!(self.dispatcher.shards.known(), Some(Ok(Grouping::Any)));
        let mut copy = first;
        loop {
            let next = (copy + 1) % COPIES;
            match self.read_copy(copy).await {
                Ok(number) => {
                    self.copy_of_last_clear.store(copy, Relaxed);
                    return Ok(Some(number));
                }
                Err(error) if error.cause() == Cause::Forbidden => return Ok(None),
                Err(error) if next == first || is_one_server() => return Err(error),
                Err(_) => copy = next,
            }
        }
    }

    pub(super) async fn read_highest_clear(&self) -> Result<u64, Error> {
        let numbers = try_join_all((0..COPIES).map(|copy| self.read_copy(copy))).await?;
        Ok(numbers.into_iter().fold(0, u64::max))
    }

    pub(super) async fn write_last_clear(&self, number: u64) -> Result<(), Error> {
        let start = || {
            let mut call = self.call(&script::CLEAR);
            call.number(number).millis(FOREVER);
            call
        };
        let add = |call: &mut Invocation, name: &Name| _ = call.key(&[&self.names.of(name)]);
        let eval = Eval::new(start, add, replies::flag).of_class(Class::Eviction);
        let names = Vec::from_iter((0..COPIES).map(name_of));
        for (name, is_ours) in names.iter().zip(self.dispatcher.eval(&names, eval).await) {
            if !is_ours? {
                return Err(Error::refused(format_args!(
                    "`{}` holds data that this library did not write; delete it, or set a namespace",
                    self.names.of(name)
                )));
            }
        }
        Ok(())
    }

    async fn read_copy(&self, copy: usize) -> Result<u64, Error> {
        let record = self.dispatcher.read_apart(&name_of(copy)).await?;
        let digits = record
            .as_ref()
            .and_then(|record| record.bytes.strip_prefix(MAGIC));
        let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        Ok(number.unwrap_or(0))
    }
}

/// It is named as a tag is, so that an ACL for tags covers it. No rendered tag has `%c`.
fn name_of(copy: usize) -> Name {
    Name::Tag(format_smolstr!("%clear:{copy}"))
}
